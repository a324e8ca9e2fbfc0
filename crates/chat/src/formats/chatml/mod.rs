//! ChatML's turns, with calls in Hermes tags.

use crate::format::{Markers, PromptFormat};
use crate::lookup::Detection;
use crate::tagged::Turns;
use crate::{Answer, Conversation, Format, OllamaPrompt, Rendered, Server, Tool};

const TURNS: Turns = Turns { start: "<|im_start|>", end: "<|im_end|>", system: "system", model: "assistant" };

struct ChatMl;

impl Format {
    pub const CHATML: Self = Self(&ChatMl);
}

impl PromptFormat for ChatMl {
    fn name(&self) -> &'static str {
        "chatml"
    }

    fn title(&self) -> &'static str {
        "ChatML"
    }

    fn detection(&self) -> Option<Detection> {
        None
    }

    fn markers(&self) -> Markers {
        Markers {
            // Llama 2 and TinyLlama have no ChatML tokens, and learn the markers as text.
            may_be_plain_text: true,
            ..Markers::of_turns([TURNS.start, TURNS.end], &[TURNS.end])
        }
    }

    fn varies_by_server(&self) -> bool {
        true
    }

    fn with_thinking(&self) -> Option<Format> {
        None
    }

    fn thinks(&self) -> bool {
        false
    }

    fn obstacle(&self, _: &Conversation) -> Option<&'static str> {
        None
    }

    fn render(&self, conversation: &Conversation, server: Server) -> Rendered {
        TURNS.render(conversation, server)
    }

    fn parse(&self, generation: &str, cut_off: bool, tools: &[Tool]) -> Answer {
        Answer::from_tagged_text(generation, cut_off, tools)
    }

    fn ollama_prompt(&self, default_system: &str) -> OllamaPrompt {
        OllamaPrompt::Template(TURNS.ollama_template(default_system))
    }

    fn ollama_parser(&self) -> Option<&'static str> {
        None
    }

    fn jinja_template(&self, server: Server, default_system: &str, bos: bool) -> String {
        TURNS.jinja_template(server, default_system, bos)
    }
}
