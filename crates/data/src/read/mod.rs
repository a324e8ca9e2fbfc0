//! Reads a file as rows, and a row of any shape as a conversation.

pub(crate) mod rows;
pub(crate) mod shapes;
