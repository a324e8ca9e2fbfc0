//! Writes Llama 3's prompts.
//!
//! This renderer and the two templates beside it follow each other step by step: change them together.

use super::{BEFORE_TOOLS, DATES, END, HEADER};
use crate::json::{self, Style};
use crate::text::{are_joined, joined, opening_len, trim};
use crate::{Conversation, Message, Rendered, Reply, Server, Tool};

pub(super) fn render(Conversation { tools, messages }: &Conversation, server: Server) -> Rendered {
    let mut out = Rendered::default();
    let text = &mut out.text;
    let (opening, rest) = messages.split_at(opening_len(messages));
    let environment = if tools.is_empty() { "" } else { "Environment: ipython\n" };
    open(text, "system").extend([environment, DATES, trim(&joined(opening)), END]);

    let mut turns = rest.chunk_by(are_joined).peekable();
    if !tools.is_empty() {
        open(text, "user").push_str(BEFORE_TOOLS);
        for tool in tools {
            json::write_indented(text, &tool.wrapped(server), "\n");
            text.push_str("\n\n");
        }
        let request = turns.next_if(|turn| matches!(turn[0], Message::User(_))).unwrap_or_default();
        text.extend([trim(&joined(request)), END]);
    }
    for turn in turns {
        match &turn[0] {
            Message::System(_) => open(text, "system").push_str(trim(&joined(turn))),
            Message::User(_) => open(text, "user").push_str(trim(&joined(turn))),
            Message::ToolResult { content, .. } => {
                json::write_string(open(text, "ipython"), content, Style::Call)
            }
            Message::Assistant(reply) => {
                let start = open(text, "assistant").len();
                write_reply(text, reply, tools, server);
                out.label_spans.extend(reply.trainable.then_some(start..text.len() + END.len()));
            }
        }
        text.push_str(END);
    }
    if !matches!(messages.last(), Some(Message::Assistant(_))) {
        open(text, "assistant");
    }
    out
}

fn open<'a>(text: &'a mut String, role: &str) -> &'a mut String {
    text.extend([HEADER[0], role, HEADER[1], "\n\n"]);
    text
}

/// A past reply of another model's may have several calls, and each gets a line.
fn write_reply(out: &mut String, reply: &Reply, tools: &[Tool], server: Server) {
    if reply.calls.is_empty() {
        out.push_str(trim(&reply.text));
    }
    for (index, call) in reply.calls.iter().enumerate() {
        out.extend([if index == 0 { "" } else { "\n" }, "{\"name\": "]);
        json::write_string(out, &call.name, Style::Call);
        out.push_str(", \"parameters\": ");
        json::write_arguments(out, call, tools, server);
        out.push('}');
    }
}
