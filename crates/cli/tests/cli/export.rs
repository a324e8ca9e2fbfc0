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
    for (flags, served, modelfile, gguf) in [
        ("--step 2", "tune-step-2", "Modelfile.step-2", "step-2"),
        ("--base", "tune-base", "Modelfile.base", "base"),
    ] {
        let modelfile = format!("{RUN}/export/{modelfile}");
        assert_eq!(
            sandbox.json(&format!("export {flags}"))["ollama_create"],
            format!("ollama create {served} -f {modelfile}")
        );
        assert_says(&sandbox.text(&modelfile), &[&format!("FROM ./{gguf}-q8_0.gguf")]);
    }
    assert_says(&sandbox.text(&format!("{RUN}/export/Modelfile")), &["FROM ./model-q8_0.gguf"]);
    assert!(sandbox.read(&format!("{RUN}/export/model-q8_0.gguf")) == tuned);
    assert!(!sandbox.text(&format!("{RUN}/export/README.md")).contains("checkpoint"));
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

    let line = printed.stdout.lines().find(|line| line.starts_with("ollama ")).unwrap();
    let script = format!("ollama() {{ printf '%s\\n' \"$@\"; }}; {line}");
    let words = finish(std::process::Command::new("sh").args(["-c", &script]), 0).stdout;
    assert_eq!(words, format!("create\ntune-zo-s-echo-run-2\n-f\n{run}/export/Modelfile\n"));
}

#[test]
fn verify_ranks_the_quants_and_fails_a_damaged_or_foreign_file() {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("train");
    let divergences = |line| {
        let report = sandbox.json(line);
        Vec::from_iter(
            report["verify"].as_array().unwrap().iter().map(|file| file["kl_divergence"].as_f64().unwrap()),
        )
    };
    let found = divergences("export --quant f32,q8_0 --quant q4_0 --verify");
    assert!(found.len() == 3 && found.is_sorted() && found[0] < 1e-4 && found[2] > 1e-4, "{found:?}");
    assert!(divergences("export --quant f32 --verify --set export.merge_into=original")[0] > 10.0 * found[0]);

    let file = format!("{RUN}/export/model-q8_0.gguf");
    assert_says(&sandbox.ok(&format!("export --verify {file}")).stdout, &["KL divergence", "same top token"]);
    assert_says(&sandbox.fails(&format!("export --base --verify {file}")), &["too far"]);
    let mut bytes = sandbox.read(&file);
    *bytes.iter_mut().nth_back(5000).unwrap() ^= 1;
    sandbox.write(&file, bytes);
    assert_says(&sandbox.fails(&format!("export --verify {file}")), &["has changed since it was written"]);
}

#[test]
fn the_model_card_has_the_base_the_data_the_settings_and_the_scores() {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("run");
    let card = sandbox.text(&format!("{RUN}/export/README.md"));
    assert_says(
        &card,
        &[
            "`builtin:tiny-gemma3`",
            "- `rows.jsonl`",
            "    r = 4",
            "| `holdout` |",
            " of 2 (",
            "Gemma Terms of Use",
        ],
    );
}

#[test]
fn training_goes_on_from_another_adapter() {
    let sandbox = Sandbox::with_small_run();
    sandbox.ok("train");
    let again = format!(
        "train --set lora.init={RUN}/adapter --set train.max_steps=1 --set train.lr=1e-12 --set lora.alpha=7"
    );
    sandbox.ok(&format!("{again} --set train.out=next"));
    let [before, after] =
        [RUN, "next"].map(|run| sandbox.metrics(run).pop().unwrap()["eval_loss"].as_f64().unwrap());
    assert!((before - after).abs() < 1e-2, "{before} and {after}");
    assert_says(
        &sandbox.fails(&format!("{again} --set train.out=other --set lora.r=8")),
        &["set lora.r = 4"],
    );
    assert_says(&sandbox.fails(&format!("{again} --restart")), &["would overwrite"]);
}

#[test]
fn the_config_at_hand_finds_its_run_and_counts_for_no_other() {
    let sandbox = Sandbox::with_small_run();
    let config = sandbox.text("tune.toml").replace("epochs = 3", "epochs = 1\nout = 'runs/a'");
    sandbox.write("tune.toml", &config);
    sandbox.ok("train");
    sandbox.write("tune.toml", config + "[export]\nquant = 'q4_0'");
    assert_eq!(sandbox.json("export")["gguf"], "runs/a/export/model-q4_0.gguf");
    assert_eq!(sandbox.json("export --quant f16")["quant"], "f16");

    sandbox.ok("train --set train.out=checkpoints/b --set export.quant=q8_0");
    assert_eq!(sandbox.json("export")["gguf"], "checkpoints/b/export/model-q8_0.gguf");
    sandbox.write("tune.toml", "broken");
    assert_says(&sandbox.ok("export").stderr, &["warning: tune.toml is not valid TOML"]);
}
