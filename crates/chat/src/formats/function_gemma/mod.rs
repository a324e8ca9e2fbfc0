//! FunctionGemma's prompts: tools are declared in a `developer` turn, and results stay in the model's.

mod parse;
mod render;
mod syntax;
mod values;

use crate::format::{Markers, PromptFormat};
use crate::lookup::Detection;
use crate::{Answer, Conversation, Format, ModelFile, OllamaPrompt, Rendered, Server, Tool, template};
use syntax::{CALL, DECLARATION, ESCAPE, PREAMBLE, RESULT, TURN};

const CALL_MARKERS: &[&str] =
    &[DECLARATION[0], DECLARATION[1], CALL[0], CALL[1], RESULT[0], RESULT[1], ESCAPE];

struct FunctionGemma;

impl Format {
    pub const FUNCTION_GEMMA: Self = Self(&FunctionGemma);
}

impl PromptFormat for FunctionGemma {
    fn name(&self) -> &'static str {
        "functiongemma"
    }

    fn title(&self) -> &'static str {
        "FunctionGemma"
    }

    /// Only its tokenizer tells FunctionGemma from Gemma.
    fn detection(&self) -> Option<Detection> {
        let matches = |json: &str| CALL_MARKERS.iter().all(|marker| json.contains(marker));
        Some(Detection { instead_of: Format::GEMMA, file: ModelFile::Tokenizer, matches })
    }

    fn markers(&self) -> Markers {
        Markers {
            call_markers: CALL_MARKERS,
            call_opener: Some(CALL[0]),
            bos_token: Some("<bos>"),
            eos_token: Some("<eos>"),
            ..Markers::of_turns(TURN, &[TURN[1], RESULT[0]])
        }
    }

    fn varies_by_server(&self) -> bool {
        false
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

    fn render(&self, conversation: &Conversation, _: Server) -> Rendered {
        render::render(conversation)
    }

    fn parse(&self, generation: &str, cut_off: bool, tools: &[Tool]) -> Answer {
        Answer::read(generation, cut_off, tools, parse::read_calls)
    }

    fn ollama_prompt(&self, default_system: &str) -> OllamaPrompt {
        OllamaPrompt::Template(template::go(
            &include_str!("ollama.tmpl").replace("@PREAMBLE@", PREAMBLE),
            default_system,
        ))
    }

    fn ollama_parser(&self) -> Option<&'static str> {
        Some("functiongemma")
    }

    fn jinja_template(&self, _: Server, default_system: &str, bos: bool) -> String {
        template::jinja(&include_str!("chat.jinja").replace("@PREAMBLE@", PREAMBLE), default_system, bos)
    }
}
