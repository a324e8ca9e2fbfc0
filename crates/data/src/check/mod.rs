//! The checks that a conversation must pass to be trained on, whatever shape it came in.

mod control;
pub(crate) mod schema;

use serde_json::Value;
use tooltune_chat::{Call, Conversation, Format, Message, Reply, Tool};

use crate::check::schema::{Validity, validate};
use crate::types::fault::{Fault, Repairs};
use crate::{Reason, Repair};
pub(crate) use control::ControlTokens;

/// The limit on nesting in a tool's definition and in a call's arguments.
const MAX_DEPTH: usize = 64;

/// A called tool whose schema is invalid, so that argument values went unchecked, with what is wrong with the schema.
pub(crate) type Unchecked = Option<Box<str>>;

/// Normalizes a conversation into turns that a server can replay, or says why it must be dropped.
pub(crate) fn check(
    conversation: &mut Conversation,
    control_tokens: &ControlTokens,
    repairs: &mut Repairs,
) -> Result<Unchecked, Fault> {
    let tools = conversation.tools.iter().map(Tool::definition);
    let arguments = conversation.calls().flat_map(|call| call.arguments.values());
    if tools.chain(arguments).any(|value| is_deeper(value, MAX_DEPTH)) {
        return Err(Reason::Unreadable.because(format!("a tool or a call is nested past {MAX_DEPTH} levels")));
    }
    repairs.extend(remove_replies(conversation, |reply| is_empty(reply) && reply.reasoning.is_empty()));
    if conversation.merge_replies() {
        repairs.insert(Repair::MergedReplies);
    }
    // Reasoning in a message of its own has now joined the reply after it, if there is one.
    repairs.extend(remove_replies(conversation, is_empty));
    let unchecked = calls_and_results(conversation)?;

    let is_labelled = |message: &Message| matches!(message, Message::Assistant(reply) if reply.trainable);
    let last = conversation.messages.iter().rposition(is_labelled);
    let last =
        last.ok_or_else(|| Reason::NothingToLearn.because("the model says nothing that is to be learned"))?;
    if conversation.messages.drain(last + 1..).count() > 0 {
        repairs.insert(Repair::UnansweredEnding);
    }
    control_tokens.refuse_in(conversation).map(|()| unchecked)
}

/// Takes out of a checked conversation what `format` has no place for, or says why it must be dropped.
pub(crate) fn fit_to_format(
    conversation: &mut Conversation,
    format: Format,
    repairs: &mut Repairs,
) -> Result<(), Fault> {
    if let Some(obstacle) = format.obstacle(conversation) {
        return Err(Reason::NotInFormat.because(format!("{}'s format has no {obstacle}", format.title())));
    }
    repairs.extend(remove_text_with_calls(conversation, format).then_some(Repair::TextWithCallRemoved));
    Ok(())
}

/// Empties the text of the replies that call, if `format` cannot show it, and says whether there was any.
pub(crate) fn remove_text_with_calls(conversation: &mut Conversation, format: Format) -> bool {
    let mut has_removed = false;
    for message in conversation.messages.iter_mut().filter(|_| !format.allows_text_with_calls()) {
        if let Message::Assistant(reply) = message
            && !reply.calls.is_empty()
        {
            has_removed |= !std::mem::take(&mut reply.text).trim().is_empty();
        }
    }
    has_removed
}

fn remove_replies(conversation: &mut Conversation, is_empty: fn(&Reply) -> bool) -> Option<Repair> {
    let count = conversation.messages.len();
    conversation.messages.retain(|message| !matches!(message, Message::Assistant(reply) if is_empty(reply)));
    (conversation.messages.len() < count).then_some(Repair::EmptyReply)
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    let is_deep = |inner| levels == 0 || is_deeper(inner, levels - 1);
    match value {
        Value::Array(items) => items.iter().any(is_deep),
        Value::Object(object) => object.values().any(is_deep),
        _ => false,
    }
}

fn is_empty(reply: &Reply) -> bool {
    reply.calls.is_empty() && reply.text.trim().is_empty()
}

fn calls_and_results(conversation: &Conversation) -> Result<Unchecked, Fault> {
    let mut calls: &[Call] = &[];
    let mut results = 0;
    let mut unchecked = None;
    for message in &conversation.messages {
        match message {
            Message::Assistant(reply) => {
                for call in &reply.calls {
                    unchecked = unchecked.or(check_call(call, &conversation.tools)?);
                }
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
    Ok(unchecked)
}

/// Why a call may not be trained on or run, if it may not.
pub fn call_problem(call: &Call, tools: &[Tool]) -> Option<String> {
    check_call(call, tools).err().map(|fault| fault.detail)
}

/// Why `prepare` would drop a conversation, in whichever format, if it would.
pub fn conversation_problem(conversation: &Conversation) -> Option<(Reason, String)> {
    let tokens =
        ControlTokens::new(Format::ALL.into_iter().flat_map(Format::control_tokens).map(str::to_owned));
    check(&mut conversation.clone(), &tokens, &mut Repairs::new())
        .err()
        .map(|fault| (fault.reason, fault.detail))
}

fn check_call(call: &Call, tools: &[Tool]) -> Result<Unchecked, Fault> {
    let name = &call.name;
    // Some rows declare one name twice, and then either will do.
    let verdicts = tools.iter().filter(|tool| tool.name() == name).map(|tool| check_arguments(call, tool));
    verdicts.reduce(Result::or).unwrap_or_else(|| Err(undeclared_tool(name, tools)))
}

pub(crate) fn undeclared_tool(name: &str, tools: &[Tool]) -> Fault {
    Reason::UndeclaredTool.because(match tools {
        [] => format!(
            "`{name}` is called, but the row has no tools; list them under `tools`, or set data.tools"
        ),
        _ => format!("`{name}` is called but is not among the tools"),
    })
}

fn check_arguments(Call { name, arguments }: &Call, tool: &Tool) -> Result<Unchecked, Fault> {
    if let Some(key) = arguments.keys().find(|key| !tool.declares(key)) {
        return Err(Reason::UndeclaredArgument.because(format!("`{name}` has no parameter `{key}`")));
    }
    if arguments.values().any(has_rounded_integer) {
        return Err(
            Reason::InexactNumber.because(format!("`{name}` gets a number too long for 64 bits; quote it"))
        );
    }
    match validate(tool, arguments) {
        Validity::Valid => Ok(None),
        Validity::Refused(problem) => {
            Err(Reason::BadToolSchema
                .because(format!("the schema of `{name}` is past the limits: {problem}")))
        }
        Validity::Broken(violation) => {
            Err(Reason::BadArguments.because(format!("the call of `{name}` breaks its schema: {violation}")))
        }
        Validity::Unchecked(problem) => Ok(Some(format!("`{name:.64}` ({problem:.200})").into())),
    }
}

/// Whether `value` holds an integer that lost digits. Integers beyond 64 bits are parsed as floats, and one that fills
/// the float's digits was rounded.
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
