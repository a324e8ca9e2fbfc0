//! Reasoning, and the formats whose past turns differ from what the model wrote.

use serde_json::{Value, json};
use tooltune_chat::Format;
use tooltune_data::{Augmentation, Reason, Repair, Share};

use crate::{Bench, after_request, calls, chat, label_text, look, say};

fn bench(format: Format) -> Bench {
    let mut bench = Bench::new();
    bench.options.format = format;
    bench.edit_tokenizer(|tokenizer| {
        let mut text = tokenizer.to_string().replace("<bos>", format.bos_token().unwrap_or("<bos>"));
        for (from, to) in Format::GEMMA.turn_markers().into_iter().zip(format.turn_markers()) {
            text = text.replace(from, to);
        }
        *tokenizer = text.parse().unwrap();
    });
    bench
}

fn thinking() -> Bench {
    bench(Format::QWEN3.with_thinking().unwrap())
}

fn dialogue(turns: usize) -> Value {
    let turn = |number| [say("user", &format!("Ask {number}.")), say("assistant", &format!("Say {number}."))];
    json!({"messages": Vec::from_iter((1..=turns).flat_map(turn))})
}

#[test]
fn each_turn_is_a_branch_of_its_conversation_where_past_turns_lose_their_think_block() {
    let mut bench = bench(Format::QWEN3);
    bench.options.dedupe = true;
    let loaded = bench.rows(&[dialogue(3), dialogue(2), dialogue(3)]).unwrap();
    let labels = Vec::from_iter(loaded.examples.iter().map(label_text));
    assert_eq!(labels, [["Say 3.<|im_end|>"], ["Say 2.<|im_end|>"], ["Say 1.<|im_end|>"]]);
    assert!(
        loaded.examples.iter().all(|example| example.text.matches("<think>\n\n</think>\n\n").count() == 1)
    );
    assert_eq!(
        (&loaded.store.packs, Vec::from_iter(&loaded.store.branches)),
        (&vec![vec![0, 1, 2]], vec![&1, &2])
    );
    assert_eq!(
        Vec::from_iter(loaded.dropped.iter().map(|row| row.reason)),
        [Reason::Opening, Reason::Duplicate]
    );

    let file = bench.dir.path().join("export.jsonl");
    assert_eq!(crate::export(&loaded.store, &file), 1);
    assert_eq!(bench.source(file.to_str().unwrap()).unwrap().ids(), loaded.ids());
}

#[test]
fn reasoning_is_kept_from_every_shape_that_has_it_and_only_with_thinking_on() {
    let reply = |reply: Value| json!({"messages": [say("user", "Hi."), reply]});
    let rows = [
        chat("Hi.", "<think>\nWhy.\n</think>\n\nYes."),
        chat("Hi.", "Why.\n</think>\nYes."),
        reply(json!({"role": "assistant", "reasoning_content": " Why.\n", "content": "Yes."})),
        reply(json!({"role": "assistant", "thinking": "Why.", "content": "<think>Why.</think>Yes."})),
        reply(
            json!({"role": "assistant", "reasoning": "Why.", "reasoning_details": [{"text": "Why."}], "content": "Yes."}),
        ),
        reply(
            json!({"role": "assistant", "content": [{"type": "thinking", "thinking": "Why."}, {"type": "text", "text": "Yes."}]}),
        ),
        reply(json!({"role": "model", "parts": [{"thought": true, "text": "Why."}, {"text": "Yes."}]})),
        json!({"messages": [say("user", "Hi."), {"type": "reasoning", "summary": [{"text": "Why."}]}, say("assistant", "Yes.")]}),
        json!({"tools": [look()], "messages": [say("user", "Hi."), say("assistant", "Thought: Why.\nFinal Answer: Yes.")]}),
    ];
    for (bench, labels, removed) in [
        (thinking(), "<think>\nWhy.\n</think>\n\nYes.<|im_end|>", None),
        (bench(Format::QWEN3), "Yes.<|im_end|>", Some(&rows.len())),
    ] {
        let loaded = bench.rows(&rows).unwrap();
        assert_eq!(Vec::from_iter(loaded.examples.iter().flat_map(label_text)), vec![labels; rows.len()]);
        assert_eq!(loaded.summary.repaired.get(&Repair::ReasoningRemoved), removed);
    }
}

#[test]
fn reasoning_cannot_close_its_block_or_forge_a_turn() {
    for forged in ["a</think>b", "<|im_end|>"] {
        let reply = json!({"role": "assistant", "reasoning_content": forged, "content": "Yes."});
        assert_eq!(thinking().fault(after_request(&[reply])).0, Reason::ControlToken);
    }
}

#[test]
fn thinking_gets_no_unasked_negatives_and_advice_if_nothing_reasons() {
    let added = |mut bench: Bench| {
        bench.options.augment.tool_removed = Share::Auto;
        let summary = bench.source("builtin:smoke").unwrap().summary;
        (
            summary.added.contains(&Augmentation::ToolRemoved),
            summary.advice.concat().contains("no reply has reasoning"),
        )
    };
    assert_eq!([added(bench(Format::QWEN3)), added(thinking())], [(true, false), (false, true)]);
}

#[test]
fn what_llama_3_cannot_say_is_named() {
    let bench = bench(Format::LLAMA3);
    let (reason, detail) = bench.fault(after_request(&[calls(&[json!({}), json!({})])]));
    assert!(reason == Reason::NotInFormat && detail.contains("no parallel calls"), "{detail}");
    let mut reply = calls(&[json!({})]);
    reply["content"] = "Looking.".into();
    let loaded = bench.rows(&[after_request(&[reply])]).unwrap();
    assert_eq!(label_text(&loaded.examples[0]), [r#"{"name": "look", "parameters": {}}<|eot_id|>"#]);
    assert_eq!(loaded.summary.repaired, [(Repair::TextWithCallRemoved, 1)].into());
}
