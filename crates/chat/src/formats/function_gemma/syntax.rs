//! The markers and the fixed text of FunctionGemma's prompts. Each pair opens and closes.

pub(super) const TURN: [&str; 2] = ["<start_of_turn>", "<end_of_turn>"];
pub(super) const DECLARATION: [&str; 2] = ["<start_function_declaration>", "<end_function_declaration>"];
pub(super) const CALL: [&str; 2] = ["<start_function_call>", "<end_function_call>"];
/// The model writes the first of these after its calls, and stops there.
pub(super) const RESULT: [&str; 2] = ["<start_function_response>", "<end_function_response>"];
pub(super) const ESCAPE: &str = "<escape>";

/// The system prompt that the base model expects with tools.
pub(super) const PREAMBLE: &str = "You are a model that can do function calling with the following functions";
