//! A user's own tools: importing them, making data for them, and running a model with them.

mod catalog;
mod error;
mod listing;
mod mcp;
mod nushell;
mod process;
mod session;
mod synth;
mod toolbox;

pub use catalog::{Catalog, Entry, Filter};
pub use error::{AgentError, Result};
pub use listing::read_listing;
pub use mcp::McpAddress;
pub use process::Environment;
pub use session::{CallStatus, ChatModel, Event, Exchange, Operator, Session, Step, Tier};
pub use synth::{Kind, SynthData, SynthOptions, Teacher, from_teacher, from_templates};
pub use toolbox::{Limits, Sources, Toolbox};
