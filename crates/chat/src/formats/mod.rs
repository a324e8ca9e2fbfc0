//! The registry of prompt formats. Each is a folder here that implements [`crate::format::PromptFormat`].

mod chatml;
mod function_gemma;
mod gemma;

use crate::Format;

impl Format {
    /// Every format. The first is the default, and of several that a tokenizer fits, an error suggests the earliest.
    pub const ALL: [Self; 3] = [Self::GEMMA, Self::FUNCTION_GEMMA, Self::CHATML];
}
