//! Calls, results, reasoning and tool lists in the text of other models' formats.

use serde_json::{Value, json};
use tooltune_data::Reason;

use crate::shapes::standard_tool;
use crate::{Bench, gists, say};

const CALL: &str = r#"look{"city":"Oslo","hours":[9]}"#;
const ARGUMENTS: &str = r#"{"city": "Oslo", "hours": [9]}"#;

fn row(replies: &[(&str, &str)]) -> Value {
    let said = replies.iter().map(|(role, text)| say(role, &text.replace("$ARGS", ARGUMENTS)));
    json!({"tools": [standard_tool()], "messages": Vec::from_iter([say("user", "Go.")].into_iter().chain(said))})
}

fn gist(row: Value) -> String {
    gists(&Bench::new().rows(&[row]).unwrap())
        .remove(0)
        .replace("[look] user: Go. | ", "")
        .replace(CALL, "CALL")
}

#[test]
fn a_call_with_one_reading_becomes_a_call() {
    for text in [
        "<|python_tag|>{\"name\": \"look\", \"parameters\": $ARGS}<|eom_id|>",
        "{\"name\": \"look\", \"parameters\": $ARGS}",
        "{\"tool_calls\": [{\"type\": \"function\", \"function\": {\"name\": \"look\", \"arguments\": $ARGS}}]}",
        "{\"action\": \"look\", \"action_input\": $ARGS}",
        "[TOOL_CALLS]look[ARGS]$ARGS",
        "<function=look>$ARGS</function>",
        "<tool_call>\n<function=look>\n<parameter=city>\nOslo\n</parameter>\n<parameter=hours>\n[9]\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>look\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n<arg_key>hours</arg_key><arg_value>[9]</arg_value></tool_call>",
        "<function_calls>\n<invoke name=\"look\">\n<parameter name=\"city\">Oslo</parameter>\n<parameter name=\"hours\">[9]</parameter>\n</invoke>\n</function_calls>",
        "<|tool_call_start|>[look(city='Oslo', hours=[9])]<|tool_call_end|>",
        "```tool_code\nlook(city=\"Oslo\", hours=[9])\n```",
        "```python\nlook(city=\"Oslo\", hours=[9])\n```",
        "So <tool_call> it is.\n</think>\n\n<tool_call>{\"name\": \"look\", \"arguments\": $ARGS}</tool_call>",
    ] {
        assert_eq!(gist(row(&[("assistant", text)])), "learn: CALL", "{text}");
    }
    let mut in_python = row(&[("assistant", "So <think>Hm.</think>")]);
    in_python["messages"][1]["function_calls"] = "look(city='Oslo', hours=[9])".into();
    assert_eq!(gist(in_python), "learn: So CALL");
    let twice = "{\"name\": \"look\", \"arguments\": $ARGS}\n{\"name\": \"look\", \"arguments\": $ARGS}";
    assert_eq!(gist(row(&[("assistant", twice)])), "learn: CALL CALL");
}

#[test]
fn a_call_with_no_one_reading_drops_the_row_and_a_mention_does_not() {
    let bench = Bench::new();
    for text in [
        "You could send {\"name\": \"look\", \"arguments\": $ARGS} for that.",
        "I ran look(city=\"Oslo\") and saw a fjord.",
        "{\"look\": $ARGS}",
        "<tool>look</tool><args>$ARGS</args>",
        "Tool: look\nArguments: $ARGS",
        "name: look\narguments:\n  city: Oslo",
        "<look><city>Oslo</city></look>",
        "<｜tool▁calls▁begin｜>look",
        "to=functions.look $ARGS",
    ] {
        assert_eq!(bench.fault(row(&[("assistant", text)])).0, Reason::CallAsText, "{text}");
    }
    for text in [
        "I can look (if you like) with `look()`.",
        "Action: look it up.",
        "{\"name\": \"Oslo\"}",
        "Models write `<think>` tags.",
    ] {
        assert_eq!(gist(row(&[("assistant", text)])), format!("learn: {text}"));
    }
}

#[test]
fn results_in_text_are_results() {
    let call = "Thought: Hm.\nAction: look\nAction Input: $ARGS";
    let answer = "Thought: So.\nFinal Answer: A fjord.";
    let expected = "learn: CALL | result: fjord | learn: A fjord.";
    assert_eq!(
        gist(row(&[("assistant", call), ("user", "Observation: fjord"), ("assistant", answer)])),
        expected
    );
    let mistral = [
        ("assistant", "[TOOL_CALLS]look$ARGS"),
        ("user", "[TOOL_RESULTS]fjord[/TOOL_RESULTS]"),
        ("assistant", "A fjord."),
    ];
    assert_eq!(gist(row(&mistral)), expected);
    assert_eq!(gist(row(&[("assistant", &format!("{call}\nObservation: fjord\n{answer}"))])), expected);
}

#[test]
fn a_stray_end_of_reasoning_does_not_cost_the_answer() {
    assert_eq!(gist(row(&[("assistant", "A fjord.\n</think>")])), "learn: A fjord.");
}

#[test]
fn one_list_of_results_answers_parallel_calls() {
    let calls = "[look(city='Oslo', hours=[9]), look(city='Oslo', hours=[9])]";
    let with = |results| row(&[("assistant", calls), ("tool", results), ("assistant", "Done.")]);
    assert_eq!(
        gist(with("[\"a\", {\"b\": 1}]")),
        "learn: CALL CALL | result: a | result: {\"b\":1} | learn: Done."
    );
    assert_eq!(Bench::new().fault(with("[1, 2, 3]")).0, Reason::CallWithoutResult);
}

#[test]
fn a_tool_list_in_a_prompt_gives_way_with_its_instructions() {
    let tool = standard_tool();
    let with = |first: Value| json!({"messages": [first, say("user", "Go."), say("assistant", "No.")]});
    for prompt in [
        format!(
            "Be brief. You have these tools:\n<AVAILABLE_TOOLS>[{tool}]</AVAILABLE_TOOLS>\n\nCall in <TOOLCALL>[..]</TOOLCALL>"
        ),
        format!("Be brief.[AVAILABLE_TOOLS] [{tool}][/AVAILABLE_TOOLS]"),
        format!(
            "Be brief.\nYour functions:\n```json\n[{tool:#}]\n```\n\nAnswer as {{\"name\": .., \"parameters\": ..}}."
        ),
        format!(
            "# Tools\n\nSee <tools></tools>:\n<tools>\n{tool}\n</tools>\n\nAs:\n<tool_call>\n..\n</tool_call>\n\nBe brief."
        ),
    ] {
        assert_eq!(
            gist(with(say("system", &prompt))),
            "[look] system: Be brief. | user: Go. | learn: No.",
            "{prompt}"
        );
    }
    let llama = format!("Given the following functions, respond with JSON.\n\n{tool:#}\n\nGo.");
    let call = format!("{{\"name\": \"look\", \"parameters\": {ARGUMENTS}}}");
    assert_eq!(gist(json!({"messages": [say("user", &llama), say("assistant", &call)]})), "learn: CALL");
    let unlisted = json!({"messages": [say("user", "Go."), say("assistant", &call)]});
    assert_eq!(Bench::new().fault(unlisted).0, Reason::UndeclaredTool);
    for (role, text) in
        [("system", "<tools>Use them well.</tools>".to_owned()), ("user", format!("Review {tool}"))]
    {
        assert_eq!(gist(with(say(role, &text))), format!("[] {role}: {text} | user: Go. | learn: No."));
    }
}
