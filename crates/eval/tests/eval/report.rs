//! The content of `report.html`.

use serde_json::json;
use tooltune_eval::Report;

use crate::{call, evaluate, suite};

const MARKUP: &str = "</pre><script src=\"//x\">'{{ 6 * 7 }}";

#[test]
fn a_miss_is_shown_whole_and_text_stays_text() {
    let tool = json!({"name": MARKUP, "description": MARKUP, "parameters": {"properties": {"path": {}}}});
    let row = json!({"id": MARKUP, "category": MARKUP, "system": MARKUP, "request": format!("request {MARKUP}"),
        "tools": [tool], "tool": MARKUP, "arguments": {"path": "expected-path"}});
    let questions = suite("row.json", row.to_string()).unwrap();
    let evaluation =
        evaluate(&questions, |_| format!("base {MARKUP}"), |_| call(MARKUP, json!({"path": "actual-path"})));
    let facts = vec![(MARKUP.into(), MARKUP.into())];
    let page =
        Report { title: MARKUP.into(), facts, evaluations: vec![evaluation], ..Report::default() }.to_html();
    for shown in
        ["request &lt;", "base &lt;", "expected-path", "actual-path", "wrong argument", "{{ 6 * 7 }}"]
    {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
    assert!(
        !page.contains("<script")
            && !page.contains("\"//x")
            && !page.contains("http:")
            && !page.contains("https:"),
        "{page}"
    );
}

#[test]
fn a_nul_in_an_answer_is_shown() {
    let tool = json!({"name": "read", "parameters": {"properties": {"path": {}}}});
    let row = json!({"request": "Read a.", "tools": [tool], "tool": "read", "arguments": {"path": "a"}});
    let questions = suite("row.json", row.to_string()).unwrap();
    let evaluations = vec![evaluate(&questions, |_| "base".into(), |_| "before\0after".into())];
    let page = Report { evaluations, ..Report::default() }.to_html();
    assert!(page.contains("before␀after") && !page.contains('\0'), "{page}");
}

#[test]
fn curves_are_drawn_for_any_number_of_steps() {
    for count in [0, 1, 2, 5000] {
        let step = |step| json!({"step": step, "loss": 1.0 / f64::from(step), "lr": 0, "tokens": 9, "seconds": step % 2});
        let curves = (1..=count).map(|number| serde_json::from_value(step(number)).unwrap()).collect();
        let page = Report { curves, ..Report::default() }.to_html();
        assert_eq!(page.matches("<polyline").count(), if count == 0 { 0 } else { 3 });
        assert!(page.len() < 30_000 && !page.contains("NaN") && !page.contains("inf,"), "{page}");
    }
}
