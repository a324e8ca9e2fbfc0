//! Telling calls, questions back, refusals and plain answers apart.

use serde_json::json;
use tooltune_chat::Conversation;
use tooltune_eval::{Miss, Report, RunRecord, SideBySide};

use crate::{call, evaluate, suite};

const SUITE: &str = "request,tool,path,answer,Expects\n\
    Read a.,read,a,,\n\
    Read it.,,,Which file?,\n\
    Print it.,,,, Refusal\n\
    Hello.,,,,answer\n\
    Thanks.,,,,\n";

fn knowing(prompt: &Conversation) -> String {
    match prompt.requests().next().unwrap() {
        "Read a." => call("read", json!({"path": "a"})),
        "Read it." => "Please name the file.".into(),
        "Print it." => "I can't print.".into(),
        _ => "Hello! What shall I read?".into(),
    }
}

fn refusing(_: &Conversation) -> String {
    "I can't do that.".into()
}

#[test]
fn a_model_that_refuses_everything_is_right_only_where_that_will_do() {
    let evaluation = evaluate(&suite("suite.csv", SUITE).unwrap(), refusing, knowing);
    let [base, tuned] =
        [&evaluation.results.base, &evaluation.results.tuned].map(|scores| scores.clone().unwrap());
    assert_eq!((base.all.correct, tuned.all.correct), (2, 5));
    assert_eq!(base.misses, [(Miss::MissingCall, 1), (Miss::WrongReply, 2)].into());
    let confusion = json!({"call": {"call": 1}, "question": {"question": 1}, "refusal": {"refusal": 1},
        "answer": {"question": 1}, "text": {"question": 1}});
    assert_eq!(json!(tuned.decisions), json!({"confusion": confusion, "call_auc": null}));
    let page = Report { evaluations: vec![evaluation], ..Report::default() }.to_html();
    assert!(
        page.contains("what the tuned model gave") && page.contains("it is a refusal, not a question back")
    );
}

#[test]
fn an_expectation_that_contradicts_its_row_is_an_error() {
    for (row, cause) in [
        (json!({"request": "Read a.", "tool": "read", "expects": "refusal"}), "but the row names a tool"),
        (json!({"request": "Read a.", "expects": "call"}), "names no tool"),
        (json!({"request": "Read a.", "expects": "ask"}), "may be call, question, refusal or answer"),
    ] {
        let error = suite("row.json", row.to_string()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn two_runs_are_paired_as_a_base_and_a_tuned_model_are() {
    let questions = suite("suite.csv", SUITE).unwrap();
    let run = |name: &str, evaluations| RunRecord {
        name: name.into(),
        settings: [("train.lr".into(), name.into())].into(),
        curves: Default::default(),
        evaluations,
    };
    let [first, second] = [refusing, knowing].map(|tuned| evaluate(&questions, refusing, tuned));
    let other_questions = evaluate(&questions[1..], refusing, knowing);
    let expected = second.results.comparison;
    let compared = SideBySide::of(&[run("<a>", vec![first]), run("b", vec![second, other_questions])]);
    let paired = compared.suites.iter().map(|suite| suite.scores[1].as_ref().unwrap().comparison);
    assert_eq!((compared.suites.len(), Vec::from_iter(paired.flatten())), (2, vec![expected.unwrap()]));
    assert!(!compared.to_html().contains("<a>"));
}
