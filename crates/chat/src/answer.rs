//! What a model answers, and whatever can be asked for answers.

use std::error::Error;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Call, Conversation};

/// Why the prompt with this index got no answer.
#[derive(Debug)]
pub struct AnswerError {
    pub prompt: usize,
    pub cause: Box<dyn Error + Send + Sync>,
}

/// A model: in our engine, or behind a server.
pub trait Answerer {
    /// The model's name, for reports and errors.
    fn name(&self) -> String;

    /// The model's next turn in each conversation. `progress` gets the number that are done.
    ///
    /// Failing to get an answer is an error, and never an answer.
    fn answer(
        &self,
        prompts: &[&Conversation],
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Answer>, AnswerError>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// What the model thought first, without its markers.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The rest of the generation or, from a server, what it did not take for calls.
    pub text: String,
    pub calls: Vec<Call>,
    pub flaw: Option<Flaw>,
    /// Whether the limit on tokens ended the generation.
    pub cut_off: bool,
    /// The probability that the answer opens with a call's first token. Only our own engine knows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_probability: Option<f32>,
}

impl Answer {
    /// An answer with no reasoning.
    pub fn new(text: String, calls: Vec<Call>, flaw: Option<Flaw>, cut_off: bool) -> Self {
        Self { reasoning: String::new(), text, calls, flaw, cut_off, call_probability: None }
    }
}

/// What makes an answer malformed: it is neither calls that a client could run, nor a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    BadCall,
    UnclosedCall,
    MarkdownCall,
    UntaggedCall,
    UnparsedCall,
    Empty,
    Loop,
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BadCall => "a call does not read as a name and an object of arguments",
            Self::UnclosedCall => "a call is never closed",
            Self::MarkdownCall => "a call in a Markdown block",
            Self::UntaggedCall => "a call outside its tags",
            Self::UnparsedCall => "a call that the server left in the text",
            Self::Empty => "no text and no call",
            Self::Loop => "it repeats itself until it is cut off",
        })
    }
}
