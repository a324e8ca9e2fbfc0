//! Gemma 4's prompts, as the renderer that Ollama 0.24 imposes on this architecture writes them.

mod declaration;
mod parse;
mod render;
mod syntax;
mod values;

use crate::format::{Markers, PromptFormat};
use crate::lookup::Detection;
use crate::{Answer, Conversation, Format, Message, OllamaPrompt, Rendered, Server, Tool, template};
use syntax::{CALL, CHANNEL, DECLARATION, QUOTE, RESULT, THINK, THOUGHT, TURN};

const CALL_MARKERS: &[&str] = &[
    DECLARATION[0],
    DECLARATION[1],
    CALL[0],
    CALL[1],
    RESULT[0],
    RESULT[1],
    QUOTE,
    CHANNEL[0],
    CHANNEL[1],
    THINK,
];

struct Gemma4 {
    /// From 12B up, a prompt with thinking off ends with an empty thought, which past turns lack.
    is_large: bool,
    thinks: bool,
}

impl Format {
    pub const GEMMA4_SMALL: Self = Self(&Gemma4 { is_large: false, thinks: false });
    pub const GEMMA4_LARGE: Self = Self(&Gemma4 { is_large: true, thinks: false });
}

impl PromptFormat for Gemma4 {
    /// The name is also that of Ollama's renderer.
    fn name(&self) -> &'static str {
        if self.is_large { "gemma4-large" } else { "gemma4-small" }
    }

    fn title(&self) -> &'static str {
        if self.is_large { "Gemma 4" } else { "Gemma 4 E" }
    }

    fn detection(&self) -> Option<Detection> {
        None
    }

    fn markers(&self) -> Markers {
        Markers {
            call_markers: CALL_MARKERS,
            call_opener: Some(CALL[0]),
            reasoning_markers: Some([THOUGHT, CHANNEL[1]]),
            bos_token: Some("<bos>"),
            eos_token: Some("<eos>"),
            hidden_parameters: &declaration::SKIPPED_NAMES,
            ..Markers::of_turns(TURN, &[TURN[1], RESULT[0]])
        }
    }

    fn varies_by_server(&self) -> bool {
        false
    }

    fn with_thinking(&self) -> Option<Format> {
        Some(match self.is_large {
            true => Format(&Gemma4 { is_large: true, thinks: true }),
            false => Format(&Gemma4 { is_large: false, thinks: true }),
        })
    }

    fn thinks(&self) -> bool {
        self.thinks
    }

    fn obstacle(&self, conversation: &Conversation) -> Option<&'static str> {
        let is_apart = |pair: &[Message]| {
            matches!(pair, [Message::System(_) | Message::User(_), Message::ToolResult { .. }])
        };
        conversation.messages.windows(2).any(is_apart).then_some("message between a call and its result")
    }

    fn render(&self, conversation: &Conversation, _: Server) -> Rendered {
        render::render(self, conversation)
    }

    fn parse(&self, generation: &str, cut_off: bool, tools: &[Tool]) -> Answer {
        Answer::read(generation, cut_off, tools, parse::read_calls)
    }

    fn ollama_prompt(&self, _: &str) -> OllamaPrompt {
        OllamaPrompt::Renderer(self.name())
    }

    /// The parser decides whether Ollama asks a model to think.
    fn ollama_parser(&self) -> Option<&'static str> {
        Some(if self.thinks { "gemma4" } else { "gemma4-no-thinking" })
    }

    fn jinja_template(&self, _: Server, default_system: &str, bos: bool) -> String {
        let text = [include_str!("declaration.jinja"), include_str!("chat.jinja")]
            .concat()
            .replace("@LARGE@", &self.is_large.to_string())
            .replace("@THINKS@", &self.thinks.to_string());
        template::jinja(&text, default_system, bos)
    }
}
