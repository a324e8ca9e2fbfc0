//! Writes FunctionGemma's prompts.
//!
//! This renderer and the two templates beside it follow each other step by step: change them together.

use super::syntax::{CALL, DECLARATION, ESCAPE, PREAMBLE, RESULT, TURN};
use super::values;
use crate::text::{joined, trim};
use crate::{Call, Conversation, Message, Rendered};

pub(super) fn render(Conversation { tools, messages }: &Conversation) -> Rendered {
    let [start, end] = TURN;
    let mut turns = messages.chunk_by(|a, b| role(a) == role(b)).peekable();
    let mut out = Rendered::default();

    let system = turns.next_if(|turn| role(&turn[0]) == "developer").map(joined_text).unwrap_or_default();
    if !system.is_empty() || !tools.is_empty() {
        out.text.extend([start, "developer\n", if system.is_empty() { PREAMBLE } else { &system }]);
        for tool in tools {
            out.text.extend([DECLARATION[0], &values::declaration(tool), DECLARATION[1]]);
        }
        out.text.extend([end, "\n"]);
    }
    for turn in turns {
        // A model's turn is written as if it were the last, so it is closed only here.
        if !out.text.is_empty() && !out.text.ends_with('\n') {
            out.text.extend([if out.text.ends_with(end) { "" } else { end }, "\n"]);
        }
        out.text.extend([start, role(&turn[0]), "\n"]);
        match role(&turn[0]) {
            "model" => write_model_turn(&mut out, turn, end),
            _ => out.text.extend([&joined_text(turn), end, "\n"]),
        }
    }
    if messages.last().map(role) != Some("model") {
        out.text.extend([start, "model\n"]);
    }
    out
}

fn role(message: &Message) -> &'static str {
    match message {
        Message::System(_) => "developer",
        Message::User(_) => "user",
        Message::Assistant(_) | Message::ToolResult { .. } => "model",
    }
}

fn joined_text(turn: &[Message]) -> String {
    trim(&joined(turn)).to_owned()
}

fn write_model_turn(Rendered { text, label_spans, .. }: &mut Rendered, turn: &[Message], end: &str) {
    let mut unanswered: &[Call] = &[];
    for message in turn {
        match message {
            Message::Assistant(reply) => {
                let start = text.len();
                text.push_str(trim(&reply.text));
                for Call { name, arguments } in &reply.calls {
                    text.extend([CALL[0], "call:", name, &values::object(arguments), CALL[1]]);
                }
                text.push_str(if reply.calls.is_empty() { end } else { RESULT[0] });
                label_spans.extend(reply.trainable.then_some(start..text.len()));
                unanswered = &reply.calls;
            }
            Message::ToolResult { name, content } => {
                let next_call = unanswered.split_off_first().map(|call| &call.name);
                let name = name.as_ref().or(next_call).map_or("", String::as_str);
                let opener = if text.ends_with(RESULT[0]) { "" } else { RESULT[0] };
                text.extend([opener, "response:", name, "{value:", ESCAPE, content, ESCAPE, "}", RESULT[1]]);
            }
            Message::System(_) | Message::User(_) => {}
        }
    }
}
