//! The Hermes shape, in both of its revisions.

use serde_json::{Value, json};
use tooltune_data::{Reason, Repair};

use crate::{Bench, after_request, calls, label_text, look, say};

const CALL: &str = "<tool_call>\n{\"name\": \"look\", \"arguments\": {\"at\": true}}\n</tool_call>\n";

fn boilerplate(tools: &str) -> String {
    format!(
        "You are a function calling AI model. See the <tools> </tools> tags.\n<tools>\n{tools}\n</tools>\n\
         Answer in <tool_call> </tool_call> tags:\n<tool_call>\n{{a call}}\n</tool_call>\n"
    )
}

fn row(system: &str, turns: &[(&str, &str)]) -> Value {
    let turns = [&[("system", system), ("human", "Look.")], turns].concat();
    json!({"conversations": turns.iter().map(|(from, value)| json!({"from": from, "value": value})).collect::<Vec<_>>()})
}

fn with_look(turns: &[(&str, &str)]) -> Value {
    row(&boilerplate(&json!([look()]).to_string()), turns)
}

#[test]
fn both_revisions_give_the_tokens_of_the_openai_shape() {
    let result = r#"{"name": "look", "content": "A cat."}"#;
    let results = format!("<tool_response>\n{result}\n</tool_response>\n").repeat(2);
    let turns = |calls| [("gpt", calls), ("tool", results.as_str()), ("gpt", "Cats.")];

    let json_calls = CALL.repeat(2);
    let mut current = row(&boilerplate("the column is what counts"), &turns(&json_calls));
    current["tools"] = json!([look()]).to_string().into();
    let python_calls = "<tool_call>\n{'arguments': {'at': True}, 'name': 'look'}\n</tool_call>\n".repeat(2);
    let old = row(&boilerplate(&json!([look()]).to_string().replace('"', "'")), &turns(&python_calls));
    let openai = after_request(&[
        calls(&[json!({"at": true}), json!({"at": true})]),
        say("tool", result),
        say("tool", result),
        say("assistant", "Cats."),
    ]);

    let prepared = Bench::new().rows(&[openai, current, old]).unwrap();
    let [openai, current, old] = &prepared.examples[..] else { panic!("{:?}", prepared.dropped) };
    assert_eq!((&current.text, &old.text), (&openai.text, &openai.text));
    assert_eq!((&current.ids, &old.ids), (&openai.ids, &openai.ids));
    assert_eq!(prepared.summary.repaired, [(Repair::PythonLiteral, 1)].into());
}

#[test]
fn only_the_boilerplate_leaves_the_system_prompt() {
    let bench = Bench::new();
    let prompt = format!("You are a cat. {}Purr.", boilerplate(&json!([look()]).to_string()));
    let text = bench.example(row(&prompt, &[("gpt", CALL)])).text;
    assert!(text.starts_with("<start_of_turn>user\nYou are a cat.\n\nPurr.\n\nTo call a tool"), "{text}");

    let json_mode = "Answer in JSON.\n<schema>\n{'type': 'array'}\n</schema>\n";
    let mut row = row(json_mode, &[("gpt", "[1]")]);
    row["tools"] = "null".into();
    assert!(bench.example(row).text.starts_with(&format!("<start_of_turn>user\n{json_mode}\n\nLook.")));
}

#[test]
fn a_mended_extraction_row_is_still_dropped_for_its_undeclared_argument() {
    let bench = Bench::new();
    let broken = |key: &str| {
        let call =
            format!(r#"<tool_call>\n{{"arguments": {{"{key}": ['Why?'], "name": "look"}}}}\n</tool_call>"#);
        with_look(&[("gpt", &call)])
    };
    assert_eq!(
        bench.fault(broken("queries")),
        (Reason::UndeclaredArgument, "`look` has no parameter `queries`".into())
    );

    let mended = bench.rows(&[broken("at")]).unwrap();
    assert!(mended.examples[0].text.contains(r#"{"name": "look", "arguments": {"at": ["Why?"]}}"#));
    let repairs = [Repair::PythonLiteral, Repair::EscapedLineBreak, Repair::NameInsideArguments];
    assert_eq!(mended.summary.repaired, repairs.map(|repair| (repair, 1)).into());
}

#[test]
fn text_after_a_call_moves_before_it_only_if_it_cannot_be_the_answer() {
    let bench = Bench::new();
    let reply = format!("Sure.\n{CALL}One moment.");
    let prepared =
        bench.rows(&[with_look(&[("gpt", &reply), ("tool", "A cat."), ("gpt", "A cat.")])]).unwrap();
    let expected = format!("Sure.\n\nOne moment.\n{}<end_of_turn>", CALL.trim_end());
    assert_eq!(label_text(&prepared.examples[0])[0], expected);
    assert_eq!(prepared.summary.repaired, [(Repair::TextAfterCall, 1)].into());
    assert_eq!(bench.fault(with_look(&[("gpt", &reply)])).0, Reason::CallWithoutResult);
}

#[test]
fn broken_rows_are_dropped() {
    let bench = Bench::new();
    let other = "<tool_response>{'name': 'listen', 'content': 1}</tool_response>";
    for (row, reason) in [
        (row(&boilerplate("[{\"name\": \"look\"}}]"), &[("gpt", CALL)]), Reason::Unreadable),
        (with_look(&[("gpt", "<tool_call>{\"name\": \"look\"}")]), Reason::Unreadable),
        (
            with_look(&[("gpt", &format!("<tool_call>{}</tool_call>", "[".repeat(100_000)))]),
            Reason::Unreadable,
        ),
        (with_look(&[("function_call", "{}")]), Reason::Unreadable),
        (with_look(&[("gpt", CALL), ("tool", &format!("{other} and more"))]), Reason::Unreadable),
        (with_look(&[("gpt", CALL), ("tool", other)]), Reason::ResultWithoutCall),
    ] {
        assert_eq!(bench.fault(row).0, reason);
    }
}
