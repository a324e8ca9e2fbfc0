//! The registry of prompt formats. Each is a folder here that implements [`crate::format::PromptFormat`].

mod chatml;
mod function_gemma;
mod gemma;
mod gemma4;
mod llama3;
mod qwen;

use crate::Format;

impl Format {
    /// Every format, with thinking off. The first is the default, and of several that a tokenizer fits, an error suggests the earliest.
    pub const ALL: [Self; 9] = [
        Self::GEMMA,
        Self::FUNCTION_GEMMA,
        Self::CHATML,
        Self::QWEN2_5,
        Self::QWEN3,
        Self::QWEN3_INSTRUCT,
        Self::LLAMA3,
        Self::GEMMA4_SMALL,
        Self::GEMMA4_LARGE,
    ];
}
