//! Training on lavapipe.

use std::env;

use crate::sandbox::{RUN, Sandbox, assert_says, finish};

#[test]
#[ignore = "needs lavapipe"]
fn a_tiny_gemma_trains_to_the_losses_of_the_cpu() {
    let sandbox = Sandbox::with_small_run();
    let line = "train --set train.precision=f32 --set train.epochs=2";
    sandbox.ok(&format!("{line} --set train.device=cpu --set train.out=cpu"));
    let mut command = sandbox.command(&format!("{line} --set train.device=vulkan"));
    command.envs(
        env::vars()
            .filter(|(name, _)| ["VK_DRIVER_FILES", "LD_LIBRARY_PATH", "GALLIVM_PERF"].contains(&&name[..])),
    );
    assert_says(&finish(&mut command, 0).stderr, &["Device: vulkan (llvmpipe", "Checking the kernels"]);

    let [ours, theirs] = [RUN, "cpu"].map(|run| sandbox.metrics(run));
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        for field in ["loss", "grad_norm", "eval_loss"].into_iter().filter(|&field| !theirs[field].is_null())
        {
            let error = (ours[field].as_f64().unwrap() / theirs[field].as_f64().unwrap() - 1.0).abs();
            println!("step {}, {field}: {error:.1e}", ours["step"]);
            assert!(error < 1e-4, "{ours} is not {theirs}");
        }
    }
}
