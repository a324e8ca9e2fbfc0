//! A file for each command. Each turns its flags into a library call, and shows the result.

pub mod bench;
pub mod chat;
pub mod compare;
pub mod completions;
pub mod doctor;
pub mod eval;
pub mod export;
pub mod import;
pub mod init;
pub mod inspect;
pub mod plan;
pub mod prepare;
pub mod run;
pub mod synth;
pub mod teach;
mod tool_sources;
pub mod train;
