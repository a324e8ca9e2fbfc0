//! The training text, spelled out. That Ollama sends the same bytes is tested in the data crate.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tooltune_chat::{Call, Conversation, Format, Message, OllamaPrompt, Reply, Tool};

fn call(arguments: Value) -> Call {
    Call { name: "f".into(), arguments: arguments.as_object().unwrap().clone() }
}

fn result(content: &str) -> Message {
    Message::ToolResult { name: None, content: content.into() }
}

fn two_calls_and_an_answer() -> Conversation {
    Conversation {
        tools: vec![Tool::from_json(&json!({"name": "f", "parameters": {"type": "object"}})).unwrap()],
        messages: vec![
            Message::System("Be brief.".into()),
            Message::User("Go.".into()),
            Message::assistant("\n On it.", vec![call(json!({"b": 1, "a": [true, null]})), call(json!({}))]),
            result("one"),
            result("two"),
            Message::assistant("Done.", vec![]),
        ],
    }
}

/// Users' adapters have learned these bytes, so other wording would need a format of its own.
const TOOLS: &str = r#"To call a tool, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>. Tools:
{"name":"f","description":"","parameters":{"type":"object","properties":null}}"#;
const CALLS: &str = r#"On it.
<tool_call>
{"name": "f", "arguments": {"a": [true, null], "b": 1}}
</tool_call>
<tool_call>
{"name": "f", "arguments": {}}
</tool_call>"#;
const RESULTS: &str = "<tool_response>\none\n</tool_response>\n<tool_response>\ntwo\n</tool_response>";

fn labelled(format: Format, conversation: &Conversation) -> Vec<String> {
    let rendered = format.render(conversation);
    rendered.label_spans.iter().map(|span| rendered.text[span.clone()].to_owned()).collect()
}

/// The text of a call's arguments.
fn spelled(arguments: Value) -> String {
    let conversation =
        Conversation { tools: vec![], messages: vec![Message::assistant("", vec![call(arguments)])] };
    let text = labelled(Format::GEMMA, &conversation).remove(0);
    let text = text.strip_prefix("<tool_call>\n{\"name\": \"f\", \"arguments\": ").unwrap();
    text.strip_suffix("}\n</tool_call><end_of_turn>").unwrap().to_owned()
}

#[test]
fn gemma_puts_the_system_prompt_and_tools_in_the_first_user_turn() {
    let conversation = two_calls_and_an_answer();
    let expected = format!(
        "<start_of_turn>user\nBe brief.\n\n{TOOLS}\n\nGo.<end_of_turn>\n<start_of_turn>model\n{CALLS}<end_of_turn>\n\
         <start_of_turn>user\n{RESULTS}<end_of_turn>\n<start_of_turn>model\nDone.<end_of_turn>"
    );
    assert_eq!(Format::GEMMA.render(&conversation).text, expected);
    assert_eq!(
        labelled(Format::GEMMA, &conversation),
        [&format!("{CALLS}<end_of_turn>"), "Done.<end_of_turn>"]
    );
}

#[test]
fn chatml_gives_them_a_system_turn() {
    let conversation = two_calls_and_an_answer();
    let expected = format!(
        "<|im_start|>system\nBe brief.\n\n{TOOLS}<|im_end|>\n<|im_start|>user\nGo.<|im_end|>\n\
         <|im_start|>assistant\n{CALLS}<|im_end|>\n<|im_start|>user\n{RESULTS}<|im_end|>\n\
         <|im_start|>assistant\nDone.<|im_end|>"
    );
    assert_eq!(Format::CHATML.render(&conversation).text, expected);
    assert_eq!(labelled(Format::CHATML, &conversation), [&format!("{CALLS}<|im_end|>"), "Done.<|im_end|>"]);
}

#[test]
fn calls_have_no_html_escapes_and_keep_every_digit() {
    assert_eq!(
        spelled(json!({"q": "a<b && c>\u{2028}\u{1}\""})),
        "{\"q\": \"a<b && c>\u{2028}\\u0001\\\"\"}"
    );
    assert_eq!(
        spelled(json!({"n": [9007199254740993_u64, 1.0, 100.0, 0.000001, 1e-7, 1e20, 1e21]})),
        r#"{"n": [9007199254740993, 1, 100, 0.000001, 1e-7, 100000000000000000000, 1e+21]}"#
    );
}

#[test]
fn a_schema_that_ollama_refuses_is_named_by_its_path() {
    let tool = json!({"function": {"name": "f", "parameters": {"properties": {"city": {"required": true}}}}});
    assert_eq!(
        Tool::from_json(&tool).unwrap_err().to_string(),
        "a tool's `function.parameters.properties.city.required` must be a list"
    );
}

#[test]
fn merged_replies_keep_all_text_and_calls() {
    let (first, second) = (call(json!({"a": 1})), call(json!({"a": 2})));
    let messages = vec![
        Message::assistant("One.", vec![]),
        Message::assistant("", vec![first.clone()]),
        Message::assistant("Two.", vec![second.clone()]),
    ];
    let mut conversation = Conversation { tools: vec![], messages };
    assert!(conversation.merge_replies());
    assert_eq!(conversation.messages, [Message::assistant("One.\n\nTwo.", vec![first, second])]);
    assert!(!conversation.merge_replies());
}

#[test]
fn templates_fit_between_a_modelfiles_triple_quotes() {
    for format in formats() {
        let OllamaPrompt::Template(template) = format.ollama_prompt("\"\"\"\né") else { continue };
        assert!(!template.contains("\"\"\"") && !template.contains('@') && template.is_ascii());
    }
}

/// Every format, with thinking off and on.
fn formats() -> impl Iterator<Item = Format> {
    Format::ALL.into_iter().flat_map(|format| [Some(format), format.with_thinking()]).flatten()
}

fn messages() -> impl Strategy<Value = Message> {
    let text = || "[ \na<é]{0,4}";
    prop_oneof![
        text().prop_map(Message::System),
        text().prop_map(Message::User),
        text().prop_map(|content| result(&content)),
        ("r?", text(), 0..3usize, any::<[bool; 2]>()).prop_map(
            |(reasoning, text, calls, [trainable, is_null])| {
                let call = call(json!({"a": (!is_null).then_some(1)}));
                Message::Assistant(Reply { reasoning, text, calls: vec![call; calls], trainable })
            }
        ),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_turn_is_taught_once_and_under_its_true_prompt(messages in prop::collection::vec(messages(), 0..10)) {
        let mut conversation = Conversation { messages, ..two_calls_and_an_answer() };
        conversation.merge_replies();
        for format in formats().filter(|format| format.obstacle(&conversation).is_none()) {
            let up_to = |end: usize| {
                format.render(&Conversation { messages: conversation.messages[..end].to_vec(), ..conversation.clone() }).text
            };
            let mut taught = Vec::new();
            let mut next = Some(conversation.clone());
            while let Some(example) = next {
                let whole = format.render(&example);
                let own = example.labelled_replies().map(|(index, _)| index).filter(|index| !whole.rewritten.contains(index));
                for (index, span) in own.zip(&whole.label_spans) {
                    prop_assert_eq!(&whole.text[..span.start], up_to(index), "{:?}", format);
                    prop_assert_eq!(&whole.text[..span.end], up_to(index + 1), "{:?}", format);
                    taught.push(index);
                }
                next = example.with_labels_on(&whole.rewritten);
            }
            taught.sort();
            prop_assert_eq!(taught, Vec::from_iter(conversation.labelled_replies().map(|(index, _)| index)));
        }
    }

    #[test]
    fn arguments_read_back_as_they_were(text in "(?s).{0,12}", whole: i64, float in prop::num::f64::NORMAL) {
        let read: Value = serde_json::from_str(&spelled(json!({"t": text, "w": whole, "f": float}))).unwrap();
        prop_assert_eq!((read["t"].as_str(), read["w"].as_i64(), read["f"].as_f64()), (Some(&*text), Some(whole), Some(float)));
    }
}

#[test]
fn tagged_text_reaches_a_model_as_its_training_text_did() {
    let conversation = two_calls_and_an_answer();
    let tagged = conversation.as_tagged_text();
    assert!(tagged.tools.is_empty() && tagged.calls().count() == 0);
    for format in [Format::GEMMA, Format::CHATML] {
        assert_eq!(format.render(&tagged), format.render(&conversation));
    }
}
