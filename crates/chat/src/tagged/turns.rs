//! Prompts made of marked turns, with calls and results in their tags.
//!
//! The renderer and the two templates beside it follow each other step by step: change them together.

use super::syntax::{GO_REPLY, JINJA_REPLY, TOOLS_PREAMBLE, write_reply};
use crate::json::{self, Style};
use crate::{Conversation, Message, Rendered, Server, template};

/// The Go template. A final assistant message stays open, which is how a client has the model continue it.
const GO: &str = include_str!("ollama.tmpl");
const JINJA: &str = include_str!("chat.jinja");

/// The markers and role names that tell one format from another.
pub(crate) struct Turns {
    pub start: &'static str,
    pub end: &'static str,
    pub system: &'static str,
    pub model: &'static str,
}

impl Turns {
    pub fn render(&self, conversation: &Conversation, server: Server) -> Rendered {
        let mut prompt = Prompt { turns: self, out: Rendered::default(), role: None, labels_from: None };
        let mut messages = conversation.messages.as_slice();

        while let [Message::System(text), rest @ ..] = messages {
            if !text.is_empty() {
                prompt.continue_as(self.system, "\n\n").push_str(text);
            }
            messages = rest;
        }
        if !conversation.tools.is_empty() {
            let text = prompt.continue_as(self.system, "\n\n");
            text.push_str(TOOLS_PREAMBLE);
            for tool in &conversation.tools {
                text.push('\n');
                match server {
                    Server::Ollama => text.push_str(tool.ollama_json()),
                    Server::LlamaServer => json::write(text, &tool.as_declared(), Style::Declared),
                }
            }
        }

        let mut after_result = false;
        for message in messages {
            match message {
                Message::System(text) => prompt.continue_as(self.system, "\n\n").push_str(text),
                Message::User(text) => prompt.continue_as("user", "\n\n").push_str(text),
                Message::ToolResult { content, .. } => {
                    let text = prompt.continue_as("user", if after_result { "\n" } else { "\n\n" });
                    text.extend(["<tool_response>\n", content, "\n</tool_response>"]);
                }
                Message::Assistant(reply) => {
                    let start = prompt.continue_as(self.model, "\n\n").len();
                    if reply.trainable {
                        prompt.labels_from.get_or_insert(start);
                    }
                    write_reply(&mut prompt.out.text, reply, &conversation.tools, server);
                }
            }
            after_result = matches!(message, Message::ToolResult { .. });
        }

        if prompt.role == Some(self.model) {
            prompt.close_turn();
        } else {
            prompt.continue_as(self.model, "");
        }
        prompt.out
    }

    pub fn ollama_template(&self, default_system: &str) -> String {
        template::go(&self.fill_in(GO).replace("@REPLY@", GO_REPLY.trim_end()), default_system)
    }

    pub fn jinja_template(&self, server: Server, default_system: &str, bos: bool) -> String {
        let text = self.fill_in(JINJA).replace("@REPLY@", JINJA_REPLY);
        template::jinja(&template::with_json_macros(&text, server), default_system, bos)
    }

    fn fill_in(&self, template: &str) -> String {
        template
            .replace("@START@", self.start)
            .replace("@END@", self.end)
            .replace("@SYSTEM@", self.system)
            .replace("@MODEL@", self.model)
            .replace("@PREAMBLE@", TOOLS_PREAMBLE)
    }
}

/// A prompt being written, with its last turn still open.
struct Prompt<'a> {
    turns: &'a Turns,
    out: Rendered,
    role: Option<&'static str>,
    labels_from: Option<usize>,
}

impl Prompt<'_> {
    /// Goes on in the open turn, after `separator`, if that turn is `role`'s; otherwise opens one.
    fn continue_as(&mut self, role: &'static str, separator: &str) -> &mut String {
        if self.role == Some(role) {
            self.out.text.push_str(separator);
        } else {
            if self.role.is_some() {
                self.close_turn();
                self.out.text.push('\n');
            }
            self.out.text.extend([self.turns.start, role, "\n"]);
            self.role = Some(role);
        }
        &mut self.out.text
    }

    fn close_turn(&mut self) {
        self.out.text.push_str(self.turns.end);
        if let Some(start) = self.labels_from.take() {
            self.out.label_spans.push(start..self.out.text.len());
        }
    }
}
