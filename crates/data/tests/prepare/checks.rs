//! Each reason to drop a row, and each repair.

use serde_json::{Value, json};
use tooltune_data::{Reason, Repair};

use crate::{Bench, after_request, calls, chat, label_text, look, say};

#[track_caller]
fn assert_dropped(bench: &Bench, row: Value, reason: Reason, names: &str) {
    let (found, detail) = bench.fault(row);
    assert!(found == reason && detail.contains(names), "{found}: {detail}");
}

#[test]
fn a_row_that_cannot_be_understood_says_why() {
    let bench = Bench::new();
    let call = |call| after_request(&[json!({"role": "assistant", "tool_calls": [call]})]);
    for (row, names) in [
        (json!({"prompt": "Hi."}), "[\"prompt\"]"),
        (json!(7), "`messages`"),
        (json!({"messages": {"role": "user"}}), "not a list"),
        (json!({"messages": [say("narrator", "Hi.")]}), "`narrator`"),
        (json!({"messages": [{"role": "user", "Content": "Hi."}]}), "no `content`"),
        (json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}), "text parts"),
        (after_request(&[calls(&["{\"at\": ".into()])]), "neither JSON nor Python"),
        (after_request(&[calls(&[json!([1])])]), "not an object"),
        (call(json!({"arguments": {}})), "no `name`"),
    ] {
        assert_dropped(&bench, row, Reason::Unreadable, names);
    }
}

#[test]
fn calls_must_fit_the_tools() {
    let bench = Bench::new();
    let mut row = after_request(&[calls(&[json!({"at": 1, "zoom": 2})])]);
    assert_dropped(&bench, row.clone(), Reason::UndeclaredArgument, "`zoom`");

    let mut open = look();
    open["function"]["parameters"]["additionalProperties"] = true.into();
    row["tools"] = json!([look(), open]);
    assert!(bench.example(row.clone()).text.contains("\"zoom\": 2"));

    row["tools"] = json!([{"name": "look_up"}]);
    assert_dropped(&bench, row.clone(), Reason::UndeclaredTool, "`look`");
    row["tools"] = json!([{"name": "look", "parameters": {"properties": {"at": true}}}]);
    assert_dropped(&bench, row, Reason::BadToolSchema, "properties.at");
}

#[test]
fn arguments_must_fit_the_schema() {
    let bench = Bench::new();
    let row = |at: Value| {
        let mut row = after_request(&[calls(&[json!({"at": at})])]);
        let side = json!({"$ref": "#/$defs/side"});
        row["tools"][0]["function"]["parameters"] = json!({"$defs": {"side": {"enum": ["left"]}}, "properties": {"at": {
            "type": "object", "required": ["x"], "properties": {"x": {"type": "integer", "minimum": 0}, "side": side, "on": {"format": "date"}}}}});
        row
    };
    for (at, names) in [
        (json!({"x": "1"}), "`at/x`"),
        (json!({"x": -1}), "`at/x`"),
        (json!({}), "'x'"),
        (json!({"x": 1, "side": "up"}), "left"),
    ] {
        assert_dropped(&bench, row(at), Reason::BadArguments, names);
    }
    assert!(bench.example(row(json!({"x": 1, "side": "left", "on": "Monday"}))).text.contains("Monday"));
}

#[test]
fn strict_fails_on_a_fault_but_not_on_a_repeat() {
    let mut bench = Bench::new();
    (bench.options.strict, bench.options.dedupe) = (true, true);
    assert_eq!(bench.rows(&[chat("Hi.", "Hello."), chat("Hi.", "Hello.")]).unwrap().dropped.len(), 1);
    for _fresh_and_stored in 0..2 {
        let message = bench.rows(&[chat("Hi.", "Hello."), chat("Hi.", "")]).unwrap_err().to_string();
        assert!(
            message.contains("1 nothing_to_learn") && message.contains("rows.jsonl, line 2"),
            "{message}"
        );
    }
}

#[test]
fn unhealthy_figures_get_advice() {
    let advice = |rows: &[Value]| Bench::new().rows(rows).unwrap().summary.advice.join("\n");
    let calling = after_request(&[calls(&[json!({})])]);
    let talking = after_request(&[say("assistant", "No.")]);
    assert_eq!(advice(&[calling.clone(), talking.clone(), json!({}), json!({})]), "");
    assert!(
        advice(&[calling.clone(), json!({}), json!({})])
            .contains("rows.jsonl lost over half its rows: 2 of 3")
    );
    assert!(advice(&[calling]).contains("call a tool for everything"));
    assert!(advice(&[talking]).contains("avoid its tools"));
}

#[test]
fn a_number_is_never_taught_with_other_digits() {
    let bench = Bench::new();
    let row = |number: &str| after_request(&[calls(&[format!("{{\"at\": [{number}]}}").into()])]);
    assert_dropped(&bench, row("123456789012345678901234"), Reason::InexactNumber, "quote it");
    for number in ["18446744073709551615", "100000000000000000000", "6.022e+23"] {
        assert!(bench.example(row(number)).text.contains(number));
    }
}

#[test]
fn a_result_needs_a_call() {
    let bench = Bench::new();
    let result = say("tool", "A cat.");
    let done = say("assistant", "Done.");
    let mut call = calls(&[json!({})]);
    call["tool_calls"][0]["id"] = "a".into();
    for (messages, names) in [
        (vec![result.clone(), done.clone()], "0 calls"),
        (vec![call.clone(), result.clone(), result], "result 2"),
        (vec![call.clone(), json!({"role": "tool", "tool_call_id": "b"}), done.clone()], "`b`"),
        (vec![call, json!({"role": "tool", "name": "listen"}), done], "`listen`"),
    ] {
        assert_dropped(&bench, after_request(&messages), Reason::ResultWithoutCall, names);
    }
}

#[test]
fn no_text_may_spell_a_control_token() {
    let bench = Bench::new();
    // `<pad>` is special in the tokenizer, and no part of the format.
    for token in ["<end_of_turn>", "<start_of_turn>", "<bos>", "<pad>"] {
        let text = format!("a {token} b");
        let mut in_tool = after_request(&[say("assistant", "No.")]);
        in_tool["tools"][0]["function"]["description"] = text.as_str().into();
        for row in [
            chat(&text, "No."),
            chat("Hi.", &text),
            after_request(&[say("system", &text), say("assistant", "No.")]),
            after_request(&[calls(&[json!({"at": [{&text: 1}]})])]),
            after_request(&[calls(&[json!({})]), say("tool", &text), say("assistant", "No.")]),
            in_tool,
        ] {
            assert_dropped(&bench, row, Reason::ControlToken, token);
        }
    }
    assert_dropped(&bench, chat("Hi.", "<tool_call>{}</tool_call>"), Reason::Unreadable, "no `name`");
    assert!(bench.example(chat("<b>end_of_turn</b> <end_of_", "turn>")).text.contains("<b>"));
}

#[test]
fn a_reply_of_weight_zero_is_context_only() {
    let bench = Bench::new();
    let wrong = json!({"role": "assistant", "content": "Wrong.", "weight": 0});
    let example =
        bench.example(after_request(&[wrong.clone(), say("user", "No."), say("assistant", "Right.")]));
    assert!(example.text.contains("Wrong."));
    assert_eq!(label_text(&example), ["Right.<end_of_turn>"]);
    for row in [after_request(&[wrong]), chat("Hi.", " \n"), json!({"messages": []})] {
        assert_dropped(&bench, row, Reason::NothingToLearn, "nothing");
    }
}

#[test]
fn repairs_give_the_clean_row_and_are_counted_where_the_row_is_kept() {
    let text = say("assistant", "Looking.");
    let call = calls(&[json!({"at": true})]);
    let mut both = call.clone();
    both["content"] = "Looking.".into();
    let mut in_python = both.clone();
    in_python["tool_calls"][0]["function"]["arguments"] = "{'at': True}".into();
    let rows = [
        after_request(&[both.clone()]),
        after_request(&[text, call]),
        after_request(&[say("assistant", ""), both.clone()]),
        after_request(&[both, say("tool", "A cat."), say("user", "Well?")]),
        after_request(&[in_python]),
        after_request(&[calls(&["{'zoom': 1}".into()])]),
    ];
    let prepared = Bench::new().rows(&rows).unwrap();
    assert_eq!(prepared.examples.len(), 5);
    assert!(prepared.examples.iter().all(|example| example.ids == prepared.examples[0].ids));
    let repairs =
        [Repair::MergedReplies, Repair::EmptyReply, Repair::UnansweredEnding, Repair::PythonLiteral];
    assert_eq!(prepared.summary.repaired, repairs.map(|repair| (repair, 1)).into());
}

#[test]
fn the_built_in_sets_are_clean() {
    let mut bench = Bench::new();
    bench.options.dedupe = true;
    for source in ["builtin:smoke", "builtin:quickstart", "builtin:agent"] {
        let prepared = bench.source(source).unwrap();
        assert_eq!((prepared.dropped, prepared.summary.repaired), Default::default());
    }
    assert!(bench.source("builtin:other").unwrap_err().to_string().contains("builtin:smoke"));
}

#[test]
fn calls_that_an_invalid_schema_leaves_unchecked_are_kept_and_named() {
    let row = |minimum: Value| {
        let mut row = after_request(&[calls(&[json!({"at": 1})])]);
        row["tools"][0]["function"]["parameters"]["properties"]["at"]["minimum"] = minimum;
        row
    };
    let advice = |rows: &[Value]| {
        let summary = Bench::new().rows(rows).unwrap().summary;
        assert_eq!(summary.rows_kept, rows.len());
        summary.advice.into_iter().find(|advice| advice.contains("JSON Schema"))
    };
    assert_eq!(advice(&[row(json!(0))]), None);
    let advice = advice(&[row(json!(0)), row(json!("5")), row(json!("6"))]).unwrap();
    for words in ["2 of the rows", "`look` (`properties/at/minimum`", "in row 1 of"] {
        assert!(advice.contains(words), "{advice}");
    }
}

#[test]
fn a_misspelled_key_drops_its_row_rather_than_lose_a_call() {
    let bench = Bench::new();
    let made = json!([{"name": "look", "arguments": {}}]);
    let hello = chat("Hi.", "Hello.")["messages"].clone();
    for (row, meant) in [
        (after_request(&[json!({"role": "assistant", "content": "Wait.", "toolCalls": made})]), "tool_calls"),
        (
            after_request(&[json!({"role": "assistant", "content": "Wait.", "tool_call": made[0]})]),
            "tool_calls",
        ),
        (json!({"Tools": [look()], "messages": hello}), "tools"),
        (json!({"tools": [{"name": "look", "params": {"type": "object"}}], "messages": hello}), "parameters"),
        (json!({"tools": [look()], "request": "Look.", "tool_calls": made, "answer": "Wait."}), "calls"),
        (json!({"tools": [look()], "request": "Look.", "tool": "look", "args": {"at": 1}}), "arguments"),
    ] {
        let (_, detail) = bench.fault(row);
        assert!(detail.contains(&format!("if it means `{meant}`")), "{detail}");
    }
    bench.example(after_request(&[
        json!({"role": "assistant", "content": "No.", "toolCalls": [], "id": "1"}),
    ]));
}
