//! The CUDA path, on the emulated card of `scripts/emulated-card`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tooltune_testkit::{cuda_13_packages, cuda_packages, nvdisasm, peers_root, python, repository};

use crate::sandbox::{Printed, RUN, Sandbox, TUNE, assert_says, finish, json_lines, pairs, rows};

const CUBLAS: &str = "TUNE_PRODUCTS=cublas";
/// What a block may have on a GeForce card.
const SHARED_BYTES: usize = 99 << 10;
/// The plan's allowance for the context and cuBLAS, which the log does not count.
const CUDA_RUNTIME_BYTES: u64 = 768 << 20;

/// What `tune` printed, and what the card saw: a line for each event.
pub struct OnCard {
    pub printed: Printed,
    log: String,
}

/// `settings` are the card's environment variables, as `NAME=VALUE`.
#[track_caller]
pub fn on_card(sandbox: &Sandbox, settings: &[&str], line: &str, status: i32) -> OnCard {
    program_on_card(sandbox, Path::new(TUNE), settings, line, status)
}

#[track_caller]
pub fn program_on_card(
    sandbox: &Sandbox,
    program: &Path,
    settings: &[&str],
    line: &str,
    status: i32,
) -> OnCard {
    sandbox.write("card.log", "");
    let mut launcher = Command::new(repository().join("scripts/emulated-card"));
    launcher.arg(program);
    let mut command = sandbox.confine(launcher, line);
    command.env("PATH", env::var_os("PATH").unwrap()).env("TUNE_PEERS", peers_root());
    command.env("CARD_LOG", sandbox.path("card.log"));
    command.envs(settings.iter().map(|setting| setting.split_once('=').unwrap()));
    OnCard { printed: finish(&mut command, status), log: sandbox.text("card.log") }
}

impl OnCard {
    /// The words after `kind`, for each event of that kind.
    pub fn events<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
        self.log.lines().filter_map(move |line| {
            let mut words = line.split(' ');
            (words.next() == Some(kind)).then(|| words.collect())
        })
    }

    /// For each source file, its kernel's name and shared memory.
    fn kernels(&self) -> BTreeMap<String, (String, usize)> {
        let kernel = |words: Vec<&str>| (words[3].into(), (words[0].into(), words[2].parse().unwrap()));
        self.events("launch").map(kernel).collect()
    }
}

#[test]
#[ignore = "needs peers"]
fn every_operation_agrees_under_the_sanitizer_with_products_through_cublas() {
    let run = on_card(&Sandbox::new(), &[CUBLAS], "doctor --set train.device=cuda", 0);
    println!("{}", run.printed.stdout);
    assert!(run.events("gemm").next().is_some());
}

/// Compiles `kernels` with the real NVRTC in `packages`, and holds their machine code to what they are written for.
fn assert_compiles_well(kernels: &BTreeMap<String, (String, usize)>, packages: &Path, architecture: &str) {
    let tools = [packages, &nvdisasm()].map(|path| path.to_string_lossy().into_owned());
    let arguments = tools.into_iter().chain([architecture.to_owned()]).chain(kernels.keys().cloned());
    let compiled = json_lines(&python("compile_kernels.py", arguments));
    assert_eq!(compiled.len(), kernels.len());
    for ((source, (name, shared)), figures) in kernels.iter().zip(compiled) {
        let kernel = format!("{architecture} {name}: {shared} bytes shared, {figures}");
        println!("{kernel}");
        assert!(*shared <= SHARED_BYTES, "{kernel}");
        let has = |instruction: &str| figures[instruction].as_u64().is_some_and(|count| count > 0);
        let is_attention = name.starts_with("tiled_");
        if is_attention || uses_mma(source) {
            assert!(has("hmma") && !has("spills_in_loops"), "{kernel}");
        }
        assert!(has("ldsm") || !is_attention, "{kernel}");
    }
}

fn uses_mma(source: &str) -> bool {
    fs::read_to_string(source).unwrap().contains("mma.sync")
}

#[test]
#[ignore = "needs peers"]
fn the_kernels_of_each_architecture_agree_and_compile_to_tensor_core_code_that_does_not_spill() {
    for (capability, architecture) in [("8.6", "sm_86"), ("8.9", "sm_89"), ("9.0", "sm_90a")] {
        // The quick form reaches the kernels that real models use.
        let settings = ["TUNE_PRODUCTS=burn", &format!("CARD_CAPABILITY={capability}")];
        let run = on_card(&Sandbox::new(), &settings, "doctor --quick --set train.device=cuda", 0);
        assert!(run.events("gemm").next().is_none());
        let mut kernels = run.kernels();
        let tiled = kernels.values().filter(|(name, _)| name.starts_with("tiled_"));
        assert_eq!(tiled.count(), 12, "three kernels for each of four head sizes");
        for wanted in ["lora_down", "lora_up", "lora_down_backward", "lora_up_backward"] {
            // A hash follows the name.
            let is_wanted = |name: &str| name.rsplit_once('_').is_some_and(|(name, _)| name == wanted);
            let found = kernels.iter().any(|(source, (name, _))| is_wanted(name) && uses_mma(source));
            assert!(found, "no {wanted} uses tensor cores");
        }
        assert_compiles_well(&kernels, &cuda_packages(), architecture);

        if capability == "9.0" {
            // Later cards get the same source. This also shows that PyTorch's headers are enough for it.
            kernels.retain(|source, _| uses_mma(source));
            for architecture in ["sm_100a", "sm_120a"] {
                assert_compiles_well(&kernels, &cuda_13_packages(), architecture);
            }
        }
    }
}

#[test]
#[ignore = "needs peers"]
fn training_follows_the_cpu_reads_back_only_totals_and_compiles_each_kernel_once() {
    let sandbox = Sandbox::with_small_run();
    // burn's sum of two gradients has other kernels for under 2,048 values, which here is under 16 labels.
    sandbox.write("rows.jsonl", String::from_iter(rows(16).split_inclusive('\n').skip(5)));
    let short =
        "--set train.max_steps=3 --set train.examples_per_step=1 --set lora.r=16 --set data.holdout=0";
    sandbox.ok(&format!("train {short} --set train.precision=f32 --set train.out=cpu"));
    let first = on_card(&sandbox, &[CUBLAS], &format!("train {short}"), 0);
    assert_says(&first.printed.stderr, &["cuda (Emulated card 0, bf16, cuBLAS)", "Checking the kernels"]);
    for (ours, theirs) in sandbox.metrics(RUN).iter().zip(sandbox.metrics("cpu")) {
        for field in ["loss", "grad_norm"] {
            let ratio = ours[field].as_f64().unwrap() / theirs[field].as_f64().unwrap();
            assert!((ratio - 1.0).abs() < 2e-2, "{ours} is not {theirs}");
        }
    }

    // Another seed draws rows of other lengths.
    let tokens =
        |run| BTreeSet::from_iter(sandbox.metrics(run).iter().map(|line| line["tokens"].to_string()));
    let again = format!("train {short} --set train.seed=1 --set train.max_steps=2 --set train.out=again");
    let second = on_card(&sandbox, &[CUBLAS], &format!("{again} --set train.save_every=9"), 0);
    assert!(!tokens("again").is_subset(&tokens(RUN)));
    assert!(!second.printed.stderr.contains("Checking the kernels"));
    assert_eq!(second.events("compile").collect::<Vec<_>>(), [[""; 0]; 0]);

    let steps = &second.log
        [second.log.find("launch expand_nf4").unwrap()..second.log.rfind("launch sum_squares").unwrap()];
    // Each step reads its loss and two norms, and the last of those comes after the last launch.
    assert_eq!(steps.lines().filter(|line| line.starts_with("read ")).count(), 2 * 3 - 1);
}

#[test]
#[ignore = "needs peers"]
fn a_preference_stage_and_the_holdouts_answers_follow_the_cpu_and_resume() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write("rows.jsonl", pairs(3));
    let line = "train --set train.max_steps=1 --set train.save_every=1 --set preference.pairs_per_step=1 \
                --set eval.max_tokens=2 --set data.holdout=0.3";
    sandbox.ok(&format!("{line} --set train.precision=f32 --set train.out=cpu"));
    on_card(&sandbox, &[CUBLAS], line, 0);
    let [ours, theirs] = [RUN, "cpu"].map(|run| sandbox.metrics(run));
    assert!(
        ours.len() == 3 && ours[2]["preference"] == true && ours[2]["eval_accuracy"].is_f64(),
        "{ours:?}"
    );
    for (ours, theirs) in ours.iter().zip(&theirs) {
        for field in ["loss", "grad_norm"] {
            let ratio = ours[field].as_f64().unwrap() / theirs[field].as_f64().unwrap();
            assert!((ratio - 1.0).abs() < 2e-2, "{ours} is not {theirs}");
        }
    }

    let adapter = sandbox.adapter(RUN);
    for gone in ["adapter", "step-3"] {
        fs::remove_dir_all(sandbox.path(RUN).join(gone)).unwrap();
    }
    assert_says(&on_card(&sandbox, &[CUBLAS], line, 0).printed.stderr, &["Resuming after step 2 of 3"]);
    assert!(sandbox.adapter(RUN) == adapter);
}

#[test]
#[ignore = "needs peers"]
fn a_wrong_tuned_kernel_gives_way_to_a_safe_one_and_any_other_stops_the_run() {
    let sandbox = Sandbox::with_small_run();
    let line = "train --set train.max_steps=1 --set train.examples_per_step=1 --set data.holdout=0";
    let stopped = on_card(&sandbox, &[CUBLAS, "CARD_FAIL=corrupt:widen_bf16"], line, 1);
    assert_says(&stopped.printed.stderr, &["a kernel gives wrong results", "embed", "train.device=cpu"]);
    assert_eq!(sandbox.list(RUN), [".lock"]);

    let safe = on_card(&sandbox, &[CUBLAS, "CARD_FAIL=corrupt:tiled_keys"], line, 0);
    assert_says(&safe.printed.stderr, &["slower ones take over", "cuBLAS, safe kernels for attention)"]);
    let training = &safe.log[safe.log.find("launch plain_attention").unwrap()..];
    assert!(!training.contains("launch tiled_") && training.contains("\ngemm "));
    assert!(sandbox.metrics(RUN)[0]["loss"].is_f64());

    let line = format!("{line} --set train.out=no-cublas");
    let wrong = on_card(&sandbox, &["CARD_FAIL=gemm:large"], &line, 0);
    assert_says(&wrong.printed.stderr, &["slower ones take over", "linear", "bf16, burn's matmul)"]);
    assert!(!wrong.log[wrong.log.find("launch matmul").unwrap()..].contains("\ngemm "));
}

#[test]
#[ignore = "needs peers"]
fn a_wrong_lora_kernel_gives_way_to_a_plain_one_and_cublas_stays() {
    let line = "train --set train.max_steps=1 --set train.examples_per_step=1 --set data.holdout=0";
    let run = on_card(&Sandbox::with_small_run(), &["CARD_FAIL=corrupt:lora_up"], line, 0);
    assert_says(&run.printed.stderr, &["slower ones take over", "cuBLAS, safe kernels for linear)"]);
    let after = &run.log[run.log.find("launch tiled_").unwrap()..];
    assert!(!after.contains("launch lora_") && after.contains("launch sweep") && after.contains("\ngemm "));
}

#[test]
#[ignore = "needs peers"]
fn a_fault_or_a_full_card_in_mid_run_is_an_error_that_keeps_the_last_checkpoint() {
    let sandbox = Sandbox::with_small_run();
    // Rows this long outgrow the pages that loading leaves in the pool.
    sandbox.write("rows.jsonl", String::from_iter(rows(130).split_inclusive('\n').skip(127)));
    let train = |steps: usize, out: &str| {
        let small = "--set train.examples_per_step=1 --set train.save_every=1 --set data.holdout=0";
        format!("train {small} --set train.max_steps={steps} --set train.out={out}")
    };
    let losses = |run| Vec::from_iter(sandbox.metrics(run).iter().map(|line| line["loss"].as_f64().unwrap()));
    // The first run checks the kernels, so the launches of later ones are those of their steps.
    on_card(&sandbox, &[CUBLAS], &train(1, "first"), 0);
    let whole = on_card(&sandbox, &[CUBLAS], &train(3, "whole"), 0);
    let in_second_step = whole.events("launch").count() / 2;

    let stops = |failure: &str, phrases: &[&str]| {
        let settings = [CUBLAS, "RUST_BACKTRACE=1", "RUST_LIB_BACKTRACE=0", &format!("CARD_FAIL={failure}")];
        let stderr = on_card(&sandbox, &settings, &train(3, "failing"), 1).printed.stderr;
        println!("{failure}: {stderr}");
        assert_says(&stderr, phrases);
        assert_says(&stderr, &["step-1"]);
        assert!(!stderr.contains("panicked") && !stderr.to_lowercase().contains("backtrace"));
        assert_eq!(losses("failing"), losses("whole")[..1]);
        sandbox.read("failing/step-1/adapter/adapter_model.safetensors")
    };
    let kept = stops(&format!("fault:#{in_second_step}"), &["cuBLAS) failed: ", "tune doctor"]);
    // These runs resume. A pool grows only in a process's first step, so that is when a card can be full.
    assert!(stops("full:expand_nf4", &["ran out of memory", "train.memory_limit"]) == kept);
    assert!(stops("refuse:adamw", &["cuBLAS) failed: ", "tune doctor"]) == kept);

    let resumed = on_card(&sandbox, &[CUBLAS], &train(3, "failing"), 0);
    assert!(resumed.events("launch").count() < whole.events("launch").count());
    assert_eq!(losses("failing"), losses("whole"));
}

#[test]
#[ignore = "needs peers"]
fn whatever_is_missing_is_named_with_its_remedy() {
    let sandbox = Sandbox::with_small_run();
    let bare = sandbox.path("bare");
    fs::create_dir_all(&bare).unwrap();
    let headless = sandbox.path("headless");
    fs::create_dir_all(&headless).unwrap();
    std::os::unix::fs::symlink(peers_root().join("card/lib"), headless.join("lib")).unwrap();
    let [bare, headless] = [bare, headless].map(|root| format!("CUDA_PATH={}", root.display()));
    for (settings, phrases) in [
        (&["CARD_COUNT=0"][..], &["shows no card", "nvidia-smi"][..]),
        (&["CARD_CAPABILITY=7.5"], &["compute capability 7.5", "RTX 30"]),
        (&["CARD_DRIVER=11.8"], &["up to 11.8", "Update the driver"]),
        (&["CARD_DRIVER=12.4"], &["too old for NVRTC 12.8", "cu12~=12.4.0"]),
        (&["CARD_NVRTC=12.4", "CARD_CAPABILITY=12.0"], &["NVRTC 12.4 is too old", "pip install"]),
        (&["CARD_FAIL=context:2"], &["full or taken", "nvidia-smi"]),
        (&["CARD_FAIL=compile:trial"], &["cannot run a trial kernel", "CUDA_PATH"]),
        (&["CARD_FAIL=gemm:wrong", CUBLAS], &["got a small product wrong"]),
        (&[&bare], &["NVRTC, which compiles the kernels, was not found", "pip install"]),
        (&[&headless], &["header cuda_bf16.h was not found", "pip install"]),
    ] {
        let refused = on_card(&sandbox, settings, "train --set train.device=cuda", 1);
        assert_says(&refused.printed.stderr, phrases);
        assert!(!refused.printed.stderr.contains("panicked"), "{}", refused.printed.stderr);
    }
    let refused = on_card(&sandbox, &[], "train --set train.device=cuda:1", 1);
    assert_says(&refused.printed.stderr, &["no card cuda:1", "CUDA_VISIBLE_DEVICES"]);
    let fallen_back = on_card(&sandbox, &["CARD_CAPABILITY=7.5"], "train", 0);
    assert_says(&fallen_back.printed.stderr, &["warning: the GPU cannot be used", "Device: cpu"]);
}

#[test]
#[ignore = "needs peers"]
fn the_drivers_count_is_within_a_tenth_of_the_plan_with_rows_of_mixed_lengths() {
    for (shape, len, limit, measure) in [
        ("gemma3-1b", 4096, "22GiB", "expanded"),
        ("gemma3-12b", 4096, "22GiB", "products"),
        ("gemma3-12b", 24_576, "22GiB", "MLP"),
        ("gemma3-27b", 4096, "22GiB", "MLP"),
    ] {
        let line = format!(
            "bench --shape {shape} --len {len} --steps 1 --mixed --json --unchecked --set train.memory_limit={limit}"
        );
        let run = on_card(&Sandbox::new(), &[CUBLAS, "CARD_IDLE=1"], &line, 0);
        assert_says(&run.printed.stderr, &[measure]);
        let report: Value = serde_json::from_str(&run.printed.stdout).unwrap();
        let planned = report["planned_bytes"].as_u64().unwrap();
        // The pool gives pages back, so the peak is taken from the log. The plain matmul follows the last step.
        let steps = &run.log[..run.log.rfind("launch adamw").unwrap()];
        let counts = steps.lines().filter_map(|line| line.strip_prefix("allocated ")?.parse::<u64>().ok());
        let peak = counts.max().unwrap() + CUDA_RUNTIME_BYTES;
        println!("{shape}: {peak} of {planned} bytes");
        assert!((planned - planned / 10..=planned).contains(&peak), "{peak} bytes: {report}");
    }
}

#[test]
#[ignore = "needs peers"]
fn a_decoding_step_expands_no_weights_and_reads_back_only_ids() {
    let line = "bench --shape gemma3-270m --decode 3 --len 8 --steps 1 --unchecked --set train.device=cuda";
    let run = on_card(&Sandbox::new(), &[CUBLAS, "CARD_IDLE=1"], line, 0);
    let step = run.log.rsplit("\nread ").nth(1).unwrap();
    assert!(step.contains("launch decode_nf4") && step.contains("launch cached_attention"), "{step}");
    assert!(!step.contains("launch expand_nf4") && !step.contains("\ngemm "), "{step}");
    let generation = &run.log[run.log.find("launch append_to_cache").unwrap()..];
    let reads = Vec::from_iter(generation.lines().filter(|line| line.starts_with("read ")));
    assert_eq!(reads, ["read 12"; 3], "three ids after the prefill and after each step");
}
