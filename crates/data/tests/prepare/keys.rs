//! Every key of a row is read, is harmless, or drops the row by name.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tooltune_data::{DataError, Reason};

use crate::shapes::{single_calls, whole_conversations};
use crate::{Bench, after_request, calls, chat, gists, say};

/// Keys whose contents are not checked for stray keys: schemas, arguments, results, rejected replies and sampling
/// options.
const OWN: [&str; 8] = ["tools", "functions", "arguments", "args", "input", "parameters", "rejected", "text"];

/// The JSON pointer of each object that the readers take apart.
fn places(value: &Value, path: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| places(item, format!("{path}/{at}"), all))
        }
        Value::Object(object) => {
            let is_own = |key: &str, inner: &Value| {
                OWN.contains(&key) && !(key == "input" && inner.is_array())
                    || path.ends_with("functionResponse")
            };
            for (key, inner) in object.iter().filter(|(key, inner)| !is_own(key, inner)) {
                places(inner, format!("{path}/{key}"), all);
            }
            all.push(path);
        }
        _ => {}
    }
}

/// Each row of each shape with `stray` at each of its places, and the row as it was.
fn with_stray(mut stray: impl FnMut() -> (String, Value)) -> Vec<(Value, String, Value)> {
    let mut rows = Vec::new();
    for clean in [whole_conversations(), single_calls()].concat() {
        let mut all = Vec::new();
        places(&clean, String::new(), &mut all);
        for place in all {
            let (key, value) = stray();
            let mut row = clean.clone();
            row.pointer_mut(&place).unwrap()[&key] = value;
            rows.push((row, key, clean.clone()));
        }
    }
    rows
}

fn texts(bench: &Bench, rows: impl Iterator<Item = Value>) -> Vec<String> {
    let loaded = bench.rows(&Vec::from_iter(rows)).unwrap();
    assert_eq!(loaded.dropped, []);
    loaded.examples.into_iter().map(|example| format!("{}{:?}", example.text, example.label_spans)).collect()
}

#[test]
fn a_stray_list_or_object_at_any_place_of_any_shape_is_named_unless_it_is_ignored() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let values = [json!([1]), json!({"a": "b"}), json!([{"name": "look"}]), json!("[{\"a\": 1}]")];
    for _ in 0..4 {
        let rows = with_stray(|| {
            (format!("zq{}", random.random_range(0..1000)), values.choose(&mut random).unwrap().clone())
        });
        assert!(rows.len() > 100, "{}", rows.len());
        let mut bench = Bench::new();
        let sound = [after_request(&[calls(&[json!({})])])];
        let loaded =
            bench.rows(&Vec::from_iter(rows.iter().map(|(row, ..)| row.clone()).chain(sound))).unwrap();
        let kept =
            Vec::from_iter(loaded.examples.iter().filter_map(|example| Some(&rows.get(example.row)?.0)));
        assert!(kept.is_empty(), "{}", kept[0]);
        for (dropped, (row, key, _)) in loaded.dropped.iter().zip(&rows) {
            assert!(dropped.reason == Reason::UnreadKey && dropped.detail.contains(key), "{row}: {dropped}");
        }

        bench.options.ignore_keys = rows.iter().map(|(_, key, _)| key.clone()).collect();
        let [strayed, clean] =
            [0, 1].map(|side| texts(&bench, rows.iter().map(|(row, _, clean)| [row, clean][side].clone())));
        assert_eq!(strayed, clean);
    }
}

#[test]
fn ids_time_stamps_usage_and_empty_values_change_nothing_at_any_place() {
    for (key, value) in [
        ("trace_id", json!("a1")),
        ("created_at", json!(1_700_000_000)),
        ("usage", json!({"prompt_tokens": 7})),
        ("zq", json!(null)),
        ("zq", json!([])),
        ("zq", json!({})),
    ] {
        let bench = Bench::new();
        let rows = with_stray(|| (key.into(), value.clone()));
        let [strayed, clean] =
            [0, 1].map(|side| texts(&bench, rows.iter().map(|(row, _, clean)| [row, clean][side].clone())));
        assert_eq!(strayed, clean, "{key}");
    }
}

#[test]
fn a_verdict_on_the_row_is_read_or_named() {
    let bench = Bench::new();
    let row = |key: &str, value: &Value| {
        let mut row = chat("Hi.", "Hello.");
        row[key] = value.clone();
        row
    };
    let entries = |object: Value| object.as_object().unwrap().clone();
    let bad = json!({"label": "bad", "is_correct": false, "thumbsDown": true, "reward": 0, "score": -1, "status": 500,
        "error": "timeout", "weight": 0, "done": false, "done_reason": "length", "user_feedback": "negative"});
    let unclear = json!({"rating": 3, "score": 1, "label": 2, "weight": 0.5, "verdict": "so-so", "previous_response_id": "r",
        "context": "The user lives in Oslo."});
    for (keys, reason) in [(bad, Reason::MarkedBad), (unclear, Reason::UnreadKey)] {
        for (key, value) in entries(keys) {
            let (found, detail) = bench.fault(row(&key, &value));
            assert!(found == reason && detail.contains(&key), "{key}: {found}, {detail}");
        }
    }
    assert_eq!(bench.fault(row("metadata", &json!({"success": false}))).0, Reason::MarkedBad);
    let harmless = json!({"label": "greeting", "kto_tag": true, "flagged": false, "status": "completed", "reward": 1.0,
        "source": "logs", "synthetic": false, "valid_from": "May", "prompt": "Hi.", "metadata": {"lang": "en"},
        "response_format": {"type": "text"}, "stop": ["\n"], "safe_prompt": false, "order_status": "cancelled"});
    for (key, value) in entries(harmless) {
        assert_eq!(
            gists(&bench.rows(&[row(&key, &value)]).unwrap()),
            ["[] user: Hi. | learn: Hello."],
            "{key}"
        );
    }
}

#[test]
fn an_unknown_flag_on_a_turn_of_the_models_is_named() {
    let bench = Bench::new();
    for (key, value) in
        [("use", json!(false)), ("mask", json!(1)), ("weight", json!(0.5)), ("keep_it", json!("false"))]
    {
        let (reason, detail) =
            bench.fault(after_request(&[json!({"role": "assistant", "content": "No.", key: value})]));
        assert!(reason == Reason::UnreadKey && detail.contains(key), "{detail}");
    }
    let flat = json!({"role": "assistant", "tool_calls": [{"name": "look", "order_id": 7}]});
    assert!(bench.fault(after_request(&[flat])).1.contains("`order_id` on a call"));
}

#[test]
fn a_source_that_would_keep_only_its_rows_without_calls_is_an_error() {
    let bench = Bench::new();
    let talk = after_request(&[say("assistant", "No.")]);
    let sound = after_request(&[calls(&[json!({})])]);
    let mut marked = sound.clone();
    marked["steps"] = json!([1]);
    let other = bench.write("other.jsonl", sound.to_string());
    for broken in [
        marked,
        after_request(&[calls(&[json!({"zoom": 1})])]),
        after_request(&[say("assistant", "So: look(at=1).")]),
    ] {
        let rows = bench.write("rows.jsonl", format!("{talk}\n{broken}"));
        let error = bench.mix(vec![other.as_str().into(), rows.as_str().into()]).unwrap_err();
        assert!(
            matches!(error, DataError::NoCallsLeft { .. }) && error.to_string().contains("line 2"),
            "{error}"
        );
        assert_eq!(bench.rows(&[talk.clone(), broken, sound.clone()]).unwrap().dropped.len(), 1);
    }
    let no_call = json!({"messages": [say("narrator", "Hi."), {"role": "assistant", "tool_calls": null}]});
    assert_eq!(bench.rows(&[talk, no_call]).unwrap().dropped.len(), 1);
}
