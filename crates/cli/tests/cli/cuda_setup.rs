//! Finding CUDA's libraries and headers, on the emulated card.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::Value;
use tooltune_testkit::{cuda_13_packages, cuda_packages, peers_root, repository};

use crate::cuda::{OnCard, on_card, program_on_card};
use crate::sandbox::{Sandbox, TUNE, assert_says};

/// The quickest command that opens the card. If it cannot, it says why, and plans for a usual one.
const PLAN: &str = "plan --shape gemma3-270m --set train.device=cuda";
const WITH_CUBLAS: &str = "Device: cuda (Emulated card 0, bf16, cuBLAS)";
/// Keeps the search away from the emulated card's own folder, and from the machine's toolkit.
const NO_TOOLKIT: &str = "CUDA_PATH=nowhere";
const LIBRARIES: [&str; 3] = ["nvrtc", "cublas", "cublasLt"];

/// Links the emulated card's libraries into `folder`, under the names of CUDA `major`.
fn add_libraries(folder: &Path, libraries: &[&str], major: u32) {
    fs::create_dir_all(folder.join("lib")).unwrap();
    for name in libraries {
        let original = peers_root().join(format!("card/lib/lib{name}.so.12"));
        symlink(original, folder.join(format!("lib/lib{name}.so.{major}"))).unwrap();
    }
}

fn add_header(folder: &Path, header: &str) {
    let path = folder.join("include").join(header);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, "").unwrap();
}

/// What PyTorch installs for CUDA 12, which leaves out `crt/mma.h`.
fn add_pip_packages(site: &Path) {
    add_libraries(&site.join("nvidia/cuda_nvrtc"), &LIBRARIES[..1], 12);
    add_libraries(&site.join("nvidia/cublas"), &LIBRARIES[1..], 12);
    add_header(&site.join("nvidia/cuda_runtime"), "cuda_bf16.h");
}

fn add_script(sandbox: &Sandbox, name: &str, body: &str) {
    fs::create_dir_all(sandbox.path("bin")).unwrap();
    let path = sandbox.path("bin").join(name);
    fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The setting that puts the scripts of [`add_script`] first.
fn scripts_first(sandbox: &Sandbox) -> String {
    format!("PATH={}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap())
}

/// A sandbox whose `python3` imports from `python`, and so from none of the machine's packages.
fn with_own_python() -> Sandbox {
    let sandbox = Sandbox::new();
    add_script(&sandbox, "python3", &format!("echo; echo {}", sandbox.path("python").display()));
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, settings: &[&str], line: &str, status: i32) -> OnCard {
    on_card(sandbox, &[&[NO_TOOLKIT, &scripts_first(sandbox)], settings].concat(), line, status)
}

#[test]
#[ignore = "needs peers"]
fn pytorchs_packages_are_found_in_each_python_environment() {
    for (site, settings) in [
        ("venv/lib/python3.12/site-packages", &["VIRTUAL_ENV=venv"][..]),
        ("conda/lib/python3.11/site-packages", &["CONDA_PREFIX=conda"]),
        ("home/.local/lib/python3.10/site-packages", &[]),
        ("python", &[]),
    ] {
        let sandbox = with_own_python();
        assert_says(&run(&sandbox, settings, PLAN, 0).printed.stderr, &["NVRTC", "was not found"]);
        add_pip_packages(&sandbox.path(site));
        assert_says(&run(&sandbox, settings, PLAN, 0).printed.stderr, &[WITH_CUBLAS]);
    }

    let sandbox = with_own_python();
    add_pip_packages(&sandbox.path("lib/python3.13/site-packages"));
    let installed = sandbox.path("bin/tune");
    fs::hard_link(TUNE, &installed).or_else(|_| fs::copy(TUNE, &installed).map(drop)).unwrap();
    let beside = program_on_card(&sandbox, &installed, &[NO_TOOLKIT, &scripts_first(&sandbox)], PLAN, 0);
    assert_says(&beside.printed.stderr, &[WITH_CUBLAS]);
}

#[test]
#[ignore = "needs peers"]
fn the_parts_may_come_from_several_places_and_must_suit_the_driver() {
    let sandbox = with_own_python();
    add_header(&sandbox.path("toolkit"), "cuda_bf16.h");
    add_libraries(&sandbox.path("conda/targets/x86_64-linux"), &LIBRARIES[..1], 13);
    add_libraries(&sandbox.path("python/nvidia/cu13"), &LIBRARIES[1..], 13);
    let places = ["CUDA_PATH=toolkit", "CONDA_PREFIX=conda"];
    let newer = run(&sandbox, &[&places[..], &["CARD_DRIVER=13.0", "CARD_NVRTC=13.0"]].concat(), PLAN, 0);
    assert_says(&newer.printed.stderr, &[WITH_CUBLAS]);
    let older = run(&sandbox, &places, PLAN, 0);
    assert_says(&older.printed.stderr, &["libcublas.so.12 was not found", "crt/mma.h", "pip install"]);
}

#[test]
#[ignore = "needs peers"]
fn the_real_nvrtc_is_found_in_the_packages_of_cuda_12_and_13() {
    for packages in [cuda_packages(), cuda_13_packages()] {
        let sandbox = with_own_python();
        symlink(packages, sandbox.path("python")).unwrap();
        // The emulated card cannot load what the real compiler makes of the trial kernel, but it sees it arrive.
        let run = run(&sandbox, &["CARD_DRIVER=13.0"], PLAN, 0);
        assert_eq!(run.events("real-ptx").count(), 1, "{}", run.printed.stderr);
    }
}

#[test]
#[ignore = "needs peers"]
fn cublas_gets_the_cublaslt_beside_it_whatever_is_on_the_loaders_path() {
    let sandbox = with_own_python();
    add_pip_packages(&sandbox.path("python"));
    add_libraries(&sandbox.path("other"), &[], 12);
    let foreign = sandbox.path("other/lib/libcublasLt.so.12");
    fs::copy(peers_root().join("card/lib/libnvrtc.so.12"), foreign).unwrap();
    let settings = ["LD_LIBRARY_PATH=other/lib"];
    assert_says(&run(&sandbox, &settings, PLAN, 0).printed.stderr, &[WITH_CUBLAS]);
    fs::remove_file(sandbox.path("python/nvidia/cublas/lib/libcublasLt.so.12")).unwrap();
    assert_says(&run(&sandbox, &settings, PLAN, 0).printed.stderr, &["cublasCreate returned 1"]);
}

#[test]
#[ignore = "needs peers"]
fn doing_without_cublas_is_a_warning_that_gives_the_reason() {
    let sandbox = with_own_python();
    let toolkit = sandbox.path("toolkit");
    add_libraries(&toolkit, &LIBRARIES[..1], 12);
    ["cuda_bf16.h", "crt/mma.h"].into_iter().for_each(|header| add_header(&toolkit, header));
    let stderr = |setting| run(&sandbox, &["CUDA_PATH=toolkit", setting], PLAN, 0).printed.stderr;
    let warns = |setting, reason| {
        assert_says(&stderr(setting), &["warning: cuBLAS is not used", reason, "bf16, burn's matmul)"]);
    };
    warns("CARD_FAIL=", "libcublas.so.12 was not found");
    assert!(!stderr("TUNE_PRODUCTS=burn").contains("warning"));
    fs::write(toolkit.join("lib/libcublas.so.12"), "half a download").unwrap();
    warns("CARD_FAIL=", "libcublas.so.12 cannot be loaded");
    fs::remove_file(toolkit.join("lib/libcublas.so.12")).unwrap();
    add_libraries(&toolkit, &LIBRARIES[1..], 12);
    warns("CARD_FAIL=gemm:create", "cublasCreate returned 1");
    warns("CARD_FAIL=gemm:wrong", "got a small product wrong");
    assert!(!stderr("CARD_FAIL=").contains("warning"));
}

#[test]
#[ignore = "needs peers"]
fn doctor_prints_each_result_as_it_goes_and_reports_the_warning() {
    // A fault in the first check makes all the others quick.
    let settings = ["CARD_FAIL=fault:#2", "CUDA_PATH=toolkit"];
    let sandbox = with_own_python();
    add_libraries(&sandbox.path("toolkit"), &LIBRARIES[..1], 12);
    ["cuda_bf16.h", "crt/mma.h"].into_iter().for_each(|header| add_header(&sandbox.path("toolkit"), header));
    let printed = run(&sandbox, &settings, "doctor --quick --json --set train.device=cuda", 1).printed;
    let report: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_says(report["warnings"][0].as_str().unwrap(), &["libcublas.so.12 was not found"]);
    for result in report["engines"][0]["operations"].as_array().unwrap() {
        assert_says(&printed.stderr, &[&format!("\n  {} ", result["operation"].as_str().unwrap())]);
    }
}

#[test]
#[ignore = "needs peers"]
fn a_temporary_folder_that_cannot_be_written_is_named_as_the_cause() {
    let stderr = on_card(&Sandbox::new(), &["TMPDIR=missing"], PLAN, 0).printed.stderr;
    assert_says(&stderr, &["libnvrtc.so.12", "Set TMPDIR"]);
    assert!(!stderr.contains("not found"), "{stderr}");
}

#[test]
#[ignore = "needs peers"]
fn under_wsl_the_plan_leaves_more_of_the_card_free() {
    let run = on_card(&Sandbox::new(), &["WSL_DISTRO_NAME=Ubuntu"], &format!("{PLAN} --json"), 0);
    let plan: Value = serde_json::from_str(&run.printed.stdout).unwrap();
    // The emulated card has 24 GiB, and its context takes a quarter of one.
    let room = 23.75 - plan["limit_bytes"].as_f64().unwrap() / f64::from(1 << 30);
    assert!((1.5..1.7).contains(&room), "{plan}");
}

#[test]
#[ignore = "needs peers"]
fn the_report_uses_its_own_pythons_packages_and_fails_a_part_that_warns() {
    let sandbox = with_own_python();
    add_script(&sandbox, "nvidia-smi", "echo 24576");
    add_pip_packages(&sandbox.path("packages"));
    add_header(&sandbox.path("packages/nvidia/cuda_nvcc"), "crt/mma.h");
    let script = repository().join("scripts/gpu_report.py");
    let line = format!("{} --tune {TUNE} --only memory-12b", script.display());
    let report = |failure, status| {
        let settings = [NO_TOOLKIT, &scripts_first(&sandbox), "PYTHONPATH=packages", "CARD_IDLE=1", failure];
        program_on_card(&sandbox, &peers_root().join("python/bin/python"), &settings, &line, status)
            .printed
            .stdout
    };
    assert_says(&report("CARD_FAIL=", 0), &["[memory-12b]: passed", "bf16, cuBLAS)"]);
    assert_says(&report("CARD_FAIL=gemm:create", 1), &["[memory-12b]: FAILED", "cuBLAS is not used"]);
}
