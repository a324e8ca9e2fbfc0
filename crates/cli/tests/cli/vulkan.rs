//! Training on lavapipe.

use std::env;

use crate::sandbox::{ROWS, RUN, Sandbox, assert_says, finish, json_lines, pairs};

/// Returns stderr.
fn on_lavapipe(sandbox: &Sandbox, line: &str) -> String {
    let driver = env::vars()
        .filter(|(name, _)| ["VK_DRIVER_FILES", "LD_LIBRARY_PATH", "GALLIVM_PERF"].contains(&&name[..]));
    finish(sandbox.command(&format!("{line} --set train.device=vulkan")).envs(driver), 0).stderr
}

#[test]
#[ignore = "needs lavapipe"]
fn a_tiny_gemma_trains_and_answers_as_on_the_cpu() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write("rows.jsonl", pairs(ROWS));
    let line = "train --set train.precision=f32 --set train.epochs=2";
    sandbox.ok(&format!("{line} --set train.device=cpu --set train.out=cpu"));
    assert_says(&on_lavapipe(&sandbox, line), &["Device: vulkan (llvmpipe", "Checking the kernels"]);

    let [ours, theirs] = [RUN, "cpu"].map(|run| sandbox.metrics(run));
    assert_eq!(ours.len(), theirs.len());
    assert_eq!(ours.last().unwrap()["preference"], true);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        for field in ["loss", "grad_norm", "eval_loss"].into_iter().filter(|&field| !theirs[field].is_null())
        {
            let error = (ours[field].as_f64().unwrap() / theirs[field].as_f64().unwrap() - 1.0).abs();
            println!("step {}, {field}: {error:.1e}", ours["step"]);
            assert!(error < 1e-4, "{ours} is not {theirs}");
        }
    }

    sandbox.ok("eval --run cpu --answers cpu.jsonl --set train.device=cpu");
    assert_says(&on_lavapipe(&sandbox, "eval --run cpu --answers vulkan.jsonl"), &["Device: vulkan"]);
    let [mut ours, mut theirs] = ["vulkan.jsonl", "cpu.jsonl"].map(|file| json_lines(&sandbox.text(file)));
    for (ours, theirs) in ours.iter_mut().zip(&mut theirs) {
        let [ours, theirs] = [ours, theirs].map(|answer| answer["call_probability"].take().as_f64().unwrap());
        assert!((ours / theirs - 1.0).abs() < 1e-4, "{ours} is not {theirs}");
    }
    assert_eq!(ours, theirs);
}
