//! The classes of misses, and what they add up to.

use serde_json::{Value, json};
use tooltune_chat::Conversation;
use tooltune_eval::{Miss, judge, read_suite};

use crate::{call, evaluate, parse, suite};

fn miss(expected: &Value, text: &str) -> Option<Miss> {
    let question =
        suite("one.json", json!({"request": "Go.", "calls": expected}).to_string()).unwrap().remove(0);
    judge(&question, &parse(text, &question.prompt)).err().map(|verdict| verdict.miss)
}

#[test]
fn each_miss_has_its_class() {
    let expected = json!([{"name": "read", "arguments": {"path": "a.txt"}}]);
    let right = call("read", json!({"path": "a.txt"}));
    for (text, class) in [
        (right.clone(), None),
        (format!("Let me look.\n{}", call("read", json!({"lines": 9, "path": "./a.txt"}))), None),
        (call("read", json!({"path": "A.txt"})), Some(Miss::WrongArgument)),
        (call("read", json!({"path": "a.txt", "lines": "many"})), Some(Miss::WrongArgument)),
        (
            "```json\n{\"name\": \"read\", \"arguments\": {\"path\": \"a.txt\"}}\n```".into(),
            Some(Miss::Malformed),
        ),
        (right.replace("</tool_call>", ""), Some(Miss::Malformed)),
        (right.repeat(2), Some(Miss::NeedlessCall)),
        ("It says hello.".into(), Some(Miss::MissingCall)),
        (call("list", json!({"path": "a.txt"})), Some(Miss::WrongTool)),
        (call("read_file", json!({"path": "a.txt"})), Some(Miss::UnknownTool)),
        (call("read", json!({})), Some(Miss::MissingArgument)),
        (call("read", json!({"path": "a.txt", "mode": "r"})), Some(Miss::InventedArgument)),
        (call("read", json!({"path": "b.txt"})), Some(Miss::WrongArgument)),
    ] {
        assert_eq!(miss(&expected, &text), class, "{text}");
    }
}

#[test]
fn unparsable_output_is_not_taken_for_abstaining() {
    assert_eq!(miss(&json!([]), "No tool is needed."), None);
    for text in ["", "<tool_call>{oops}</tool_call>", "read(path=\"a\")", &"and so on ".repeat(99)] {
        assert_eq!(miss(&json!([]), text), Some(Miss::Malformed), "{text}");
    }
}

#[test]
fn parallel_calls_may_come_in_any_order_and_patterns_widen_a_value() {
    let expected = json!([
        {"name": "read", "arguments": {"path": {"$contains": "notes"}, "lines": {"$optional": {"$oneOf": [1, 2]}}}},
        {"name": "read", "arguments": {"path": "notes.md"}},
    ]);
    let answer = |arguments| call("read", json!({"path": "notes.md"})) + &call("read", arguments);
    assert_eq!(miss(&expected, &answer(json!({"path": "old/Notes.txt"}))), None);
    assert_eq!(miss(&expected, &answer(json!({"path": "notes", "lines": 2.0}))), None);
    assert_eq!(miss(&expected, &answer(json!({"path": "notes", "lines": 3}))), Some(Miss::WrongArgument));
}

#[test]
fn models_that_always_call_never_call_or_babble_score_badly() {
    let questions = read_suite("reliability", None, &[]).unwrap().questions;
    let always = |_: &Conversation| call("shell", json!({"command": "git status"}));
    let results = evaluate(&questions, always, |_| "I see.".into()).results;
    let (always, never) = (results.base.unwrap(), results.tuned.unwrap());
    assert!(always.all.accuracy < 0.05 && always.categories["C no tool"].correct == 0);
    assert_eq!((never.all.accuracy, never.misses[&Miss::MissingCall]), (0.25, 312));

    let babble = evaluate(&questions, |_| "la la ".repeat(200), |_| "<tool_call>\n{\"name".into()).results;
    for scores in [babble.base.unwrap(), babble.tuned.unwrap()] {
        assert_eq!((scores.all.correct, scores.all.malformed), (0, questions.len()));
    }
}

#[test]
fn a_category_that_got_worse_is_a_regression_though_the_whole_got_better() {
    let row = |number| match number {
        0..8 => json!({"request": format!("Chat {number}."), "category": "talk"}),
        _ => {
            json!({"request": format!("Read {number}."), "category": "work", "tool": "read", "arguments": {"path": "a"}})
        }
    };
    let questions = suite("rows.json", Value::from_iter((0..30).map(row)).to_string()).unwrap();
    let (never, always) =
        (|_: &Conversation| "No.".to_owned(), |_: &Conversation| call("read", json!({"path": "a"})));
    let results = evaluate(&questions, never, always).results;
    let change = results.comparison.unwrap();
    assert_eq!((change.gained, change.lost, change.verdict()), (22, 8, "better"));
    assert_eq!(results.regression().unwrap().name, "talk");

    let right = |prompt: &Conversation| {
        if prompt.requests().any(|request| request.starts_with("Chat")) {
            never(prompt)
        } else {
            always(prompt)
        }
    };
    assert!(evaluate(&questions, never, right).results.regression().is_none());
    assert_eq!(evaluate(&questions, right, never).results.regression().unwrap().name, "all");
}

#[test]
fn letter_case_counts_in_what_a_program_looks_up_and_not_in_prose() {
    for (name, schema, expected, counts) in [
        ("city", json!({"type": "string"}), json!("St. Louis"), false),
        ("title", json!({"description": "The song's title"}), json!("Hey Jude"), false),
        ("to", json!({}), json!("Ada@Example.com"), false),
        ("unit", json!({"enum": ["Celsius"]}), json!("Celsius"), true),
        ("fileNames", json!({"type": "array"}), json!(["Makefile"]), true),
        ("rest", json!({"description": "The folders to create"}), json!("Docs"), true),
        ("options", json!({}), json!({"branch": "Main"}), true),
        ("it", json!({}), json!("/srv/Data"), true),
        ("it", json!({}), json!("README.md"), true),
        ("it", json!({}), json!("ls -R"), true),
    ] {
        let tool = json!({"name": "f", "parameters": {"properties": {name: schema}}});
        let row = json!({"request": "Go.", "tools": [tool], "tool": "f", "arguments": {name: expected}});
        let question = suite("one.json", row.to_string()).unwrap().remove(0);
        let lower: Value = expected.to_string().to_lowercase().parse().unwrap();
        let is_right =
            |value| judge(&question, &parse(&call("f", json!({name: value})), &question.prompt)).is_ok();
        assert_eq!((is_right(&expected), is_right(&lower)), (true, !counts), "{name}: {expected}");
    }
}

#[test]
fn rows_of_one_phrasing_request_or_conversation_are_one_cluster() {
    let read = |path: &str| json!({"role": "assistant", "tool_calls": [{"name": "read", "arguments": {"path": path}}]});
    let say = |text: &str| json!({"role": "user", "content": text});
    let filled =
        |text, phrasing| json!({"messages": [say(text), read("a")], "origin": {"phrasing": phrasing}});
    let request =
        |text: String, path: &str| json!({"request": text, "tool": "read", "arguments": {"path": path}});
    let clusters = |rows: Value| {
        let questions = suite("rows.json", rows.to_string()).unwrap();
        evaluate(&questions, |_| "No.".into(), |_| "No.".into()).results.clusters.unwrap()
    };
    assert_eq!(
        clusters(json!([
            filled("Show it", "{verb} it"),
            filled("Open it", "{verb} it"),
            filled("Cat", "Cat")
        ])),
        2
    );
    assert_eq!(
        clusters(json!([request("Read a.md!".into(), "a.md"), {"request": "read A.md"}, {"request": "Hi"}])),
        2
    );
    assert_eq!(
        clusters(
            json!([{"messages": [say("A"), read("a"), {"role": "tool", "content": "x"}, say("B"), read("b")]}])
        ),
        1
    );

    // Five phrasings that all go from wrong to right are no proof, however many paths each is asked with.
    let paths = Vec::from_iter((0..8).map(|number| format!("file{number}")));
    let verbs = ["Read", "Show", "Open", "Print", "Cat"].into_iter();
    let rows = verbs.flat_map(|verb| paths.iter().map(move |path| request(format!("{verb} {path}"), path)));
    let right = |prompt: &Conversation| {
        call("read", json!({"path": prompt.requests().next().unwrap().split(' ').nth(1)}))
    };
    let results =
        evaluate(&suite("rows.json", Value::from_iter(rows).to_string()).unwrap(), |_| "No.".into(), right)
            .results;
    assert_eq!((results.comparison.unwrap().gained, results.comparison.unwrap().p_value), (40, 2.0 / 32.0));
    assert!((results.tuned.unwrap().all.interval[0] - 0.5655).abs() < 1e-4);
}
