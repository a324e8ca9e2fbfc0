//! Conversations with tools, and the prompt formats that spell them.
//!
//! A model must be served the prompt that it was trained on, so each format renders a
//! [`Conversation`] three times: here for training, and as a Go and a Jinja template that make servers
//! write the same bytes. A [`Format`] is a handle on one folder of `formats/`.

mod answer;
mod conversation;
mod format;
mod formats;
mod json;
mod lookup;
mod openai;
mod parse;
mod python_client;
mod reply_kind;
mod schema;
mod served;
mod tagged;
mod template;
mod text;
mod tool_runner;

pub use answer::{Answer, AnswerError, Answerer, Flaw};
pub use conversation::{Call, Conversation, Message, Reply};
pub use format::{Format, OllamaPrompt, Rendered, Server};
pub use lookup::{MissingMarker, ModelFile, UnknownFormat};
pub use openai::Dialect;
pub use reply_kind::ReplyKind;
pub use schema::{SchemaError, Tool};
pub use tool_runner::ToolRunner;

/// Raised whenever a conversation renders to other bytes, so that stored renderings are not reused.
pub const RENDERER_VERSION: u32 = 1;
