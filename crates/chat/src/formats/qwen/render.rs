//! Writes Qwen's prompts.
//!
//! This renderer and the two templates beside it follow each other step by step: change them together.

use super::{AFTER_TOOLS, BEFORE_TOOLS, Qwen, THINK, TURN, Thinking};
use crate::json::{self, Style};
use crate::tagged::write_reply;
use crate::text::{are_joined, joined, opening_len, past_len, trim};
use crate::{Conversation, Message, Rendered, Server, Tool};

pub(super) fn render(
    format: &Qwen,
    Conversation { tools, messages }: &Conversation,
    server: Server,
) -> Rendered {
    let [start, end] = TURN;
    let mut out = Rendered::default();
    let (opening, past) = (opening_len(messages), past_len(messages));
    let system = match opening {
        0 => (!format.own_system.is_empty()).then(|| format.own_system.to_owned()),
        _ => Some(joined(&messages[..opening])),
    };
    let paragraphs = Vec::from_iter(system.into_iter().chain(tool_list(tools, server)));
    if !paragraphs.is_empty() {
        out.text.extend([start, "system\n", &paragraphs.join("\n\n"), end, "\n"]);
    }

    let is_result = |message: &Message| matches!(message, Message::ToolResult { .. });
    let mut index = opening;
    for turn in messages[opening..].chunk_by(|a, b| are_joined(a, b) || is_result(a) && is_result(b)) {
        match &turn[0] {
            Message::System(_) => out.text.extend([start, "system\n", &joined(turn)]),
            Message::User(_) => out.text.extend([start, "user\n", &joined(turn)]),
            Message::ToolResult { .. } => {
                out.text.extend([start, "user"]);
                for result in turn {
                    if let Message::ToolResult { content, .. } = result {
                        out.text.extend(["\n<tool_response>\n", content, "\n</tool_response>"]);
                    }
                }
            }
            Message::Assistant(reply) => {
                let is_last = index + 1 == messages.len();
                out.text.extend([start, "assistant\n"]);
                if format.thinking == Thinking::Off && is_last {
                    write_think_block(&mut out.text, "");
                }
                let labels_from = out.text.len();
                let is_as_written = match format.thinking {
                    Thinking::Never => true,
                    Thinking::Off => is_last,
                    Thinking::On => is_last || index >= past && !reply.reasoning.is_empty(),
                };
                if format.thinking == Thinking::On && is_as_written {
                    write_think_block(&mut out.text, &reply.reasoning);
                }
                write_reply(&mut out.text, reply, tools, server);
                match (reply.trainable, is_as_written) {
                    (true, true) => out.label_spans.push(labels_from..out.text.len() + end.len()),
                    (true, false) => out.rewritten.push(index),
                    (false, _) => {}
                }
                if is_last {
                    out.text.push_str(end);
                    return out;
                }
            }
        }
        out.text.extend([end, "\n"]);
        index += turn.len();
    }
    out.text.extend([start, "assistant\n"]);
    if format.thinking == Thinking::Off {
        write_think_block(&mut out.text, "");
    }
    out
}

fn tool_list(tools: &[Tool], server: Server) -> Option<String> {
    let mut text = String::from(BEFORE_TOOLS);
    for tool in tools {
        text.push('\n');
        json::write(&mut text, &tool.wrapped(server), Style::Declared);
    }
    (!tools.is_empty()).then(|| text + AFTER_TOOLS)
}

fn write_think_block(out: &mut String, reasoning: &str) {
    out.extend([THINK[0], "\n", trim(reasoning), "\n", THINK[1], "\n\n"]);
}
