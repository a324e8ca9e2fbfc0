//! What a conversation must satisfy to be learned from, whatever shape it came in.

use serde_json::{Map, Value};
use tooltune_chat::{Call, Conversation, Message, Reply, Tool};

use crate::report::{Fault, Repairs};
use crate::{Reason, Repair};

/// Tidies a conversation into turns that a server can replay, or says why it must be dropped.
pub(crate) fn check(
    conversation: &mut Conversation,
    control_tokens: &ControlTokens,
    repairs: &mut Repairs,
) -> Result<(), Fault> {
    let count = conversation.messages.len();
    conversation.messages.retain(|message| !matches!(message, Message::Assistant(reply) if is_empty(reply)));
    if conversation.messages.len() < count {
        repairs.insert(Repair::EmptyReply);
    }
    if conversation.merge_replies() {
        repairs.insert(Repair::MergedReplies);
    }
    calls_and_results(conversation)?;

    let is_learned = |message: &Message| matches!(message, Message::Assistant(reply) if reply.learned);
    let last = conversation.messages.iter().rposition(is_learned);
    let last =
        last.ok_or_else(|| Reason::NothingToLearn.because("the model says nothing that is to be learned"))?;
    if conversation.messages.drain(last + 1..).count() > 0 {
        repairs.insert(Repair::UnansweredEnding);
    }
    control_tokens.refuse_in(conversation)
}

fn is_empty(reply: &Reply) -> bool {
    reply.calls.is_empty() && reply.text.trim().is_empty()
}

fn calls_and_results(conversation: &Conversation) -> Result<(), Fault> {
    let mut calls: &[Call] = &[];
    let mut results = 0;
    for message in &conversation.messages {
        match message {
            Message::Assistant(reply) => {
                reply.calls.iter().try_for_each(|call| check_call(call, &conversation.tools))?;
                (calls, results) = (&reply.calls, 0);
            }
            Message::ToolResult { name, .. } => {
                results += 1;
                if let Some(name) = name.as_ref().filter(|&name| calls.iter().all(|call| &call.name != name))
                {
                    return Err(
                        Reason::ResultWithoutCall.because(format!("`{name}` answers but was not called"))
                    );
                }
                if results > calls.len() {
                    let detail = format!("result {results} follows a turn with {} calls", calls.len());
                    return Err(Reason::ResultWithoutCall.because(detail));
                }
            }
            Message::System(_) | Message::User(_) => {}
        }
    }
    Ok(())
}

fn check_call(Call { name, arguments }: &Call, tools: &[Tool]) -> Result<(), Fault> {
    // Some rows declare one name twice, and then either will do.
    let namesakes = tools.iter().filter(|tool| tool.name() == name);
    match namesakes.map(|tool| arguments.keys().find(|key| !tool.declares(key))).min() {
        None => Err(Reason::UndeclaredTool.because(format!("`{name}` is called but is not among the tools"))),
        Some(Some(key)) => {
            Err(Reason::UndeclaredArgument.because(format!("`{name}` has no parameter `{key}`")))
        }
        Some(None) if arguments.values().any(has_rounded_integer) => {
            Err(Reason::InexactNumber
                .because(format!("`{name}` gets a number too long for 64 bits; quote it")))
        }
        Some(None) => Ok(()),
    }
}

/// Whole numbers beyond 64 bits are parsed as floats. One that then fills the float's digits has lost some.
fn has_rounded_integer(value: &Value) -> bool {
    match value {
        Value::Number(number) if number.is_f64() => number.as_f64().is_some_and(|float| {
            float.abs() >= 2f64.powi(63) && format!("{float:.14e}").parse() != Ok(float)
        }),
        Value::Array(items) => items.iter().any(has_rounded_integer),
        Value::Object(object) => object.values().any(has_rounded_integer),
        _ => false,
    }
}

/// Strings that a server reads as structure wherever they stand.
pub(crate) struct ControlTokens {
    tokens: Vec<String>,
    first_bytes: [bool; 256],
}

impl ControlTokens {
    pub fn new(tokens: impl IntoIterator<Item = String>) -> Self {
        let tokens: Vec<_> = tokens.into_iter().filter(|token| !token.trim().is_empty()).collect();
        let mut first_bytes = [false; 256];
        for token in &tokens {
            first_bytes[usize::from(token.as_bytes()[0])] = true;
        }
        Self { tokens, first_bytes }
    }

    fn refuse_in(&self, conversation: &Conversation) -> Result<(), Fault> {
        let in_tools = conversation.tools.iter().find_map(|tool| self.in_value(tool.definition()));
        match in_tools.or_else(|| conversation.messages.iter().find_map(|message| self.in_message(message))) {
            Some(token) => Err(Reason::ControlToken.because(format!("its text spells `{token}`"))),
            None => Ok(()),
        }
    }

    fn in_message(&self, message: &Message) -> Option<&str> {
        match message {
            Message::System(text) | Message::User(text) | Message::ToolResult { content: text, .. } => {
                self.in_text(text)
            }
            // The server would take this for a call, and no check has seen it as one.
            Message::Assistant(reply) if reply.text.contains("<tool_call>") => Some("<tool_call>"),
            Message::Assistant(Reply { text, calls, .. }) => {
                self.in_text(text).or_else(|| calls.iter().find_map(|call| self.in_object(&call.arguments)))
            }
        }
    }

    fn in_value(&self, value: &Value) -> Option<&str> {
        match value {
            Value::String(text) => self.in_text(text),
            Value::Array(items) => items.iter().find_map(|item| self.in_value(item)),
            Value::Object(object) => self.in_object(object),
            _ => None,
        }
    }

    fn in_object(&self, object: &Map<String, Value>) -> Option<&str> {
        object.iter().find_map(|(key, value)| self.in_text(key).or_else(|| self.in_value(value)))
    }

    fn in_text(&self, text: &str) -> Option<&str> {
        let bytes = text.as_bytes();
        let mut starts = (0..bytes.len()).filter(|&at| self.first_bytes[usize::from(bytes[at])]);
        let token =
            starts.find_map(|at| self.tokens.iter().find(|token| bytes[at..].starts_with(token.as_bytes())));
        token.map(String::as_str)
    }
}
