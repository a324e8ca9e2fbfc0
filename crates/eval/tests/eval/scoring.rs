//! The classes of misses, and what they add up to.

use serde_json::{Value, json};
use tooltune_chat::{Conversation, Message};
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
        (format!("Let me look.\n{}", call("read", json!({"lines": 9, "path": "./A.txt"}))), None),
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
    let questions = read_suite("reliability", None, &[]).unwrap();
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
        0..8 => json!({"request": "Chat.", "category": "talk"}),
        _ => json!({"request": "Read.", "category": "work", "tool": "read", "arguments": {"path": "a"}}),
    };
    let questions = suite("rows.json", Value::from_iter((0..30).map(row)).to_string()).unwrap();
    let (never, always) =
        (|_: &Conversation| "No.".to_owned(), |_: &Conversation| call("read", json!({"path": "a"})));
    let results = evaluate(&questions, never, always).results;
    let change = results.comparison.unwrap();
    assert_eq!((change.gained, change.lost, change.verdict()), (22, 8, "better"));
    assert_eq!(results.regression().unwrap().name, "talk");

    let right = |prompt: &Conversation| {
        if prompt.messages == [Message::User("Chat.".into())] { never(prompt) } else { always(prompt) }
    };
    assert!(evaluate(&questions, never, right).results.regression().is_none());
    assert_eq!(evaluate(&questions, right, never).results.regression().unwrap().name, "all");
}
