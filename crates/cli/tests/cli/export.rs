//! Which run, adapter and base `export` takes.

use std::fs;

use crate::sandbox::{RUN, Sandbox, assert_says, finish};

#[test]
fn the_newest_finished_run_is_the_default() {
    let sandbox = Sandbox::with_small_run();
    assert_says(&sandbox.fails("export --gguf"), &["no finished run", "--run"]);
    for name in ["c", "a", "b", "unfinished"] {
        sandbox.ok(&format!("train --set train.max_steps=3 --set train.out=checkpoints/{name}"));
    }
    fs::remove_dir_all(sandbox.path("checkpoints/unfinished/adapter")).unwrap();

    let gguf = |line| sandbox.json(line)["gguf"].clone();
    assert_eq!(gguf("export --gguf"), "checkpoints/b/export/model-q8_0.gguf");
    assert_eq!(gguf("export --gguf --run checkpoints/a --quant F16"), "checkpoints/a/export/model-f16.gguf");
    assert_eq!(gguf("export --gguf --set train.out=checkpoints/c"), "checkpoints/c/export/model-q8_0.gguf");
    assert_eq!(gguf("export --gguf --set export.quant=bf16"), "checkpoints/b/export/model-bf16.gguf");
    assert_says(&sandbox.fails("export --gguf --run checkpoints/unfinished"), &["not finished", "--step"]);
    sandbox.ok("export --gguf --run checkpoints/unfinished --step 2");
    assert_says(&sandbox.fails("export --gguf --config tune.toml"), &["checkpoints/tune holds no run"]);
}

#[test]
fn the_adapter_a_checkpoint_and_the_base_are_three_models() {
    let sandbox = Sandbox::with_small_run();
    let export = |line| sandbox.read(sandbox.json(line)["gguf"].as_str().unwrap());
    let base_before_training = export("export --gguf --base");
    sandbox.ok("train --set train.keep_last=9");

    let [tuned, early, base] =
        ["export --gguf", "export --gguf --step 2", "export --gguf --base"].map(export);
    assert!(tuned != early && early != base && base != tuned && base == base_before_training);
    assert_says(&sandbox.text(&format!("{RUN}/export/Modelfile")), &["base-q8_0.gguf"]);
    assert_says(&sandbox.fails("export --gguf --step 3"), &["no checkpoint of step 3", "2, 4, 6, 8"]);

    let printed = sandbox.ok("export --gguf --set model.base=bf16");
    assert_says(&printed.stderr, &["--set model.base is ignored"]);
    assert!(sandbox.read(&format!("{RUN}/export/model-q8_0.gguf")) == tuned);
}

#[test]
fn a_local_base_is_found_from_elsewhere_and_after_a_move() {
    let sandbox = Sandbox::with_small_run();
    sandbox.write_model("model");
    sandbox.ok("train --set model.id=model --set train.max_steps=1");
    finish(sandbox.command("export --gguf --run .").current_dir(sandbox.path(RUN)), 0);

    fs::rename(sandbox.path("model"), sandbox.path("moved")).unwrap();
    assert_says(&sandbox.fails("export --gguf"), &["is gone", "--set model.id=FOLDER"]);
    sandbox.ok("export --gguf --set model.id=moved");
}

#[cfg(unix)]
#[test]
fn a_shell_reads_the_ollama_line_back_as_it_was_meant() {
    let sandbox = Sandbox::with_small_run();
    let run = "Zoë's $(echo run); \"2\"";
    let mut command = sandbox.command("run --set train.max_steps=1 --set");
    let printed = finish(command.arg(format!("train.out={run}")), 0);

    let script = format!("ollama() {{ printf '%s\\n' \"$@\"; }}; {}", printed.stdout.lines().last().unwrap());
    let words = finish(std::process::Command::new("sh").args(["-c", &script]), 0).stdout;
    assert_eq!(words, format!("create\ntune-zo-s-echo-run-2\n-f\n{run}/export/Modelfile\n"));
}
