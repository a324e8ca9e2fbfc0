//! The built-in suites, and users' own.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use tooltune_eval::{Question, read_suite};

use crate::suite;

fn gist(questions: &[Question]) -> Vec<(Option<&str>, String)> {
    questions.iter().map(|question| (question.request(), question.expected.to_string())).collect()
}

#[test]
fn reliability_asks_each_request_among_8_and_22_tools() {
    let questions = read_suite("reliability", None, &[]).unwrap().questions;
    let mut counts = BTreeMap::<_, usize>::new();
    for question in &questions {
        *counts.entry((&question.category[..1], question.prompt.tools.len())).or_default() += 1;
        assert_eq!(question.category.starts_with('C'), question.expected.to_string() == "text, with no call");
    }
    assert_eq!(
        counts,
        ["A", "B", "C", "D"]
            .iter()
            .flat_map(|&category| [((category, 8), 52), ((category, 22), 52)])
            .collect()
    );
    assert_eq!(BTreeSet::from_iter(questions.iter().map(Question::request)).len(), 208);
}

#[test]
fn a_users_requests_may_be_json_a_table_or_conversations() {
    let read = json!({"name": "read", "arguments": {"path": "a"}});
    let lines =
        format!("{}\n{}\n", json!({"request": "Read a.", "calls": [read]}), json!({"request": "Hi."}));
    let clean = suite("rows.jsonl", &lines).unwrap();
    assert_eq!(
        gist(&clean),
        [(Some("Read a."), "read(path=\"a\")".into()), (Some("Hi."), "text, with no call".into())]
    );

    let table = "My requests\r\nRequest;Tool;Arguments\r\nRead a.;read;\"{\"\"path\"\": \"\"a\"\"}\"\r\n\r\nHi.;;\r\n";
    let chat = json!({"tools": crate::tools(), "messages": [
        {"role": "user", "content": "Read a."}, {"role": "assistant", "tool_calls": [read]},
        {"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."},
    ]});
    for (name, content) in [
        ("windows.jsonl", format!("\u{feff}{}", lines.replace('\n', "\r\n\r\n"))),
        ("rows.csv", table.into()),
        ("columns.csv", "request,tool,path,notes\nRead a.,read,a,new\nHi.,,,\n".into()),
    ] {
        assert_eq!(gist(&suite(name, content).unwrap()), gist(&clean), "{name}");
    }
    // A conversation also shows which kind of text is expected.
    let expected =
        [(Some("Read a."), "read(path=\"a\")".into()), (Some("Hi."), "a plain answer, with no call".into())];
    assert_eq!(gist(&suite("chat.json", chat.to_string()).unwrap()), expected);
}

#[test]
fn a_question_that_no_answer_could_meet_is_refused_by_its_line() {
    let question = |id| json!({"id": id, "question": [[{"role": "user", "content": "Hi."}]], "function": []});
    for (row, cause) in [
        (json!({"request": "Go.", "tool": "write"}), "`write`, which is not among its tools"),
        (
            json!({"request": "Go.", "tool": "list", "arguments": {"depth": 1}}),
            "`depth`, which `list` does not declare",
        ),
        (
            json!({"request": "Go.", "tool": "read", "arguments": {"lines": "2"}}),
            "breaks the schema of `read`",
        ),
        (
            json!({"request": "Go.", "tool": "read", "arguments": {"lines": {"$oneOf": ["a", "b"]}}}),
            "breaks the schema",
        ),
        (
            json!({"messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [{"name": "read", "arguments": {}}]}]}),
            "no answer could be right",
        ),
        (json!({"request": "Go.", "call": []}), "no key `call`"),
        (json!({"request": "Go.", "tool": "list", "arguments": {"path": {"$like": "a"}}}), "is no pattern"),
        (
            json!({"request": "Go.", "tool": "list", "arguments": {"path": [{"$contains": "a"}]}}),
            "a whole argument",
        ),
        (json!({"request": "Go.", "tool": {"name": "list"}}), "`tool` is not a name"),
        (json!({"System": "Be brief.", "requests": [{"request": "Hi."}]}), "no key `System`"),
        (question("simple_python_0"), "has no answer to simple_python_0"),
        (question("simple_java_0"), "Java"),
    ] {
        let message = suite("rows.jsonl", format!("\n{row}\n")).unwrap_err().to_string();
        assert!(message.contains("rows.jsonl, line 2") && message.contains(cause), "{message}");
    }
    assert!(suite("rows.jsonl", "\n").unwrap_err().to_string().contains("no questions"));
    assert!(read_suite("reliabilty", None, &[]).unwrap_err().to_string().contains("reliability"));
}
