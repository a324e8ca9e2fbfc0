//! The Modelfile, from which Ollama creates the exported model.

use serde::Serialize;
use tooltune_weights::Architecture;

use crate::{Options, Prompting, Result};

const QUOTES: &str = r#"""""#;

/// What a Modelfile says, under the names of Ollama's `/api/create`.
#[derive(Clone, Debug, Serialize)]
pub struct Modelfile {
    template: String,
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
        let Prompting { format, system, .. } = options.prompting;
        // A template has escapes, so it takes a system prompt that the Modelfile's own quotes could not hold.
        let is_plain = |c: char| c.is_ascii_graphic() || c.is_alphanumeric() || matches!(c, ' ' | '\n');
        let is_quotable =
            system.chars().all(is_plain) && !system.contains(QUOTES) && system.trim_matches('"') == system;
        Ok(Self {
            template: format.ollama_template(if is_quotable { "" } else { system }),
            system: (is_quotable && !system.is_empty()).then(|| system.to_owned()),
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
        lines.push(format!("TEMPLATE {QUOTES}{}{QUOTES}\n", self.template));
        lines.extend(
            quotable_parts(&self.license).iter().map(|part| format!("LICENSE {QUOTES}{part}{QUOTES}")),
        );
        lines.join("\n") + "\n"
    }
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
