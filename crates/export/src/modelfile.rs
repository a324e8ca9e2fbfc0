//! The Modelfile, from which Ollama creates the exported model.

use serde::Serialize;
use tooltune_chat::OllamaPrompt;
use tooltune_weights::Architecture;

use crate::{ExportError, Options, Prompting, Result};

const QUOTES: &str = r#"""""#;

/// What a Modelfile says, under the names of Ollama's `/api/create`.
#[derive(Clone, Debug, Serialize)]
pub struct Modelfile {
    #[serde(flatten)]
    prompt: OllamaPrompt,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parser: Option<&'static str>,
    parameters: Parameters,
    license: String,
}

#[derive(Clone, Debug, Serialize)]
struct Parameters {
    stop: &'static [&'static str],
    num_ctx: usize,
    repeat_penalty: u8,
    temperature: f32,
    top_k: u8,
    top_p: u8,
}

impl Modelfile {
    pub fn new(options: &Options, architecture: &Architecture) -> Result<Self> {
        let format = options.prompting.format;
        let (prompt, system) = prompt_and_system(options.prompting)?;
        Ok(Self {
            prompt,
            system: Some(system).filter(|system| !system.is_empty()),
            parser: format.ollama_parser(),
            parameters: Parameters {
                stop: format.stop_tokens(),
                num_ctx: options.num_ctx.min(architecture.max_position_embeddings),
                repeat_penalty: 1,
                temperature: options.temperature,
                // 0 keeps every token.
                top_k: u8::from(options.temperature == 0.0),
                top_p: 1,
            },
            license: options.licence_notice(architecture)?,
        })
    }

    pub fn context(&self) -> usize {
        self.parameters.num_ctx
    }

    /// The files from which the hub makes a model for `ollama run`, and `None` for each that it must lack. The hub has no
    /// file that names a renderer.
    pub fn hub_files(&self) -> [(&'static str, Option<String>); 3] {
        let template = match &self.prompt {
            OllamaPrompt::Template(template) => Some(template.clone()),
            OllamaPrompt::Renderer(_) => None,
        };
        let params = serde_json::to_string(&self.parameters).ok();
        [("template", template), ("system", self.system.clone()), ("params", params)]
    }

    /// The file's text. `gguf_name` is relative to the Modelfile, so the two can be moved together.
    pub fn text(&self, gguf_name: &str) -> String {
        let Parameters { stop, num_ctx, repeat_penalty, temperature, top_k, top_p } = self.parameters;
        let mut lines = vec![format!("FROM ./{gguf_name}"), String::new()];
        lines.extend(self.parser.map(|parser| format!("PARSER {parser}")));
        lines.extend(stop.iter().map(|stop| format!("PARAMETER stop \"{stop}\"")));
        lines.extend([
            format!("PARAMETER num_ctx {num_ctx}"),
            "# A call repeats names and values from the prompt, which the default of 1.1 punishes.".to_owned(),
            format!("PARAMETER repeat_penalty {repeat_penalty}"),
            "# As `tune eval` decodes. The OpenAI route puts in a temperature of 1, so only top_k 1 makes it greedy.".to_owned(),
            format!("PARAMETER temperature {temperature}"),
            format!("PARAMETER top_k {top_k}"),
            format!("PARAMETER top_p {top_p}"),
            String::new(),
        ]);
        lines.extend(self.system.iter().map(|system| format!("SYSTEM {QUOTES}{system}{QUOTES}\n")));
        lines.push(match &self.prompt {
            OllamaPrompt::Template(template) => format!("TEMPLATE {QUOTES}{template}{QUOTES}\n"),
            OllamaPrompt::Renderer(renderer) => format!("RENDERER {renderer}\n"),
        });
        lines.extend(
            quotable_parts(&self.license).iter().map(|part| format!("LICENSE {QUOTES}{part}{QUOTES}")),
        );
        lines.join("\n") + "\n"
    }
}

/// The `TEMPLATE` or `RENDERER`, and the `SYSTEM`, which may be empty.
pub(crate) fn prompt_and_system(
    Prompting { format, system, .. }: Prompting,
) -> Result<(OllamaPrompt, String)> {
    let is_plain = |c: char| c.is_ascii_graphic() || c.is_alphanumeric() || matches!(c, ' ' | '\n');
    if system.chars().all(is_plain) && !system.contains(QUOTES) && system.trim_matches('"') == system {
        return Ok((format.ollama_prompt(""), system.to_owned()));
    }
    match format.ollama_prompt(system) {
        // A template has escapes, so it takes a system prompt that the Modelfile's own quotes could not hold.
        template @ OllamaPrompt::Template(_) => Ok((template, String::new())),
        _ if system.contains(QUOTES) => Err(ExportError::Unquotable("three quotes in a row".to_owned())),
        renderer => match system.chars().find(|&c| is_dropped(c)) {
            Some(c) => Err(ExportError::Unquotable(format!("the character U+{:04X}", u32::from(c)))),
            // A renderer trims the text, so blanks may keep its own quotes apart from the Modelfile's.
            None => Ok((renderer, format!(" {system}\n"))),
        },
    }
}

/// Whether Ollama leaves this character out as it reads a Modelfile: controls, blanks beyond ASCII, and invisible marks.
fn is_dropped(c: char) -> bool {
    let is_invisible = matches!(
        c,
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
    );
    is_invisible || (c.is_control() || c.is_whitespace()) && !matches!(c, ' ' | '\t' | '\r' | '\n')
}

/// A Modelfile has no escapes, and a quoted value ends with the first line that ends in three quotes; the
/// next line would be read as an instruction. So such a line ends its part. Ollama takes any number of
/// licences, and shows them joined by line breaks.
fn quotable_parts(text: &str) -> Vec<String> {
    // Ollama drops unprintable characters before it looks, so none may hide the quotes here.
    let closes =
        |line: &&str| line.chars().filter(char::is_ascii_graphic).collect::<String>().ends_with(QUOTES);
    let lines: Vec<&str> = text.lines().flat_map(|line| line.split('\r')).collect();
    lines.split_inclusive(closes).map(|part| part.join("\n")).collect()
}
