//! The trait that a prompt format implements, and the handle through which all other code uses one.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::lookup::Detection;
use crate::parse::split_reasoning;
use crate::{Answer, Conversation, Tool};

/// The server whose spelling of tools and order of arguments a model learns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Server {
    #[default]
    Ollama,
    LlamaServer,
}

/// A conversation as the model reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rendered {
    /// The text without BOS, which the tokenizer adds.
    pub text: String,
    /// The loss mask: the bytes of each labelled model turn, from after its header to the end of its closing marker.
    pub label_spans: Vec<Range<usize>>,
    /// The places of the labelled replies that have no span, because the history shows them, or their prompts, otherwise
    /// than the model wrote and saw them. [`Conversation::with_labels_on`] gives the example that teaches them.
    pub rewritten: Vec<usize>,
}

/// What makes Ollama send a format's prompt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OllamaPrompt {
    Template(String),
    /// One of Ollama's built-in renderers. It writes BOS itself, and has no place for a default system prompt.
    Renderer(&'static str),
}

/// Everything that differs between prompt formats. No method has a default, so a new format must answer each.
///
/// Adapters have learned the bytes that `render` gives, so those never change: other wording is another format.
pub(crate) trait PromptFormat: Sync {
    /// The value of `model.format`, which is also stored with runs and hashed into fingerprints.
    fn name(&self) -> &'static str;

    /// The name as prose spells it.
    fn title(&self) -> &'static str;

    /// How to detect the models that use this format though their family's default is another.
    fn detection(&self) -> Option<Detection>;

    fn markers(&self) -> Markers;

    /// Whether [`Server`] changes the text.
    fn varies_by_server(&self) -> bool;

    /// The same format with thinking on, which may be itself. `None` if it has no place for reasoning.
    fn with_thinking(&self) -> Option<Format>;

    fn thinks(&self) -> bool;

    /// What in a conversation the format cannot teach, if anything.
    fn obstacle(&self, conversation: &Conversation) -> Option<&'static str>;

    fn render(&self, conversation: &Conversation, server: Server) -> Rendered;

    /// Reads a generation, less its reasoning and its stop token.
    fn parse(&self, generation: &str, cut_off: bool, tools: &[Tool]) -> Answer;

    /// What makes Ollama send what `render` gives.
    fn ollama_prompt(&self, default_system: &str) -> OllamaPrompt;

    /// The name of Ollama's built-in parser for the calls, where it cannot infer one from the template.
    fn ollama_parser(&self) -> Option<&'static str>;

    /// The Jinja template that makes transformers and llama-server send what `render` gives.
    fn jinja_template(&self, server: Server, default_system: &str, bos: bool) -> String;
}

/// The strings that give a prompt its structure. [`Format`]'s methods of the same names describe them.
#[derive(Clone, Copy)]
pub(crate) struct Markers {
    pub turn_markers: [&'static str; 2],
    pub call_markers: &'static [&'static str],
    pub call_opener: Option<&'static str>,
    pub reasoning_markers: Option<[&'static str; 2]>,
    pub stop_tokens: &'static [&'static str],
    pub bos_token: Option<&'static str>,
    pub eos_token: Option<&'static str>,
    /// Whether a model whose tokenizer lacks the markers may learn them as plain text.
    pub may_be_plain_text: bool,
    pub hidden_parameters: &'static [&'static str],
    pub allows_text_with_calls: bool,
}

impl Markers {
    /// The markers of a format that has tokens for its turns, and for nothing else.
    pub const fn of_turns(turn_markers: [&'static str; 2], stop_tokens: &'static [&'static str]) -> Self {
        Self {
            turn_markers,
            call_markers: &[],
            call_opener: None,
            reasoning_markers: None,
            stop_tokens,
            bos_token: None,
            eos_token: None,
            may_be_plain_text: false,
            hidden_parameters: &[],
            allows_text_with_calls: true,
        }
    }
}

/// A prompt format. Ask it for a property, rather than comparing it with a named format.
#[derive(Clone, Copy)]
pub struct Format(pub(crate) &'static dyn PromptFormat);

impl Format {
    /// The value of `model.format`.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    /// The name as prose spells it.
    pub fn title(self) -> &'static str {
        self.0.title()
    }

    /// Whether the text depends on the [`Server`].
    pub fn varies_by_server(self) -> bool {
        self.0.varies_by_server()
    }

    /// The format of the same name with thinking on. `None` if it has no place for reasoning.
    pub fn with_thinking(self) -> Option<Self> {
        self.0.with_thinking()
    }

    /// Whether the prompt asks for reasoning, and the labels hold it.
    pub fn thinks(self) -> bool {
        self.0.thinks()
    }

    /// What in a conversation the format cannot teach, if anything.
    pub fn obstacle(self, conversation: &Conversation) -> Option<&'static str> {
        self.0.obstacle(conversation)
    }

    /// The training text if the model speaks last, and otherwise the prompt for its next turn.
    pub fn render(self, conversation: &Conversation) -> Rendered {
        self.render_for(Server::Ollama, conversation)
    }

    /// [`Self::render`], in the spelling of `server`.
    pub fn render_for(self, server: Server, conversation: &Conversation) -> Rendered {
        self.0.render(conversation, server)
    }

    /// Reads what a model wrote, less its stop token. `cut_off` says that it had not written one yet.
    pub fn parse(self, generation: &str, cut_off: bool, tools: &[Tool]) -> Answer {
        let split = self.reasoning_markers().and_then(|markers| split_reasoning(generation, markers));
        let (reasoning, answer) = split.unwrap_or(("", generation));
        Answer { reasoning: reasoning.to_owned(), ..self.0.parse(answer, cut_off, tools) }
    }

    /// A Modelfile's `TEMPLATE` or `RENDERER`, with which Ollama sends what [`Self::render`] gives. In a template, a
    /// chat that opens with no system message gets `default_system`.
    pub fn ollama_prompt(self, default_system: &str) -> OllamaPrompt {
        self.0.ollama_prompt(default_system)
    }

    /// Whether Ollama prompts with a built-in renderer.
    pub fn has_ollama_renderer(self) -> bool {
        matches!(self.ollama_prompt(""), OllamaPrompt::Renderer(_))
    }

    /// A Modelfile's `PARSER`, where Ollama cannot work one out from the template.
    pub fn ollama_parser(self) -> Option<&'static str> {
        self.0.ollama_parser()
    }

    /// The chat template with which transformers and llama-server send what [`Self::render_for`] gives.
    /// With `bos` it writes that token too.
    pub fn jinja_template(self, server: Server, default_system: &str, bos: bool) -> String {
        self.0.jinja_template(server, default_system, bos)
    }

    /// The markers that open and close a turn.
    pub fn turn_markers(self) -> [&'static str; 2] {
        self.0.markers().turn_markers
    }

    /// The control tokens within a turn. A server's parser must see them in the output.
    pub fn call_markers(self) -> &'static [&'static str] {
        self.0.markers().call_markers
    }

    /// The one of [`Self::call_markers`] that opens a call. `None` if calls stand in plain-text tags.
    pub fn call_opener(self) -> Option<&'static str> {
        self.0.markers().call_opener
    }

    /// The markers that open and close reasoning, which a model may write even with thinking off.
    pub fn reasoning_markers(self) -> Option<[&'static str; 2]> {
        self.0.markers().reasoning_markers
    }

    /// The names of the parameters that a tool's declaration leaves out.
    pub fn hidden_parameters(self) -> &'static [&'static str] {
        self.0.markers().hidden_parameters
    }

    /// Whether a reply that calls may have text too.
    pub fn allows_text_with_calls(self) -> bool {
        self.0.markers().allows_text_with_calls
    }

    /// The tokens that end the model's turn.
    pub fn stop_tokens(self) -> &'static [&'static str] {
        self.0.markers().stop_tokens
    }

    /// The token that the tokenizer must put before every prompt. With `None` it is the tokenizer's own
    /// choice: a prompt starts with BOS exactly if the post-processor in `tokenizer.json` adds one.
    pub fn bos_token(self) -> Option<&'static str> {
        self.0.markers().bos_token
    }

    /// The end-of-text token, which ends a generation even if the model's config does not list it.
    pub fn eos_token(self) -> Option<&'static str> {
        self.0.markers().eos_token
    }

    /// The tokens that no text may spell, since a server reads them as structure wherever they stand.
    pub fn control_tokens(self) -> impl Iterator<Item = &'static str> {
        let ends = self.bos_token().into_iter().chain(self.eos_token());
        self.turn_markers().into_iter().chain(ends).chain(self.call_markers().iter().copied())
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.thinks()) == (other.name(), other.thinks())
    }
}

impl Eq for Format {}

impl Hash for Format {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.title())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
