//! `tune synth`, from templates.

use std::collections::HashSet;

use serde_json::{Value, json};
use tooltune_testkit::{nushell, repository};

use crate::sandbox::{Sandbox, assert_says, json_lines};

pub const TEMPLATES: &str = r#"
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

pub fn with_tools() -> Sandbox {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer"}});
    let tools = json!([{"name": "weather", "parameters": {"type": "object", "properties": properties, "required": ["city"]}}, {"name": "clock"}]);
    let sandbox = Sandbox::new();
    sandbox.write("tools.json", tools.to_string());
    sandbox
}

pub fn rows(sandbox: &Sandbox) -> [Vec<Value>; 2] {
    ["train", "test"].map(|split| json_lines(&sandbox.text(&format!("datasets/synth/{split}.jsonl"))))
}

pub fn assert_all_rows_are_kept(sandbox: &Sandbox) {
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
        row["messages"].as_array()?.last()?["tool_calls"][0]["function"]["arguments"]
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

const CONVERSATIONS: &str = r#"
values = { city = ["Oslo", "Lima", "Pune", "Graz"], sky = ["sun", "rain"] }
vague.city = ["a city"]

[[example]]
say = ["Weather where I am?", "How is it outside"]
tool = "clock"
result = "12:00 in {city}"
then = [{ tool = "weather", arguments = { city = "{city}" }, result = "{sky}" }]
answer = "There is {sky}."

[[example.next]]
say = "And in {city.2}?"
tool = "weather"
arguments = { city = "{city.2}" }
result = "error: busy"

[[example.next]]
tool = "weather"
arguments = { city = "{city.2}" }
result = "{sky.2}"
answer = ["It has {sky.2}."]

[[example]]
say = ["Will {city} be dry?", "Forecast for the city {city}, please"]
tool = "weather"
arguments = { city = "{city}" }
ask = 1
"#;

/// A letter for each message: the user's, a turn's number of calls, text, or a result.
fn outline(row: &Value) -> String {
    let letter = |message: &Value| match (message["role"].as_str().unwrap(), message["tool_calls"].as_array())
    {
        (_, Some(calls)) => calls.len().to_string(),
        (role, None) => role[..1].to_owned(),
    };
    row["messages"].as_array().unwrap().iter().map(letter).collect()
}

#[test]
fn a_call_waits_for_the_result_that_it_uses_and_a_missing_value_is_asked_for() {
    let sandbox = with_tools();
    sandbox.write("t.toml", CONVERSATIONS);
    sandbox.ok("synth --templates t.toml --count 40");
    assert_all_rows_are_kept(&sandbox);
    let [train, test] = rows(&sandbox);
    assert_eq!(
        HashSet::from_iter(train.iter().map(outline)),
        HashSet::from(["u1t1tau1t1ta", "uau1"].map(String::from))
    );
    for row in train.iter().chain(&test).filter(|row| row["category"] == "missing value") {
        let [request, question] = [0, 1].map(|at| row["messages"][at]["content"].as_str().unwrap());
        assert!(["Will a city be dry?", "Forecast for a city, please"].contains(&request), "{request}");
        assert_says(question, &["city"]);
    }
    let task = test.iter().find(|row| row["task"] == true).unwrap();
    assert_eq!(task["contains"], json!([task["messages"][10]["content"]]));

    for (from, to, words) in [
        ("12:00 in {city}", "12:00", "use {city}, so each phrasing must say it"),
        (
            "{ city = \"{city}\" }, result",
            "{ city = \"Rome\" }, result",
            "have \"Rome\", which neither the user nor",
        ),
        ("say = \"And in {city.2}?\"", "", "has something to `say` if the turn before it has an `answer`"),
        ("result = \"error: busy\"", "", "give a `result` for each call"),
        ("vague.city", "vague.town", "[vague] has `town`"),
        ("ask = 1", "ask = 2", "example 2: `ask` is a share"),
        ("ask = 1", "weight = -1.0", "example 2: it needs something to `say`, and a `weight`"),
        ("\"rain\"]", "2026-01-31]", "2026-01-31 in quotes"),
    ] {
        sandbox.write("t.toml", CONVERSATIONS.replace(from, to));
        assert_says(&sandbox.fails("synth --templates t.toml"), &[words]);
    }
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
