//! What later versions must keep: the command line, the JSON fields, and the stored formats.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;
use tooltune_testkit::ScriptedServer;

use crate::sandbox::{RUN, Sandbox, assert_says, json_lines, kept};

/// Their keys are data.
const MAPS: [&str; 10] = [
    "dropped",
    "dropped_from_holdout",
    "left_out",
    "repaired",
    "categories",
    "by_tools",
    "misses",
    "confusion",
    "rejected",
    "properties",
];

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    if std::env::var_os("TUNE_UPDATE_SNAPSHOTS").is_some() {
        fs::write(kept(name), text).unwrap();
    }
    let snapshot = fs::read_to_string(kept(name)).unwrap();
    let first = snapshot.lines().zip(text.lines()).find(|(old, new)| old != new);
    assert!(
        snapshot == text,
        "{name} differs at {first:?}; if nothing is lost, run with TUNE_UPDATE_SNAPSHOTS=1"
    );
}

fn help(sandbox: &Sandbox, command: &str) -> String {
    let text = sandbox.ok(&format!("{command} --help")).stdout;
    let listed =
        text.split("Commands:\n").skip(1).flat_map(|list| list.lines().take_while(|line| !line.is_empty()));
    let names = listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help");
    let below = String::from_iter(names.map(|name| help(sandbox, &format!("{command} {name}"))));
    format!("$ tune{command} --help\n{text}\n{below}")
}

#[test]
fn the_help_text_is_as_recorded() {
    assert_snapshot("help.txt", &help(&Sandbox::new(), ""));
}

fn fields(value: &Value, path: &str, all: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| fields(item, &format!("{path}[]"), all))
        }
        Value::Object(entries) if !MAPS.iter().any(|map| path.ends_with(map)) => {
            entries.iter().for_each(|(key, item)| fields(item, &format!("{path}.{key}"), all))
        }
        _ => drop(all.insert(format!("{path}\n"))),
    }
}

#[test]
fn the_json_fields_are_as_recorded() {
    let (sandbox, mut all) = (Sandbox::with_small_run(), BTreeSet::new());
    let server =
        ScriptedServer::start(|_, _| (200, r#"{"message": {"content": "Hi."}, "done": true}"#.into()));
    sandbox.write("t.toml", "[[example]]\nsay = ['Hi']\nanswer = 'Hi.'");
    sandbox.write("tools.json", r#"[{"name": "a b"}]"#);
    for line in [
        "prepare",
        "inspect",
        "plan --set train.device=cpu",
        "train",
        "export --verify",
        "eval",
        &format!("compare {RUN} {RUN}"),
        "bench --len 4 --steps 1 --set train.device=cpu",
        "tools import tools.json",
        "synth --templates t.toml",
        &format!("chat Hi --ollama m --url {}", server.url()),
        "init new.toml",
    ] {
        let values = json_lines(&sandbox.ok(&format!("{line} --json")).stdout);
        fields(&values[0], line.split(' ').next().unwrap(), &mut all);
    }
    fields(json_lines(&sandbox.text(&format!("{RUN}/metrics.jsonl"))).last().unwrap(), "metrics", &mut all);
    assert_snapshot("json-fields.txt", &String::from_iter(all));
}

/// `kept/0.1` is a working folder as that version left it. It is never made again: a new format gets a new folder.
#[test]
fn the_store_the_checkpoint_and_the_adapter_of_0_1_open_and_resume() {
    let sandbox = Sandbox::with_kept("0.1");
    let losses = || {
        Vec::from_iter(
            sandbox
                .metrics(RUN)
                .iter()
                .flat_map(|line| ["loss", "eval_loss"].map(|key| line[key].as_f64().unwrap_or(0.0))),
        )
    };
    let recorded = losses();
    assert_eq!(sandbox.json("prepare")["reused"], true);
    sandbox.ok("export --verify");
    sandbox.ok("eval");

    fs::remove_dir_all(sandbox.path(RUN).join("adapter")).unwrap();
    assert_says(&sandbox.ok("train").stderr, &["Resuming after step 2 of 4"]);
    assert!(
        losses().len() == 8 && losses().iter().zip(&recorded).all(|(now, then)| (now - then).abs() < 1e-4),
        "{:?}",
        losses()
    );
}

#[test]
fn init_writes_a_config_once_and_completions_know_the_commands() {
    let sandbox = Sandbox::new();
    sandbox.ok("init");
    assert_says(&sandbox.ok("plan --shape gemma3-270m").stderr, &["Config: tune.toml"]);
    assert_says(&sandbox.fails("init"), &["tune.toml exists"]);
    assert_says(&sandbox.ok("completions bash").stdout, &["synth", "--fail-under", "--set"]);
    assert_eq!(sandbox.ok("--version").stdout, concat!("tune ", env!("CARGO_PKG_VERSION"), "\n"));
}
