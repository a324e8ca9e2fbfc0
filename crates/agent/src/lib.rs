//! A user's own tools: importing them, making data for them, and running a model with them.

mod allowed;
mod catalog;
mod error;
mod import;
mod mcp;
mod nushell;
mod process;
mod session;
mod synth;
mod toolbox;

pub use allowed::AllowedTools;
pub use catalog::{Catalog, Entry, Filter};
pub use error::{AgentError, Result};
pub use import::{read_catalog, read_listing};
pub use mcp::McpAddress;
pub use process::Environment;
pub use session::{CallStatus, ChatModel, Event, Exchange, Operator, Session, Step, Tier};
pub use synth::{
    Kind, Material, Round, SynthOptions, SynthReport, TEST_FILE, TRAIN_FILE, Teacher, synthesize,
};
pub use toolbox::{Limits, Sources, Toolbox};
