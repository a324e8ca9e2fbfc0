//! Faults that users of other trainers met in their data.

use serde_json::json;
use tooltune_data::{DataError, Reason};

use crate::{Bench, after_request, calls, chat, label_text, say};

const BOS: u32 = 2;
const END_OF_TURN: u32 = 106;

#[test]
fn there_is_exactly_one_bos_in_training_and_evaluation() {
    let mut bench = Bench::new();
    bench.options.holdout = 0.25;
    let prepared = bench.source("builtin:smoke").unwrap();
    assert_eq!(prepared.summary.rows_held_out, 8);
    for example in &prepared.examples {
        assert_eq!(example.ids.iter().rposition(|&id| id == BOS), Some(0));
        assert!(!example.loss_mask[0]);
        // The server adds its own BOS, so the prompt must not spell one.
        assert!(!example.text.contains("<bos>"));
    }
}

#[test]
fn a_row_whose_labels_lie_past_the_limit_is_dropped_and_counted() {
    let mut bench = Bench::new();
    bench.options.max_len = 64;
    let prepared = bench.rows(&[chat(&"long ".repeat(20), "Yes."), chat("Short?", "Yes.")]).unwrap();
    assert_eq!(prepared.summary.dropped, [(Reason::TooLong, 1)].into());
    assert_eq!((prepared.examples[0].row, prepared.summary.labelled_tokens), (1, "Yes.".len() + 1));
}

#[test]
fn no_labels_at_all_is_an_error() {
    let mut bench = Bench::new();
    bench.options.max_len = 8;
    let error = bench.rows(&[chat("Hi.", "Hello."), json!({"messages": [say("user", "Hi.")]})]).unwrap_err();
    assert!(matches!(error, DataError::NoLabels { .. }));
    let message = error.to_string();
    for part in ["1 too_long", "rows.jsonl, line 1", "data.max_example_len", "1 nothing_to_learn"] {
        assert!(message.contains(part), "{message}");
    }
    assert!(!bench.options.root.exists());
}

#[test]
fn the_last_label_of_each_model_turn_is_its_stop_token() {
    let row = after_request(&[calls(&[json!({})]), say("tool", "A cat."), say("assistant", "A cat.\n")]);
    let example = Bench::new().example(row);
    let ends_a_run = |&at: &usize| example.loss_mask[at] && example.loss_mask.get(at + 1) != Some(&true);
    let last_labels: Vec<_> = (0..example.ids.len()).filter(ends_a_run).map(|at| example.ids[at]).collect();
    assert_eq!(last_labels, [END_OF_TURN; 2]);
}

#[test]
fn unlike_schemas_and_real_nulls_survive_the_store() {
    let row = |property: &str, schema, value| {
        let parameters = json!({"type": "object", "properties": {property: schema}});
        json!({"tools": [{"name": "look", "parameters": parameters}],
            "messages": [say("user", "Look."), calls(&[json!({property: value})])]})
    };
    let rows = [
        row("city", json!({"type": "string"}), json!("Oslo")),
        row("limit", json!({"enum": [1, null]}), json!(null)),
    ];
    let bench = Bench::new();
    let loaded = bench.rows(&rows).unwrap();
    let stored = bench.rows(&rows).unwrap();
    assert!(stored.store.reused);
    assert_eq!(stored.examples, loaded.examples);

    let [city, limit] = [0, 1].map(|index| &stored.examples[index].text);
    assert!(city.contains(r#""properties":{"city":{"type":"string"}}}"#) && !city.contains("null"), "{city}");
    assert!(limit.contains(r#""properties":{"limit":{"enum":[1,null]}}}"#), "{limit}");
    assert!(limit.contains(r#""arguments": {"limit": null}}"#), "{limit}");
}

#[test]
fn arguments_as_a_string_and_as_an_object_give_the_same_tokens() {
    let arguments = json!({"name": "a \"b\"", "at": {"z": [1, 2.5], "y": "{\"still\": \"text\"}"}});
    let bench = Bench::new();
    let as_string = bench.example(after_request(&[calls(&[arguments.to_string().into()])]));
    let as_object = bench.example(after_request(&[calls(&[arguments])]));
    assert_eq!(as_string.ids, as_object.ids);
    assert!(
        as_string
            .text
            .contains(r#"{"at": {"y": "{\"still\": \"text\"}", "z": [1, 2.5]}, "name": "a \"b\""}"#)
    );
}

#[test]
fn cjk_and_emoji_stay_literal() {
    let mut row = after_request(&[calls(&[r#"{"at": "\u6771\u4eac \ud83d\uddfc"}"#.into()])]);
    row["tools"][0]["function"]["description"] = "見る 👀".into();
    let example = Bench::new().example(row);
    assert!(example.text.contains("見る 👀") && label_text(&example)[0].contains("東京 🗼"));
    assert!(!example.text.contains("\\u"));
}

#[test]
fn parallel_calls_consecutive_results_and_null_content_all_render() {
    let example = Bench::new().example(after_request(&[
        calls(&[json!({"at": 1}), json!({"at": 2}), json!({"at": 3})]),
        say("tool", "one"),
        json!({"role": "tool", "content": null}),
        json!({"role": "tool", "content": {"n": 3}}),
        say("user", "And?"),
        say("assistant", "Done."),
    ]));
    assert_eq!(label_text(&example)[0].matches("<tool_call>").count(), 3);
    let results =
        ["one", "", r#"{"n":3}"#].map(|result| format!("<tool_response>\n{result}\n</tool_response>"));
    let turn = format!("<start_of_turn>user\n{}\n\nAnd?<end_of_turn>", results.join("\n"));
    assert!(example.text.contains(&turn), "{}", example.text);
}
