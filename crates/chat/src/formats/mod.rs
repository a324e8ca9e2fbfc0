//! The registry of prompt formats. Each is a folder here that implements [`crate::format::PromptFormat`].

mod chatml;
mod function_gemma;
mod gemma;

use crate::Format;

impl Format {
    /// Every format. The first is the default, and of several that a tokenizer fits, an error suggests the earliest.
    pub const ALL: [Self; 3] = [Self::GEMMA, Self::FUNCTION_GEMMA, Self::CHATML];
}

// TEMPORARY: use Format::GEMMA, Format::FUNCTION_GEMMA and Format::CHATML
#[allow(non_upper_case_globals)]
impl Format {
    pub const Gemma: Self = Self::GEMMA;
    pub const FunctionGemma: Self = Self::FUNCTION_GEMMA;
    pub const ChatMl: Self = Self::CHATML;
}
