//! Hermes tags: JSON calls in `<tool_call>`, and results in `<tool_response>`.
//!
//! Formats whose models have no syntax of their own for calls share this one, and differ only in their [`Turns`].

mod plain;
mod syntax;
mod turns;

pub(crate) use syntax::{GO_REPLY, JINJA_REPLY, write_reply};
pub(crate) use turns::Turns;
