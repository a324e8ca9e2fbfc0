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
            let turn = rendered.text[rendered.label_spans[0].clone()].strip_suffix(format.stop_tokens().last().unwrap()).unwrap();
            let answer = format.parse(turn, false, &[]);
            prop_assert_eq!((answer.flaw, &answer.calls), (None, &calls));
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
