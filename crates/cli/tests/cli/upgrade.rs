//! Runs that releases stored.
//!
//! `kept/0.1-reread` has rows that are read otherwise now, and keys left to defaults that have changed since.
//! There, `finished` ran to its end, and `half` is the same run, interrupted.

use std::fs;

use crate::sandbox::{RUN, Sandbox, assert_says, json_lines, kept};

const HALF: &str = "--config half.toml";
const FINISHED: &str = "--config finished.toml";

fn losses(sandbox: &Sandbox, run: &str) -> Vec<f64> {
    sandbox.metrics(run).iter().map(|line| line["loss"].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_close(now: &[f64], then: &[f64]) {
    assert!(
        now.len() == then.len() && now.iter().zip(then).all(|(now, then)| (now - then).abs() < 1e-4),
        "{now:?}\n{then:?}"
    );
}

#[test]
fn they_resume_export_and_evaluate_with_their_own_store_and_values() {
    let sandbox = Sandbox::with_kept("0.1-reread");
    let learned = |set: &str| {
        String::from_iter(
            json_lines(&sandbox.ok(&format!("inspect {HALF} --json {set}")).stdout)
                .iter()
                .map(|row| row["text"].to_string()),
        )
    };
    assert!(learned("").contains("<think>") && !learned("--set train.out=new").contains("<think>"));

    assert_says(&sandbox.ok(&format!("train {HALF}")).stderr, &["Resuming after step", "as nf4"]);
    assert_close(&losses(&sandbox, "checkpoints/half"), &losses(&sandbox, "checkpoints/finished"));
    assert_says(&sandbox.text("checkpoints/half/config.toml"), &["lr = 0.0001", "grad_accum = 8"]);
    for run in [HALF, FINISHED] {
        assert_eq!(sandbox.json(&format!("run {run}"))["train"]["already_finished"], true);
        sandbox.ok(&format!("export {run} --verify"));
        assert_eq!(sandbox.json(&format!("eval {run}"))["tuned"]["total"], 3);
    }
    sandbox.write("rows.jsonl", sandbox.text("rows.jsonl").replace("Ada", "Eve"));
    assert_says(&sandbox.fails(&format!("train {FINISHED}")), &["the data has changed"]);
}

#[test]
fn without_its_store_a_run_says_how_to_go_on_from_its_adapter() {
    let sandbox = Sandbox::with_kept("0.1-reread");
    fs::remove_dir_all(sandbox.path("datasets")).unwrap();
    assert_says(
        &sandbox.fails(&format!("eval {FINISHED}")),
        &["is gone", "lora.init=checkpoints/finished/adapter"],
    );
    sandbox.ok(&format!("export {FINISHED}"));
    let message = sandbox.fails(&format!("train {HALF}"));
    assert_says(&message, &["is gone and cannot be made the same", "lora.init=checkpoints/half/step-"]);
    let advised = message.lines().find_map(|line| line.split_once("tune train")).unwrap().1;
    sandbox.ok(&format!("train {HALF} --set train.max_steps=1 {advised}"));
}

#[test]
fn a_store_that_is_gone_is_made_again_where_its_rows_read_the_same() {
    let sandbox = Sandbox::with_kept("0.1");
    let recorded = losses(&sandbox, RUN);
    for folder in ["datasets", &format!("{RUN}/adapter")] {
        fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    assert_says(&sandbox.ok("train").stderr, &["Resuming after step 2 of 4"]);
    assert_close(&losses(&sandbox, RUN), &recorded);
    sandbox.ok("eval");
}

/// `kept/0.1-exported` has what that version added to the run of `kept/0.1` in three evaluations and an export.
#[test]
fn untouched_exports_and_reports_are_taken_over_and_edited_ones_are_not() {
    let sandbox = Sandbox::with_kept("0.1");
    let [modelfile, card] = ["Modelfile", "README.md"].map(|name| format!("{RUN}/export/{name}"));
    let as_released = || {
        sandbox.ok("export --force");
        sandbox.copy(&kept("0.1-exported"), RUN);
        for folder in ["", "export"] {
            let _ = fs::remove_file(sandbox.path(RUN).join(folder).join(tooltune_files::MANIFEST));
        }
    };
    as_released();
    sandbox.ok("export");
    assert_says(&sandbox.text(&modelfile), &["top_k 1"]);
    assert_eq!(
        sandbox.text(&card).matches("| `holdout` |").count(),
        1,
        "the others are of a step and of another model"
    );
    sandbox.ok("eval");
    let page = sandbox.text(&format!("{RUN}/report.html"));
    assert!(
        page.matches("<h2>Evaluation").count() == 4
            && page.contains("unrelated")
            && !page.contains("127.0.0.1")
    );

    as_released();
    sandbox.write(&modelfile, sandbox.text(&modelfile).replace("num_ctx 8192", "num_ctx 9999"));
    assert_says(&sandbox.fails("export"), &["Modelfile is not one that tune wrote"]);
    as_released();
    sandbox.append(&card, "Mine.");
    sandbox.ok("train --restart");
    assert_eq!(sandbox.list(&format!("{RUN}/export")), ["README.md"]);
}

#[test]
fn an_edit_inside_a_released_card_or_page_survives_in_a_copy() {
    for commands in [&["export", "eval"][..], &["train --restart"]] {
        let sandbox = Sandbox::with_kept("0.1");
        sandbox.copy(&kept("0.1-exported"), RUN);
        let edits = [
            ("export/README.md", "0.1-README.md", "## Settings", "## Settings of mine"),
            ("report.html", "0.1-report.html", "<h2>", "<h2>Mine: "),
        ]
        .map(|(name, copy, old, new)| {
            let path = format!("{RUN}/{name}");
            let edited = sandbox.text(&path).replace(old, new);
            assert!(edited.contains(new));
            sandbox.write(&path, edited.clone());
            (format!("{RUN}/{copy}"), edited)
        });
        for command in commands {
            sandbox.ok(command);
        }
        for (copy, edited) in edits {
            assert_eq!(sandbox.text(&copy), edited);
        }
    }
}

/// `kept/0.2` is a run with a preference stage, exported and evaluated, less its last checkpoint and its GGUF file.
#[test]
fn a_run_of_0_2_keeps_its_store_its_scores_and_its_files_and_resumes() {
    let sandbox = Sandbox::with_kept("0.2");
    let recorded = losses(&sandbox, RUN);
    assert_eq!(sandbox.json("prepare")["reused"], true);
    sandbox.ok("export --verify");
    assert_says(&sandbox.text(&format!("{RUN}/export/README.md")), &["| `holdout` |"]);
    sandbox.ok("eval --suite quickstart --limit 1");
    assert_eq!(sandbox.text(&format!("{RUN}/report.html")).matches("<h2>Evaluation").count(), 2);

    fs::remove_dir_all(sandbox.path(RUN).join("adapter")).unwrap();
    assert_says(&sandbox.ok("train").stderr, &["Resuming after step 5"]);
    assert_close(&losses(&sandbox, RUN), &recorded);
}
