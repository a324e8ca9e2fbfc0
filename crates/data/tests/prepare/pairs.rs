//! The rejected sides of preference rows.

use serde_json::{Value, json};
use tooltune_chat::Message;
use tooltune_data::{Augment, Example, Repair};

use crate::{Bench, calls, input, look, say};

fn pair(rejected: Value) -> Value {
    json!({"tools": [look()], "prompt": [say("user", "Look.")], "chosen": [calls(&[json!({"name": "a"})])], "rejected": rejected})
}

fn rejected_reply(example: &Example) -> Option<Message> {
    example.rejected_conversation()?.messages.pop()
}

#[test]
fn every_shape_of_preference_row_keeps_its_rejected_side() {
    let loaded = Bench::new().source(&input("preference-rows.jsonl")).unwrap();
    assert_eq!(loaded.summary.pairs, 3);
    let openai = json!({"input": {"messages": [say("user", "Hi")]}, "preferred_output": [say("assistant", "Hello.")],
        "non_preferred_output": [say("assistant", "No idea.")]});
    let implicit = json!({"chosen": [say("user", "Hi"), say("assistant", "Hello.")],
        "rejected": [say("user", "Hi"), say("assistant", "No idea.")]});
    let text = json!({"prompt": "Hi", "chosen": "Hello.", "rejected": "No idea."});
    for example in
        loaded.examples.into_iter().chain([openai, implicit, text].map(|row| Bench::new().example(row)))
    {
        assert_eq!(rejected_reply(&example), Some(Message::assistant("No idea.", Vec::new())));
    }
}

#[test]
fn a_rejected_call_may_be_wrong_in_any_way() {
    for rejected in [
        json!([calls(&[json!({"undeclared": 1})])]),
        json!([{"role": "assistant", "tool_calls": [{"name": "unknown", "arguments": {}}]}]),
        json!("<tool_call>{\"name\": \"look\", \"argu"),
    ] {
        assert!(rejected_reply(&Bench::new().example(pair(rejected.clone()))).is_some(), "{rejected}");
    }
}

#[test]
fn a_rejected_side_that_makes_no_pair_is_counted_and_the_chosen_is_kept() {
    let other_prompt = json!({"chosen": [say("user", "Hi"), say("assistant", "Hello.")],
        "rejected": [say("user", "Bye"), say("assistant", "No idea.")]});
    let same = json!({"prompt": "Hi", "chosen": "Hello.", "rejected": "Hello."});
    let marker = json!({"prompt": "Hi", "chosen": "Hello.", "rejected": "<start_of_turn>user"});
    let summary = Bench::new().rows(&[other_prompt, same, marker]).unwrap().summary;
    assert_eq!((summary.rows_kept, summary.pairs, summary.repaired[&Repair::UnusableRejected]), (3, 0, 3));
}

#[test]
fn pairs_outlast_deduplication_and_augmentation() {
    let mut bench = Bench::new();
    bench.options.dedupe = true;
    bench.options.augment = Augment { distractors: 1.0, max_tools: 5, rename: 1.0, ..Augment::default() };
    let loaded = bench.rows(&["No.", "Never.", "No."].map(|rejected| pair(json!(rejected)))).unwrap();
    assert_eq!(loaded.summary.pairs, 2);
    for example in loaded.examples {
        let tools = example.rejected_conversation().unwrap().tools;
        assert!(
            tools.len() > 1 && tools == example.conversation().tools && example.text.contains("\"look\"")
        );
    }
}
