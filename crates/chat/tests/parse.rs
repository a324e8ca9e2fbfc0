//! From a generation to its calls, or to what is wrong with it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, json};
use tooltune_chat::{Answer, Call, Conversation, Flaw, Format, Message, Tool};

const CALL: &str = r#"{"name": "look", "arguments": {"at": "sky"}}"#;

fn tools() -> [Tool; 1] {
    [Tool::from_json(&json!({"name": "look"})).unwrap()]
}

fn flaw(text: &str, cut_off: bool) -> Option<Flaw> {
    Format::GEMMA.parse(text, cut_off, &tools()).flaw
}

#[test]
fn each_failed_attempt_at_a_call_has_its_flaw() {
    for (text, expected) in [
        (format!("<tool_call>{CALL}"), Flaw::UnclosedCall),
        (format!("<tool_call>{CALL}</tool_call><tool_call>{{"), Flaw::UnclosedCall),
        (format!("<tool_call>{CALL}}}</tool_call>"), Flaw::BadCall),
        (r#"<tool_call>{"name": "look"}</tool_call>"#.into(), Flaw::BadCall),
        (r#"<tool_call>{"name": "look", "arguments": "{}"}</tool_call>"#.into(), Flaw::BadCall),
        (r#"<tool_call>["look", {}]</tool_call>"#.into(), Flaw::BadCall),
        (format!("<tool_call>{}</tool_call>", "[".repeat(100_000)), Flaw::BadCall),
        (format!("Sure:\n```json\n{CALL}\n```"), Flaw::MarkdownCall),
        ("```tool_code\nsee()\n```".into(), Flaw::MarkdownCall),
        ("```python\nprint(look(at='sky'))\n```".into(), Flaw::MarkdownCall),
        (CALL.into(), Flaw::UntaggedCall),
        (r#"{"tool": "look", "at": "sky"}"#.into(), Flaw::UntaggedCall),
        ("[look(at=\"sky\")]".into(), Flaw::UntaggedCall),
        (" \n".into(), Flaw::Empty),
    ] {
        assert_eq!(flaw(&text, false), Some(expected), "{text}");
    }
}

#[test]
fn a_reply_may_mention_a_tool_or_show_code() {
    for text in
        ["I could use look(at) for that.", "```python\ndef look(at):\n    pass\n```", r#"{"name": "Ada"}"#]
    {
        assert_eq!(flaw(text, false), None, "{text}");
    }
}

#[test]
fn text_that_is_cut_off_is_malformed_only_if_it_loops() {
    let prose: String = (0..60).map(|step| format!("Step {step} gives {}. ", step * step * 37)).collect();
    assert_eq!(flaw(&prose, true), None);
    let babble = format!("Well. {}", "I am here to help you with that. ".repeat(30));
    assert_eq!((flaw(&babble, true), flaw(&babble, false)), (Some(Flaw::Loop), None));
}

#[test]
fn a_servers_answer_is_judged_by_what_reached_the_client() {
    let served = |text: &str, calls| Answer::served(text.into(), calls, false, &tools()).flaw;
    assert_eq!(served("", vec![serde_json::from_str(CALL).unwrap()]), None);
    assert_eq!(served("", vec![]), Some(Flaw::Empty));
    assert_eq!(served(&format!("<tool_call>{CALL}</tool_call>"), vec![]), Some(Flaw::UnparsedCall));
}

#[test]
fn reasoning_is_set_apart_whether_or_not_it_was_asked_for() {
    let qwen = format!("<think>\nNot <tool_call> yet.\n</think>\n\n<tool_call>{CALL}</tool_call>");
    let gemma = "<|channel>thought\nNot <tool_call> yet.\n<channel|><|tool_call>call:look{at:<|\"|>sky<|\"|>}<tool_call|>";
    for (off, text) in [(Format::QWEN3, &*qwen), (Format::GEMMA4_SMALL, gemma)] {
        for format in [off, off.with_thinking().unwrap()] {
            let answer = format.parse(text, false, &tools());
            assert_eq!((&*answer.reasoning, answer.flaw), ("Not <tool_call> yet.", None));
            assert_eq!(answer.calls, [serde_json::from_str::<Call>(CALL).unwrap()]);
            let cut_off = format.parse(&text[..text.find("yet").unwrap()], true, &tools());
            assert_eq!((&*cut_off.reasoning, cut_off.flaw), ("Not <tool_call>", Some(Flaw::Empty)));
        }
    }
}

#[test]
fn an_untuned_models_calls_are_read_as_leniently_as_by_ollama() {
    for (format, text) in [
        (
            Format::LLAMA3,
            r#"<|python_tag|>{"type": "function", "name": "look", "parameters": {"at": "sky"}}"#,
        ),
        (Format::LLAMA3, CALL),
        (Format::GEMMA4_LARGE, r#"<|tool_call>call:look{ at: "sky" }<tool_call|>"#),
    ] {
        assert_eq!(
            format.parse(text, false, &tools()).calls,
            [serde_json::from_str::<Call>(CALL).unwrap()],
            "{text}"
        );
    }
    for (format, text, expected) in [
        (Format::LLAMA3, r#"{"name": "Ada", "age": 36}"#, None),
        (Format::LLAMA3, r#"{"name": "look", "parameters": {"#, Some(Flaw::UnclosedCall)),
        (Format::LLAMA3, r#"{"name": "look", "parameters": []}"#, Some(Flaw::BadCall)),
        (Format::GEMMA4_LARGE, "<|tool_call>call:look{at:sky}<tool_call|>", Some(Flaw::BadCall)),
        (Format::GEMMA4_LARGE, "<|tool_call>call:look{at:<nil>}<tool_call|>", Some(Flaw::BadCall)),
    ] {
        assert_eq!(format.parse(text, false, &tools()).flaw, expected, "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_rendered_is_read_back(
        text in "[a-z .\n]{0,12}",
        calls in prop::collection::vec(("[\\PC&&[^{]]{1,6}", "(?s)[^:}]{0,6}", "(</tool_call>|<tool_call>|\\PC){0,4}"), 1..4),
    ) {
        let call = |(name, key, value): (_, String, String)| Call { name, arguments: Map::from_iter([(key, value.into())]) };
        let calls: Vec<_> = calls.into_iter().map(call).collect();
        let messages = vec![Message::User("Go.".into()), Message::assistant(text, calls.clone())];
        for format in Format::ALL {
            let rendered = format.render(&Conversation { tools: Vec::new(), messages: messages.clone() });
            let turn = &rendered.text[rendered.label_spans[0].clone()];
            let answer = format.parse(format.stop_tokens().iter().find_map(|stop| turn.strip_suffix(stop)).unwrap(), false, &[]);
            let read = if format == Format::LLAMA3 { &calls[..1] } else { &calls };
            prop_assert_eq!((answer.flaw, &answer.calls[..]), (None, read));
        }
    }

    #[test]
    fn an_opened_call_is_never_taken_for_a_reply(
        text in r#"(<tool_call>|</tool_call>|```|look|"name":|"arguments":|[{}(\[" é\n]){0,16}"#, cut_off: bool
    ) {
        let answer = Format::GEMMA.parse(&text, cut_off, &tools());
        prop_assert!(!text.contains("<tool_call>") || answer.flaw.is_some() || !answer.calls.is_empty());
    }
}
