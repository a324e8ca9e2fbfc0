//! What the user made is never written over.

use std::fs;

use tooltune_testkit::ScriptedServer;

use crate::sandbox::{RUN, Sandbox, assert_says, finish};

#[test]
fn an_output_may_not_be_one_of_the_inputs() {
    let sandbox = Sandbox::with_small_run();
    let rows = sandbox.text("rows.jsonl");
    sandbox.write("suite.jsonl", &rows);
    for line in [
        "prepare --export ./rows.jsonl --force",
        "eval --only base --suite suite.jsonl --answers suite.jsonl",
        "eval --only base --suite suite.jsonl --report rows.jsonl",
    ] {
        assert_says(&sandbox.fails(line), &["would be lost"]);
    }
    assert!(sandbox.text("rows.jsonl") == rows && sandbox.text("suite.jsonl") == rows);
}

#[test]
fn each_command_replaces_its_own_file_and_stops_before_it_would_lose_an_edit() {
    let (sandbox, server) = (Sandbox::with_trained_run(), ScriptedServer::parrot());
    sandbox.write("t.toml", "[[example]]\nsay = ['Hi', 'Yo']\nanswer = 'Hi.'");
    let eval = format!("eval --ollama m --url {}", server.url());
    let of_run = |name| format!("{RUN}/{name}");
    for (line, file) in [
        ("synth --templates t.toml", "datasets/synth/test.jsonl".to_owned()),
        ("export", of_run("export/Modelfile")),
        ("export", of_run("export/README.md")),
        ("export --safetensors", of_run("export/merged/config.json")),
        ("run", of_run("export/Modelfile")),
        ("run --restart", of_run("export/README.md")),
        ("train --restart", of_run("report.html")),
        ("train --restart", of_run("adapter/adapter_config.json")),
        ("prepare --export a.jsonl", "a.jsonl".into()),
        ("tools import tools.json --out imported.json", "imported.json".into()),
        (&eval, of_run("report.html")),
        (&format!("{eval} --answers b.jsonl"), "b.jsonl".into()),
        (&format!("{eval} --report page.html"), "page.html".into()),
    ] {
        sandbox.ok(line);
        sandbox.ok(line);
        sandbox.append(&file, " ");
        let (edited, asked) = (sandbox.text(&file), server.posts().len());
        let refusal = sandbox.fails(line);
        assert_says(&refusal, &[&format!("{file} has changed since tune wrote it"), "--force"]);
        assert!(!["Loading", "Exporting", "Asking"].iter().any(|work| refusal.contains(work)), "{refusal}");
        assert!(server.posts()[asked..].iter().all(|post| post.path != "/api/chat"));
        assert_eq!(sandbox.text(&file), edited);
        sandbox.ok(&format!("{line} --force"));
        assert_ne!(sandbox.text(&file), edited, "{line}");
    }
}

#[test]
fn a_file_that_tune_did_not_write_stays_however_like_its_own_it_looks() {
    let (sandbox, server) = (Sandbox::with_trained_run(), ScriptedServer::parrot());
    let served = format!("--ollama m --url {}", server.url());
    sandbox.write("t.toml", "[[example]]\nsay = ['Hi']\nanswer = 'Hi.'");
    sandbox.write("README.md", "Mine");
    assert_says(&sandbox.ok("export --out .").stderr, &["README.md is not tune's"]);
    sandbox.ok(&format!("chat {served} --log train.jsonl Mine"));
    assert_says(
        &sandbox.fails("synth --templates t.toml --out ."),
        &["train.jsonl is not one that tune wrote"],
    );

    sandbox.write("own/Modelfile", "Mine");
    assert_says(&sandbox.fails("export --out own"), &["Modelfile is not one that tune wrote"]);
    sandbox.write("own/report.html", "Mine");
    finish(sandbox.command(&format!("eval {served} --suite quickstart")).current_dir(sandbox.path("own")), 1);
    assert_eq!(sandbox.list("own"), ["Modelfile", "report.html"]);
    for file in ["README.md", "train.jsonl", "own/Modelfile", "own/report.html"] {
        assert_says(&sandbox.text(file), &["Mine"]);
    }
}

#[test]
fn a_restart_deletes_every_export_and_nothing_of_the_users() {
    let sandbox = Sandbox::with_trained_run();
    for model in ["", "--base", "--step 2"] {
        sandbox.ok(&format!("export --gguf --safetensors {model}"));
    }
    let [beside, within] =
        ["export/notes.txt", "step-2/adapter/notes.txt"].map(|name| format!("{RUN}/{name}"));
    sandbox.write(&beside, "Mine");
    sandbox.write(&within, "Mine");
    assert_says(&sandbox.fails("train --restart"), &[&format!("{within} is not one that tune wrote")]);
    fs::remove_dir_all(sandbox.path(RUN).join("adapter")).unwrap();
    sandbox.ok("train --set train.keep_last=1");
    fs::remove_file(sandbox.path(&within)).expect("an old checkpoint stays for the user's file in it");
    sandbox.ok("train --restart");
    assert_eq!(sandbox.list(&format!("{RUN}/export")), ["notes.txt"]);
}

#[cfg(unix)]
#[test]
fn synth_that_is_killed_at_any_size_leaves_a_pair_of_one_seed_and_then_no_litter() {
    let sandbox = Sandbox::new();
    sandbox.write("tools.json", r#"[{"name": "a"}]"#);
    // The test file is the longer, so some limit falls between the two.
    let say = format!("['Hi {{n}}', 'Well {{n}} {}']", "well ".repeat(99));
    sandbox.write(
        "t.toml",
        format!("[values]\nn = {:?}\n[[example]]\nsay = {say}\nanswer = 'Hi.'", Vec::from_iter(0..99)),
    );
    let synth = |seed| format!("synth --templates t.toml --out out --test 50% --count 40 --seed {seed}");
    let pair = || ["out/train.jsonl", "out/test.jsonl"].map(|file| sandbox.text(file));
    let seeds = (0..).filter(|&seed| {
        sandbox.ok(&synth(seed));
        pair()[1].len() > 2 * pair()[0].len()
    });
    let seeds = Vec::from_iter(seeds.take(2));
    let before = pair();
    let is_killed = |blocks: &usize| {
        !crate::faults::with_file_limit(&sandbox, &synth(seeds[0]), *blocks, true).status.success()
    };
    let kills = (0..).step_by(4).take_while(is_killed).inspect(|_| assert!(pair() == before)).count();
    assert!(kills > 4 && pair()[0] != before[0] && pair()[1] != before[1]);
    assert_eq!(sandbox.list("out"), ["test.jsonl", "train.jsonl"]);
}
