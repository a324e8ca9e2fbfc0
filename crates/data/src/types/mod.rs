//! The types that several stages share. They depend on no stage.

pub(crate) mod error;
pub(crate) mod example;
pub(crate) mod fault;
pub(crate) mod options;
pub(crate) mod progress;
pub(crate) mod source_file;
