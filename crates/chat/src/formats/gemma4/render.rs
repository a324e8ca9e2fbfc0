//! Writes Gemma 4's prompts.
//!
//! This renderer, the Jinja template beside it and Ollama's renderer follow each other step by step. They put a past
//! reply's text after its calls' results, where the model cannot have written it.

use super::Gemma4;
use super::declaration::declaration;
use super::syntax::{CALL, CHANNEL, DECLARATION, RESULT, THINK, THOUGHT, TURN};
use super::values::{self, Spelling, quoted};
use crate::text::past_len;
use crate::{Call, Conversation, Message, Rendered, Reply};

pub(super) fn render(format: &Gemma4, conversation: &Conversation) -> Rendered {
    let Conversation { tools, messages } = conversation;
    let [start, end] = TURN;
    let mut out = Rendered::default();
    let system = conversation.system_prompt();
    if system.is_some() || !tools.is_empty() || format.thinks {
        out.text.extend([start, "system\n"]);
        if format.thinks {
            out.text.extend([THINK, "\n"]);
        }
        out.text.push_str(system.unwrap_or_default().trim());
        for tool in tools {
            out.text.extend([DECLARATION[0], &declaration(tool), DECLARATION[1]]);
        }
        out.text.extend([end, "\n"]);
    }

    let past = past_len(messages);
    // The last message that is no result.
    let mut previous: Option<&Message> = None;
    for (index, message) in messages.iter().enumerate().skip(system.is_some().into()) {
        match message {
            Message::System(text) => out.text.extend([start, "system\n", text.trim(), end, "\n"]),
            Message::User(text) => out.text.extend([start, "user\n", text.trim(), end, "\n"]),
            Message::ToolResult { .. } => continue,
            Message::Assistant(reply) => {
                let (cue, generation) = (cue(format, previous), generation(format, reply));
                let labels = out.text.len() + cue.len()..out.text.len() + cue.len() + generation.len();
                let as_written = cue + &generation;
                let shown = match &messages[index + 1..] {
                    [] => as_written.clone(),
                    later => in_history(reply, previous, later, index >= past),
                };
                // With thinking on, the user's next message also takes the reasoning out of this reply's prompt.
                let is_as_written = shown.starts_with(&as_written) && (!format.thinks || index >= past);
                match (reply.trainable, is_as_written) {
                    (true, true) => out.label_spans.push(labels),
                    (true, false) => out.rewritten.push(index),
                    (false, _) => {}
                }
                out.text += &shown;
            }
        }
        previous = Some(message);
    }
    if !matches!(messages.last(), Some(Message::Assistant(_))) {
        out.text += &cue(format, previous);
    }
    out
}

/// What a prompt ends with. After calls there is nothing, since the model's turn goes on.
fn cue(format: &Gemma4, previous: Option<&Message>) -> String {
    match previous {
        Some(Message::Assistant(reply)) if !reply.calls.is_empty() => String::new(),
        _ if format.is_large && !format.thinks => [TURN[0], "model\n", THOUGHT, "\n", CHANNEL[1]].concat(),
        _ => [TURN[0], "model\n"].concat(),
    }
}

fn generation(format: &Gemma4, reply: &Reply) -> String {
    let reasoning = if format.thinks { thought(reply) } else { String::new() };
    let stop = if reply.calls.is_empty() { TURN[1] } else { RESULT[0] };
    [&reasoning, reply.text.trim(), &calls(reply, Spelling::Generated), stop].concat()
}

/// A reply that `later` messages follow, with its calls' results.
fn in_history(reply: &Reply, previous: Option<&Message>, later: &[Message], keeps_reasoning: bool) -> String {
    let mut out = String::new();
    if !matches!(previous, Some(Message::Assistant(_))) {
        out.extend([TURN[0], "model\n"]);
    }
    let text = reply.text.trim();
    if reply.calls.is_empty() {
        return [&out, text, TURN[1], "\n"].concat();
    }
    out.extend(keeps_reasoning.then(|| thought(reply)));
    out += &calls(reply, Spelling::Past);
    let mut unanswered = reply.calls.iter();
    let results = Vec::from_iter(later.iter().map_while(|message| {
        let Message::ToolResult { name, content } = message else { return None };
        let name =
            name.as_ref().or(unanswered.next().map(|call| &call.name)).map_or("unknown", String::as_str);
        Some([RESULT[0], "response:", name, "{value:", &quoted(content), "}", RESULT[1]].concat())
    }));
    let ending: &[&str] = match (results.is_empty(), text.is_empty()) {
        (true, _) => &[RESULT[0]],
        (false, true) => &[],
        (false, false) => &[TURN[1], "\n"],
    };
    [&out, &results.concat(), text, &ending.concat()].concat()
}

fn thought(reply: &Reply) -> String {
    match reply.reasoning.as_str() {
        "" => String::new(),
        reasoning => [THOUGHT, "\n", reasoning, "\n", CHANNEL[1]].concat(),
    }
}

fn calls(reply: &Reply, spelling: Spelling) -> String {
    let call = |Call { name, arguments }: &Call| {
        [CALL[0], "call:", name, &values::object(arguments, spelling), CALL[1]].concat()
    };
    reply.calls.iter().map(call).collect()
}
