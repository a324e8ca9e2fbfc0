//! Llama 3's own prompts: the tools stand in the first user turn, and a reply is text or one call in bare JSON.

mod render;

use serde_json::{Deserializer, Value};

use crate::format::{Markers, PromptFormat};
use crate::lookup::Detection;
use crate::template::{self, literal};
use crate::{Answer, Call, Conversation, Flaw, Format, ModelFile, OllamaPrompt, Rendered, Server, Tool};

const HEADER: [&str; 2] = ["<|start_header_id|>", "<|end_header_id|>"];
const END: &str = "<|eot_id|>";
/// An untuned model may put a call between these, as it does for its built-in tools.
const CODE: [&str; 2] = ["<|python_tag|>", "<|eom_id|>"];

/// The date is the default of Llama 3.1's template. That of 3.2 writes the day's, and so a prompt that was never trained.
const DATES: &str = "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n";
const BEFORE_TOOLS: &str = "Given the following functions, please respond with a JSON for a function call with its proper \
    arguments that best answers the given prompt.\n\nRespond in the format {\"name\": function name, \"parameters\": \
    dictionary of argument name and its value}.Do not use variables.\n\n";

struct Llama3;

impl Format {
    pub const LLAMA3: Self = Self(&Llama3);
}

impl PromptFormat for Llama3 {
    fn name(&self) -> &'static str {
        "llama3"
    }

    fn title(&self) -> &'static str {
        "Llama 3"
    }

    /// A model with ChatML's tokens too was tuned again in that format, as Hermes 3 was.
    fn detection(&self) -> Option<Detection> {
        let matches =
            |json: &str| json.contains(HEADER[0]) && !json.contains(Format::CHATML.turn_markers()[0]);
        Some(Detection { instead_of: Format::CHATML, file: ModelFile::Tokenizer, matches })
    }

    fn markers(&self) -> Markers {
        Markers {
            bos_token: Some("<|begin_of_text|>"),
            eos_token: Some("<|end_of_text|>"),
            allows_text_with_calls: false,
            ..Markers::of_turns([HEADER[0], END], &[END, CODE[1]])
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

    fn obstacle(&self, conversation: &Conversation) -> Option<&'static str> {
        let is_parallel = conversation.labelled_replies().any(|(_, reply)| reply.calls.len() > 1);
        is_parallel.then_some("parallel calls; model.format = \"chatml\" has them")
    }

    fn render(&self, conversation: &Conversation, server: Server) -> Rendered {
        render::render(conversation, server)
    }

    fn parse(&self, generation: &str, cut_off: bool, tools: &[Tool]) -> Answer {
        let generation = generation.strip_prefix(CODE[0]).unwrap_or(generation);
        Answer::read(generation, cut_off, tools, read_call)
    }

    fn ollama_prompt(&self, default_system: &str) -> OllamaPrompt {
        OllamaPrompt::Template(template::go(&fill_in(include_str!("ollama.tmpl")), default_system))
    }

    fn ollama_parser(&self) -> Option<&'static str> {
        None
    }

    fn jinja_template(&self, server: Server, default_system: &str, bos: bool) -> String {
        let text = template::with_json_macros(&fill_in(include_str!("chat.jinja")), server);
        template::jinja(&text, default_system, bos)
    }
}

fn fill_in(template: &str) -> String {
    template.replace("@DATES@", &literal(DATES)).replace("@BEFORE_TOOLS@", &literal(BEFORE_TOOLS))
}

/// Reads the call that `text` opens with. Like Ollama, it ends at that object's closing brace.
fn read_call(text: &str, calls: &mut Vec<Call>) -> Result<(), Flaw> {
    if !text.trim_start().starts_with('{') {
        return Ok(());
    }
    let read = Deserializer::from_str(text).into_iter::<Value>().next();
    let call = read.as_ref().and_then(|read| {
        let value = read.as_ref().ok()?;
        let arguments = value.get("parameters").or(value.get("arguments"))?.as_object()?.clone();
        Some(Call { name: value["name"].as_str()?.to_owned(), arguments })
    });
    match (call, read) {
        (Some(call), _) => calls.push(call),
        // An answer may be JSON too.
        _ if !text.contains("\"parameters\"") => {}
        (_, Some(Err(error))) if error.is_eof() => return Err(Flaw::UnclosedCall),
        _ => return Err(Flaw::BadCall),
    }
    Ok(())
}
