//! `tune synth`.

use std::collections::HashSet;

use serde_json::{Value, json};
use tooltune_testkit::{ScriptedServer, nushell, repository};

use crate::sandbox::{Sandbox, assert_says, json_lines};

const TEMPLATES: &str = r#"
[values]
city = ["Oslo", "Lima", "Pune", "Graz", "Cork", "Kobe", "Nice", "Riga", "Bern", "Baku"]
days = [{ say = "a week", value = 7 }, { say = "two days", value = 2 }]

[[example]]
tool = "weather"
arguments = { city = "{city}", days = "{days}" }
say = ["Forecast {days} for {city}.", "Will it rain in {city} within {days}?", "{city}, {days} ahead", "I need {days} of sky in {city}"]

[[example]]
answer = "Hello."
say = ["Hi", "Good day to you"]
"#;

fn with_tools() -> Sandbox {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer"}});
    let tools = json!([{"name": "weather", "parameters": {"type": "object", "properties": properties, "required": ["city"]}}, {"name": "clock"}]);
    let sandbox = Sandbox::new();
    sandbox.write("tools.json", tools.to_string());
    sandbox
}

fn rows(sandbox: &Sandbox) -> [Vec<Value>; 2] {
    ["train", "test"].map(|split| json_lines(&sandbox.text(&format!("datasets/synth/{split}.jsonl"))))
}

fn assert_all_rows_are_kept(sandbox: &Sandbox) {
    let sources = "--set data.sources=datasets/synth/train.jsonl --set data.max_len=9000";
    let report = sandbox.json(&format!("prepare --strict --set model.id=builtin:tiny-gemma3 {sources}"));
    assert_eq!(report["rows_kept"], rows(sandbox)[0].len());
}

#[test]
fn the_holdout_of_its_folder_is_the_test_file() {
    let sandbox = with_tools();
    sandbox.write("t.toml", TEMPLATES);
    sandbox.ok("synth --templates t.toml --count 200 --test 25%");
    let inspect =
        "inspect --json --set model.id=builtin:tiny-gemma3 --set data.sources=datasets/synth --split holdout";
    let held_out = json_lines(&sandbox.ok(inspect).stdout);
    assert_eq!(held_out.len(), rows(&sandbox)[1].len());
    assert!(held_out.iter().all(|example| example["source"] == "datasets/synth/test.jsonl"));
}

#[test]
fn the_test_rows_of_templates_have_their_own_phrasings_and_values() {
    let sandbox = with_tools();
    sandbox.write("t.toml", TEMPLATES);
    sandbox.ok("synth --templates t.toml --count 200 --test 25%");
    let first = rows(&sandbox);
    let arguments = |row: &Value| {
        row["messages"][1]["tool_calls"][0]["function"]["arguments"]
            .as_str()
            .map(|text| text.parse::<Value>().unwrap())
    };
    let [train, test] = first.each_ref().map(|rows| {
        let cities = rows
            .iter()
            .filter_map(arguments)
            .inspect(|call| assert!(call["days"].is_u64()))
            .map(|call| call["city"].to_string());
        HashSet::<String>::from_iter(
            cities.chain(rows.iter().map(|row| row["origin"]["phrasing"].to_string())),
        )
    });
    assert_eq!((train.len(), test.len(), train.intersection(&test).count()), (7 + 3 + 1, 3 + 1 + 1, 0));
    assert_all_rows_are_kept(&sandbox);

    sandbox.write("t.toml", format!("\u{feff}{}", TEMPLATES.replace('\n', "\r\n")));
    sandbox.ok("synth --templates t.toml --count 200 --test 25%");
    assert_eq!(rows(&sandbox), first);
    for (from, to, words) in [
        ("value = 7", "value = '7'", "example 1: the call of `weather` breaks its schema"),
        ("\"weather\"", "\"wether\"", "`wether` is called but is not among the tools"),
        ("{city},", "{town},", "no list `town`"),
        ("answer", "anser", "unknown field `anser`"),
    ] {
        sandbox.write("t.toml", TEMPLATES.replace(from, to));
        assert_says(&sandbox.fails("synth --templates t.toml"), &[words]);
    }
    assert_eq!(rows(&sandbox), first);
}

/// Answers as it is asked, for the tool `weather`, but for a few mistakes.
fn teacher_answer(number: usize, request: &Value) -> String {
    let task = request["messages"][1]["content"].as_str().unwrap();
    let call = |city: Value| json!({"name": "weather", "arguments": {"city": city}});
    let turn = |calls: Vec<Value>| json!({"request": format!("q{number} w{number}"), "results": vec!["Sun"; calls.len()], "calls": calls, "answer": "Fine."});
    let turns = match number {
        0 => return "I would rather not.".into(),
        1 => vec![turn(vec![call(json!(5))])],
        _ if task.contains("none of the tools") => {
            vec![json!({"request": "What is rain?", "answer": "Water."})]
        }
        _ if task.contains("two turns") => vec![turn(vec![call(json!("A"))]), turn(vec![call(json!("B"))])],
        _ if task.contains("two or three calls") => vec![turn(vec![call(json!("A")), call(json!("B"))])],
        _ => vec![turn(vec![call(json!("A"))])],
    };
    format!("Here it is:\n```json\n{}\n```", json!({ "turns": turns }))
}

#[test]
fn a_teachers_bad_examples_are_counted_and_a_broken_run_goes_on() {
    let server = ScriptedServer::start(|number, request| match number {
        7 => (500, String::new()),
        _ => {
            (200, json!({"message": {"content": teacher_answer(number, request)}, "done": true}).to_string())
        }
    });
    let (sandbox, line) =
        (with_tools(), format!("synth --ollama big --url {} --retries 0 --test 0", server.url()));
    assert_says(
        &sandbox.fails(&format!("{line} --count 18 --concurrency 1")),
        &["status 500", "goes on from them"],
    );
    let report = sandbox.json(&format!("{line} --count 18"));
    assert_eq!(server.posts().len(), 18 + 1);
    assert_eq!(
        report["rejected"],
        json!({"bad_arguments": 1, "not_as_asked": 5, "repeat": 2, "unreadable": 1})
    );

    let [train, _] = rows(&sandbox);
    assert_eq!(
        (train.len(), HashSet::<&Value>::from_iter(train.iter().map(|row| &row["category"])).len()),
        (9, 6)
    );
    assert!(
        train
            .iter()
            .all(|row| row["origin"]["made_by"] == "model-written" && row["origin"]["teacher"] == "big")
    );
    assert_all_rows_are_kept(&sandbox);
    assert_says(&sandbox.fails(&format!("{line} --seed 1")), &["another folder"]);
}

#[test]
#[ignore = "needs peers"]
fn the_guides_templates_fit_real_nushell() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!(
        "tools import --nushell={} --flags all,reverse,recursive --out tools.json",
        nushell().display()
    ));
    let templates = repository().join("datasets/nushell/templates.toml");
    let report =
        sandbox.json(&format!("synth --count 100 --max-tools 3 --templates {}", templates.display()));
    assert!(report["test"]["rows"].as_u64() > Some(15), "{report}");
    assert_all_rows_are_kept(&sandbox);
}
