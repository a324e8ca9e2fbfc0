//! One conversation, in every shape.

use serde_json::{Value, json};
use tooltune_data::{Source, Split};

use crate::{Bench, chat, gists, jsonl, say};

const REQUEST: &str = "What's in Oslo?";
const RESULT: &str = r#"{"seen":"a fjord"}"#;
const ANSWER: &str = "A fjord.";

fn tool(object: &str, string: &str, array: &str, integer: &str) -> Value {
    json!({"name": "look", "description": "Look around", "parameters": {"type": object, "required": ["city"], "properties": {
        "city": {"type": string, "description": "Where"},
        "hours": {"type": array, "items": {"type": integer}, "description": "When"}}}})
}

pub fn standard_tool() -> Value {
    tool("object", "string", "array", "integer")
}

fn arguments() -> Value {
    json!({"city": "Oslo", "hours": [9, 17]})
}

fn turns(turns: [(&str, &str); 4]) -> Value {
    turns.iter().map(|(from, value)| json!({"from": from, "value": value})).collect()
}

/// One conversation in each shape: a request, a call, its result and an answer. The first is OpenAI's.
pub fn whole_conversations() -> Vec<Value> {
    let plain = standard_tool();
    let call = json!({"name": "look", "arguments": arguments()});
    let in_text = json!({"name": "look", "arguments": arguments().to_string()});
    let wrapped = json!([{"type": "function", "function": plain}]);
    let listed = json!([plain]).to_string();
    let around =
        |call: Value, result: Value| json!([say("user", REQUEST), call, result, say("assistant", ANSWER)]);
    let typed = |role, kind, value: &str| json!({"role": role, "content": [{"type": kind, "value": value}]});
    let tagged = |tag, text: &str| format!("<{tag}>\n{text}\n</{tag}>");
    vec![
        json!({"tools": wrapped, "messages": around(
            json!({"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": in_text}]}),
            json!({"role": "tool", "tool_call_id": "1", "content": RESULT}))}),
        json!({"functions": [plain], "messages": around(
            json!({"role": "assistant", "content": null, "function_call": in_text}),
            json!({"role": "function", "name": "look", "content": RESULT}))}),
        json!({"tools": wrapped.to_string(), "messages": [
            typed("user", "text", REQUEST), typed("assistant", "tool_call", &call.to_string()),
            typed("tool", "text", RESULT), typed("assistant", "text", ANSWER)]}),
        json!({"metadata": "train", "tools": [{"function": tool("OBJECT", "STRING", "ARRAY", "INTEGER")}], "messages": around(
            json!({"role": "assistant", "tool_calls": [{"function": call}]}), say("tool", RESULT))}),
        json!({"tools": listed, "conversations": turns([
            ("human", REQUEST), ("function_call", &call.to_string()), ("observation", RESULT), ("gpt", ANSWER)])}),
        json!({"tools": wrapped.to_string(), "conversations": turns([
            ("Human", REQUEST), ("GPT", &tagged("tool_call", &call.to_string())), ("tool", &tagged("tool_response", RESULT)), ("gpt", ANSWER)])}),
        json!({
            "system": format!("SYSTEM: You are a helpful assistant with access to the following functions. Use them if required -\n{plain:#}\n"),
            "chat": format!("USER: {REQUEST}\n\n\nASSISTANT: <functioncall> {{\"name\": \"look\", \"arguments\": '{}'}} <|endoftext|>\n\n\n\
                FUNCTION RESPONSE: {RESULT}\n\n\nASSISTANT: {ANSWER} <|endoftext|>\n\n\n", arguments())}),
        json!({
            "system": format!("Here is a list of functions in JSON format that you can invoke:\n[{}]. Go on.", tool("dict", "string", "array", "int")),
            "conversations": turns([
                ("user", REQUEST), ("assistant", "[look(city=\"Oslo\", hours=[9, 17])]"),
                ("tool", &format!("[{{\"name\": \"look\", \"results\": {RESULT}}}]")), ("assistant", ANSWER)])}),
        // Anthropic's request and response.
        json!({"request": {"model": "m", "max_tokens": 9, "tools": [{"name": "look", "description": "Look around", "input_schema": plain["parameters"]}], "messages": [
            say("user", REQUEST), {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "look", "input": arguments()}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "is_error": false, "content": [{"type": "text", "text": RESULT}]}]}]},
            "response": {"type": "message", "role": "assistant", "stop_reason": "end_turn", "content": [{"type": "text", "text": ANSWER}]}}),
        // OpenAI's Responses.
        json!({"tools": [plain], "input": [say("user", REQUEST),
            {"type": "function_call", "id": "f", "call_id": "c", "status": "completed", "name": "look", "arguments": arguments().to_string()},
            {"type": "function_call_output", "call_id": "c", "output": RESULT}],
            "response": {"object": "response", "status": "completed", "tools": [plain], "text": {"format": {"type": "text"}},
                "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}]}}),
        // Gemini's request.
        json!({"tools": [{"functionDeclarations": [tool("OBJECT", "STRING", "ARRAY", "INTEGER")]}, {"googleSearch": {}}], "contents": [
            {"parts": [{"text": REQUEST}]}, {"role": "model", "parts": [{"functionCall": {"name": "look", "args": arguments()}, "thoughtSignature": "x"}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"seen": "a fjord"}}}]}],
            "response": {"candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [{"text": ANSWER}]}}]}}),
        // LangChain's two ways to save messages.
        json!({"tools": wrapped, "messages": [
            {"type": "human", "data": {"type": "human", "content": REQUEST, "example": false}},
            {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", "AIMessage"], "kwargs": {"content": "",
                "tool_calls": [{"name": "look", "args": arguments(), "id": "1", "type": "tool_call"}],
                "additional_kwargs": {"tool_calls": [{"id": "1", "type": "function", "function": in_text}]}}},
            {"type": "tool", "content": RESULT, "tool_call_id": "1", "status": "success"}, {"type": "ai", "content": ANSWER}]}),
    ]
}

/// One request and its call, in the shapes that hold no more than that. The first is OpenAI's.
pub fn single_calls() -> Vec<Value> {
    let call = json!({"name": "look", "arguments": arguments()});
    let flat = |hours: &str| json!({"city": {"type": "str", "description": "Where"}, "hours": {"type": hours, "description": "When"}});
    vec![
        json!({"tools": [standard_tool()], "messages": [say("user", REQUEST), {"role": "assistant", "tool_calls": [call]}]}),
        json!({"query": REQUEST, "answers": json!([call]).to_string(),
            "tools": json!([{"name": "look", "description": "Look around", "parameters": flat("List[int], optional")}]).to_string()}),
        json!({"query": REQUEST, "answers": [{"tool": "look", "parameters": arguments()}],
            "tools": [{"name": "look", "description": "Look around", "parameters": flat("List[int]"), "required": ["city"]}]}),
        json!({"request": REQUEST, "tool": "look", "arguments": arguments(), "tools": [standard_tool()]}),
        json!({"request": REQUEST, "calls": [call], "tools": [standard_tool()]}),
        json!({"request": REQUEST, "tool": "look", "city": "Oslo", "hours": "[9, 17]", "tools": [standard_tool()]}),
        json!({"tools": [standard_tool()], "prompt": REQUEST, "completion": [{"role": "assistant", "tool_calls": [call]}]}),
        json!({"tools": [standard_tool()], "prompt": REQUEST, "score_chosen": 8, "rejected": [say("user", REQUEST), say("assistant", "No.")],
            "chosen": [say("user", REQUEST), {"role": "assistant", "tool_calls": [call]}]}),
        json!({"tools": [standard_tool()], "messages": [say("user", REQUEST)], "done": true, "eval_count": 9,
            "message": {"role": "assistant", "tool_calls": [{"function": {"index": 0, "name": "look", "arguments": arguments()}}]}}),
        json!({"request": json!({"tools": [standard_tool()], "messages": [say("user", REQUEST)]}).to_string(), "response": {"status_code": 200,
            "body": {"choices": [{"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}]}}}),
    ]
}

#[test]
fn the_same_conversation_in_any_shape_gives_the_same_tokens() {
    for rows in [whole_conversations(), single_calls()] {
        let loaded = Bench::new().rows(&rows).unwrap();
        assert_eq!(loaded.dropped, []);
        for (example, row) in loaded.examples.iter().zip(&rows) {
            assert_eq!(example.text, loaded.examples[0].text, "{row}");
        }
        assert!(loaded.ids().iter().all(|ids| *ids == loaded.ids()[0]));
    }
}

#[test]
fn results_that_arrive_out_of_order_follow_their_calls() {
    let text = |order: [&str; 3]| {
        let call = |id| json!({"id": id, "function": {"name": "look", "arguments": {"city": id}}});
        let asked = json!({"role": "assistant", "tool_calls": (["a", "b", "c"].map(call))});
        let results =
            order.map(|id| json!({"role": "tool", "tool_call_id": id, "content": format!("Of {id}.")}));
        let messages = [&[say("user", REQUEST), asked][..], &results, &[say("assistant", ANSWER)]].concat();
        Bench::new().example(json!({"tools": [standard_tool()], "messages": messages})).text
    };
    assert_eq!(text(["c", "a", "b"]), text(["a", "b", "c"]));
}

#[test]
fn a_folder_with_a_training_split_is_not_trained_on_its_test() {
    let bench = Bench::new();
    let write = |name: &str| bench.write(&format!("set/{name}.jsonl"), jsonl(&[chat(name, "Yes.")]));
    let folder = write("test").replace("/test.jsonl", "");
    write("notes");
    assert_eq!(bench.source(&folder).unwrap().summary.rows_read, 2);
    write("train");
    let loaded = bench.source(&folder).unwrap();
    assert_eq!(loaded.examples.len(), 2);
    assert!(loaded.examples.iter().all(|example| !example.source.ends_with("test.jsonl")));
}

#[test]
fn a_folder_is_held_out_by_its_test_file_and_other_sources_by_their_share() {
    let mut bench = Bench::new();
    bench.options.holdout = 0.5;
    let write = |name: &str, rows| {
        bench.write(
            name,
            jsonl(&Vec::from_iter(
                (0..rows).map(|row| chat(&format!("{}{row}", name.replace(['/', '.'], "")), "Yes.")),
            )),
        )
    };
    let other = write("other.jsonl", 4);
    write("set/train.jsonl", 10);
    let folder = write("set/test.jsonl", 3).replace("/test.jsonl", "");
    let loaded =
        bench.mix(vec![Source { limit: Some(8), ..folder.as_str().into() }, other.as_str().into()]).unwrap();
    let counts = |name| {
        Split::ALL.map(|split| {
            loaded
                .examples
                .iter()
                .filter(|example| example.source.ends_with(name) && example.split == split)
                .count()
        })
    };
    assert_eq!(["train.jsonl", "test.jsonl", "other.jsonl"].map(counts), [[8, 0], [0, 3], [2, 2]]);
}

#[test]
fn what_a_response_repeats_of_its_request_is_there_once() {
    let asked = json!([say("user", "Hi."), say("assistant", "Yes?"), say("user", "Hi.")]);
    let answer = say("assistant", "So?");
    let whole = Value::from([asked.as_array().unwrap().clone(), vec![answer.clone()]].concat());
    for row in [
        json!({"input": asked, "response": {"instructions": "Be brief.", "output": [answer]}}),
        json!({"instructions": "Be brief.", "input": asked, "response": {"instructions": "Be brief.", "output": [answer]}}),
        json!({"system": "Be brief.", "inputs": {"messages": asked}, "outputs": {"messages": whole}}),
        json!({"system": "Be brief.", "messages": whole, "response": "So?"}),
    ] {
        let loaded = Bench::new().rows(&[row]).unwrap();
        assert_eq!(
            gists(&loaded),
            ["[] system: Be brief. | user: Hi. | learn: Yes? | user: Hi. | learn: So?"]
        );
    }
}
