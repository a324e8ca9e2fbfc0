//! Small inputs that would take hours, or all of the stack or the memory.

use serde_json::{Value, json};
use tooltune_chat::Tool;
use tooltune_data::{Reason, inline_schema, schema_problem};

use crate::files::gzip;
use crate::{Bench, after_request, calls};

fn reference(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

fn row(at: Value, definitions: Value, value: Value) -> Value {
    let mut row = after_request(&[calls(&[json!({"at": value})])]);
    row["tools"][0]["function"]["parameters"] =
        json!({"type": "object", "properties": {"at": at}, "definitions": definitions});
    row
}

fn chain(links: usize, link: impl Fn(usize) -> Value) -> Value {
    let definitions = (0..links)
        .map(|at| (at.to_string(), link(at + 1)))
        .chain([(links.to_string(), json!({"type": "integer"}))]);
    row(reference(0), Value::from_iter(definitions), json!(1))
}

#[test]
fn references_are_followed_up_to_a_limit() {
    let bench = Bench::new();
    let filter = |depth| {
        let choices = ["and", "or", "eq", "not"]
            .map(|op| json!({"properties": {"op": {"const": op}, "arg": reference("n")}}));
        let value = (0..depth).fold(json!({"op": "eq"}), |inner, _| json!({"op": "not", "arg": inner}));
        row(reference("n"), json!({"n": {"oneOf": choices}}), value)
    };
    assert_eq!(bench.rows(&[filter(4), chain(100, reference)]).unwrap().dropped, []);
    let doubling = chain(60, |next| json!({"allOf": [reference(next), reference(next)]}));
    for (row, limit) in [
        (filter(30), "steps to check"),
        (doubling, "steps to check"),
        (chain(1000, reference), "200 levels deep"),
        (chain(20_000, reference), "4096 subschemas"),
        (row(reference("a"), json!({"a": reference("a")}), json!(1)), "200 levels deep"),
    ] {
        let schema = &row["tools"][0]["function"]["parameters"];
        assert_eq!(inline_schema(&inline_schema(schema)), inline_schema(schema));
        let (reason, detail) = bench.fault(row);
        assert!(reason == Reason::BadToolSchema && detail.contains(limit), "{detail}");
    }
}

#[test]
fn a_pattern_that_cannot_be_compiled_costs_only_its_own_check() {
    let bench = Bench::new();
    let at = json!({"properties": {"mail": {"pattern": "^(?!\\.).+$"}, "name": {"pattern": "^[\\p{L} ]{1,100}$"}}});
    let rows = Vec::from_iter(
        (1..=50).map(|len| row(at.clone(), json!({}), json!({"mail": ".", "name": "é".repeat(len)}))),
    );
    assert_eq!(bench.rows(&rows).unwrap().summary.rows_kept, 50);
    assert_eq!(schema_problem(&Tool::from_json(&rows[0]["tools"][0]).unwrap()), None);
    assert_eq!(bench.fault(row(at, json!({}), json!({"name": "7"}))).0, Reason::BadArguments);
}

#[test]
fn a_small_gzip_of_millions_of_rows_or_of_blanks_is_refused() {
    let bench = Bench::new();
    for (piece, limit) in [("{}\n".repeat(1 << 20), "100000 rows"), (" ".repeat(1 << 22) + "\n", "400 times")]
    {
        let message = bench.source(&bench.write("rows.gz", gzip(&piece).repeat(80))).unwrap_err().to_string();
        assert!(message.contains(limit) && message.contains("plain JSONL"), "{message}");
    }
}

#[test]
fn a_turn_has_a_limit_of_calls() {
    let bench = Bench::new();
    let row = |count| after_request(&[calls(&vec![json!({}); count])]);
    assert_eq!(bench.example(row(256)).text.matches("</tool_call>").count(), 1 + 256);
    assert!(bench.fault(row(257)).1.contains("over 256 calls"));
}
