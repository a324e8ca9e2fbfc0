//! What a teacher is asked: one small thing at a time, after examples, and under a JSON schema.

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value, json};
use tooltune_chat::{Call, Conversation, Message, Tool};

use super::rejection;
use crate::synth::Rejection;
use crate::synth::given::{leaves, spelled, words};

/// Styles to ask for: without one, a model writes the same few requests again and again.
pub(super) const VOICES: [&str; 7] = [
    "terse, in a few words",
    "polite and complete",
    "casual",
    "a question",
    "an order",
    "from an expert in a hurry",
    "from a beginner who first says why",
];
/// The number of values that one question asks for.
const VALUES: usize = 8;
const LONGEST_VALUE: usize = 60;
const LONGEST_TEXT: usize = 400;
/// What [`choice`] gives where no tool fits. No tool's name has a space.
pub(super) const NO_TOOL: &str = "no tool";
const EXAMPLE_TOOLS: &str =
    "Tools:\nset_timer(minutes): Set a timer\nget_weather(city, days?): Get the weather in a city\nRequest:";

pub(super) struct Prompt {
    pub conversation: Conversation,
    pub schema: Value,
}

/// `properties` are those of the object that the teacher replies with.
fn prompt(system: &str, examples: &[(&str, Value)], question: String, properties: Value) -> Prompt {
    let mut messages = vec![Message::System(format!("{system} Reply with one JSON object."))];
    for (asked, reply) in examples {
        messages
            .extend([Message::User((*asked).to_owned()), Message::assistant(reply.to_string(), Vec::new())]);
    }
    messages.push(Message::User(question));
    Prompt { conversation: Conversation { tools: Vec::new(), messages }, schema: object(properties) }
}

fn object(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().into_iter().flat_map(|all| all.keys().cloned()));
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn text(longest: usize) -> Value {
    json!({"type": "string", "maxLength": longest})
}

fn first_sentence(text: &str) -> &str {
    text.lines().next().unwrap_or_default().split(". ").next().unwrap_or_default().trim_end_matches('.')
}

/// The first sentence of the description, or else the name.
pub(super) fn action(tool: &Tool) -> String {
    let first = first_sentence(tool.description());
    if first.is_empty() { Vec::from_iter(words(tool.name())).join(" ") } else { first.to_owned() }
}

/// What an optional parameter means, in brackets. The tool's first sentence seldom says that.
fn meaning(tool: &Tool, name: &str) -> String {
    let description = tool.parameters()["properties"][name]["description"].as_str();
    let description = description.filter(|_| tool.required().all(|required| required != name));
    description.map(|text| format!(" ({})", first_sentence(text))).unwrap_or_default()
}

/// A call as a line of [`request`]'s question.
pub(super) fn task(tool: &Tool, call: &Call) -> String {
    let value = |(name, value): (&String, &Value)| format!("{name}{} = {value}", meaning(tool, name));
    let values = Vec::from_iter(call.arguments.iter().map(value));
    format!(
        "Task: {}. Values: {}",
        action(tool),
        if values.is_empty() { "none".into() } else { values.join(", ") }
    )
}

/// Gives a list under the parameter's own name, which keeps a small teacher from listing the tool's outputs instead.
pub(super) fn values(tool: &Tool, name: &str, schema: &Value) -> Prompt {
    let examples = [
        (
            "Tool: get_weather. Give examples of its `city`.",
            json!({"city": ["Oslo", "Cape Town", "Lima", "Pune"]}),
        ),
        (
            "Tool: upload_file. Give examples of its `path`.",
            json!({"path": ["notes.txt", "photos/cat.png", "src/app.js", "tax/2021.pdf"]}),
        ),
    ];
    let about = schema["description"].as_str().map(|text| format!(" ({text})")).unwrap_or_default();
    prompt(
        &format!(
            "You list {VALUES} short, realistic and very different values for a parameter, and no placeholders."
        ),
        &examples,
        format!("Tool: {}. Give examples of its `{name}`{about}.", tool.name()),
        json!({name: {"type": "array", "items": text(LONGEST_VALUE), "minItems": VALUES, "maxItems": VALUES}}),
    )
}

/// Gives `request`. `tasks` has a line for each of `calls`. A small teacher drops values unless they come last.
pub(super) fn request(tasks: &str, calls: &[Call], style: &str) -> Prompt {
    let examples = [
        (
            "Task: Get the weather in a city. Values: city = \"Oslo\", days = 3\nThe message is a question. It contains: Oslo, 3",
            json!({"request": "What will the weather be in Oslo for the next 3 days?"}),
        ),
        (
            "Task: List the printers. Values: none\nThe message is an order.",
            json!({"request": "Show me all the printers."}),
        ),
        (
            "Task: Upload a file. Values: path = \"tax/2021.pdf\"\nTask: Set a timer. Values: minutes = 15\nThe message is casual. It contains: tax/2021.pdf, 15",
            json!({"request": "hey, upload tax/2021.pdf and start a 15 minute timer"}),
        ),
        (
            "Task: Play the songs of an album. Values: album = \"music/Blue\"\nThe message is polite and complete. It contains: music/Blue",
            json!({"request": "Could you please play the songs in music/Blue?"}),
        ),
    ];
    let values = calls.iter().flat_map(|call| call.arguments.values()).flat_map(leaves);
    let values = Vec::from_iter(values.map(spelled)).join(", ");
    let contains = if values.is_empty() { values } else { format!(" It contains: {values}") };
    prompt(
        "You write the message that a user types to have an assistant do each task. It holds every value, spelled exactly so, and no other.",
        &examples,
        format!("{tasks}\nThe message is {style}.{contains}"),
        json!({"request": text(LONGEST_TEXT)}),
    )
}

/// Gives `request`.
pub(super) fn paraphrase(request: &str, style: &str) -> Prompt {
    let examples = [
        (
            "Message: Get the weather in Oslo for 3 days.\nMake it a question.",
            json!({"request": "What is the 3 day forecast for Oslo?"}),
        ),
        (
            "Message: Please upload the file tax/2021.pdf.\nMake it casual.",
            json!({"request": "hey, can you send tax/2021.pdf up"}),
        ),
    ];
    prompt(
        "You say a user's message in other words. It asks for the same, and keeps every name, path and number exactly.",
        &examples,
        format!("Message: {request}\nMake it {style}."),
        json!({"request": text(LONGEST_TEXT)}),
    )
}

/// Gives `request` and `answer`.
pub(super) fn knowledge(tool: &Tool) -> Prompt {
    let example = json!({"request": "What does humidity mean?", "answer": "It is the amount of water vapour in the air."});
    prompt(
        "You write a short question of general knowledge near a subject, which needs no tool or lookup, and its short answer.",
        &[("Subject: Get the weather in a city", example)],
        format!("Subject: {}", action(tool)),
        json!({"request": text(LONGEST_TEXT), "answer": text(LONGEST_TEXT)}),
    )
}

/// Gives `result`.
pub(super) fn result(task: &str) -> Prompt {
    let example =
        ("Task: Get the weather in a city. Values: city = \"Oslo\"", json!({"result": "4 °C, light rain"}));
    prompt(
        "You make up the short output of a tool.",
        &[example],
        task.to_owned(),
        json!({"result": text(LONGEST_TEXT)}),
    )
}

/// Gives `answer`.
pub(super) fn answer(request: &str, results: &str) -> Prompt {
    let example = (
        "Request: Is it wet in Oslo?\nResult: 4 °C, light rain",
        json!({"answer": "Yes, there is light rain, at 4 °C."}),
    );
    prompt(
        "You answer a request in one sentence, from a tool's result alone. If that is an error, you say what failed.",
        &[example],
        format!("Request: {request}\nResult: {results}"),
        json!({"answer": text(LONGEST_TEXT)}),
    )
}

/// Gives `calls`: the teacher's own response to a request. The tools come last, so that a server keeps the rest in its cache.
/// A small teacher fills a list to its limit, so that is `most`.
pub(super) fn calls(tools: &[&Tool], request: &str, most: usize) -> Prompt {
    let weather = |city| json!({"name": "get_weather", "arguments": {"city": city}});
    let examples = [
        ("Is it cold in Oslo?", json!([weather("Oslo")])),
        ("Order me a pizza.", json!([])),
        ("Weather in Lima, and in Pune", json!([weather("Lima"), weather("Pune")])),
    ];
    let examples =
        examples.map(|(request, calls)| (format!("{EXAMPLE_TOOLS} {request}"), json!({"calls": calls})));
    let call = |tool: &&Tool| {
        let arguments =
            Some(tool.parameters().clone()).filter(Value::is_object).unwrap_or(json!({"type": "object"}));
        object(json!({"name": {"const": tool.name()}, "arguments": arguments}))
    };
    prompt(
        "You choose the tool calls that a request needs, or none if no tool does what it asks.",
        &examples.each_ref().map(|(asked, reply)| (asked.as_str(), reply.clone())),
        offer(tools, request),
        json!({"calls": {"type": "array", "items": {"anyOf": Value::from_iter(tools.iter().map(call))}, "maxItems": most}}),
    )
}

/// Gives `tool`: the name of the one that a request needs, or [`NO_TOOL`]. A small teacher never leaves [`calls`] empty.
pub(super) fn choice(tools: &[&Tool], request: &str) -> Prompt {
    let examples = [
        ("Order me a pizza.", NO_TOOL),
        ("Is it cold in Oslo?", "get_weather"),
        ("What does humidity mean?", NO_TOOL),
    ];
    let examples =
        examples.map(|(request, tool)| (format!("{EXAMPLE_TOOLS} {request}"), json!({"tool": tool})));
    let names = Vec::from_iter([NO_TOOL].into_iter().chain(tools.iter().map(|tool| tool.name())));
    prompt(
        &format!("You name the tool that does what a request asks, or say \"{NO_TOOL}\"."),
        &examples.each_ref().map(|(asked, reply)| (asked.as_str(), reply.clone())),
        offer(tools, request),
        json!({"tool": {"type": "string", "enum": names}}),
    )
}

fn offer(tools: &[&Tool], request: &str) -> String {
    let line = |tool: &&Tool| {
        let mark = |name| if tool.required().any(|required| required == name) { "" } else { "?" };
        let parameter = |(name, _)| format!("{name}{}{}", mark(name), meaning(tool, name));
        let parameters = Vec::from_iter(tool.properties().map(parameter));
        format!("{}({}): {}\n", tool.name(), parameters.join(", "), action(tool))
    };
    format!("Tools:\n{}Request: {request}", String::from_iter(tools.iter().map(line)))
}

/// The first JSON object of a reply, after any reasoning.
pub(super) fn read_json<T: DeserializeOwned>(text: &str) -> Result<T, Rejection> {
    let text = text.rsplit("</think>").next().unwrap_or(text);
    let read = Deserializer::from_str(&text[text.find('{').unwrap_or(0)..]).into_iter().next();
    read.ok_or(rejection("unreadable", "it is empty"))?.map_err(|error| rejection("unreadable", error))
}
