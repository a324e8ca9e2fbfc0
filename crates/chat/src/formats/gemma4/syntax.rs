//! The markers of Gemma 4's prompts. Each pair opens and closes.

pub(super) const TURN: [&str; 2] = ["<|turn>", "<turn|>"];
pub(super) const DECLARATION: [&str; 2] = ["<|tool>", "<tool|>"];
pub(super) const CALL: [&str; 2] = ["<|tool_call>", "<tool_call|>"];
/// The model writes the first of these after its calls, and stops there.
pub(super) const RESULT: [&str; 2] = ["<|tool_response>", "<tool_response|>"];
pub(super) const QUOTE: &str = "<|\"|>";
pub(super) const CHANNEL: [&str; 2] = ["<|channel>", "<channel|>"];
/// The opening of the channel that holds reasoning.
pub(super) const THOUGHT: &str = "<|channel>thought";
/// In the system turn, this asks for reasoning.
pub(super) const THINK: &str = "<|think|>";

/// Whether Ollama's parser reads this character in a key that has no quotes.
pub(super) fn is_bare(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}
