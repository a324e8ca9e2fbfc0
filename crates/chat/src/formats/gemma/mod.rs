//! Gemma 3's turns, with calls in Hermes tags.

use crate::format::{Markers, PromptFormat};
use crate::lookup::Detection;
use crate::tagged::Turns;
use crate::{Answer, Conversation, Format, OllamaPrompt, Rendered, Server, Tool};

/// Gemma has no system role: the system prompt and the tools open the first user turn.
const TURNS: Turns = Turns { start: "<start_of_turn>", end: "<end_of_turn>", system: "user", model: "model" };

struct Gemma;

impl Format {
    pub const GEMMA: Self = Self(&Gemma);
}

impl PromptFormat for Gemma {
    fn name(&self) -> &'static str {
        "gemma"
    }

    fn title(&self) -> &'static str {
        "Gemma"
    }

    fn detection(&self) -> Option<Detection> {
        None
    }

    fn markers(&self) -> Markers {
        Markers {
            bos_token: Some("<bos>"),
            // The `config.json` of unsloth's copies does not list it among the ends.
            eos_token: Some("<eos>"),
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
