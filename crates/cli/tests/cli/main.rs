//! Runs the real binary, each test in an empty folder with a hub of its own on loopback.

#[cfg(unix)]
mod chat;
mod commands;
#[cfg(target_os = "linux")]
mod cuda;
mod defaults;
mod eval;
mod export;
#[cfg(unix)]
mod faults;
mod generation;
mod hub;
mod hugging_face;
mod import;
mod overwriting;
mod parity;
mod plan;
mod promises;
mod rerun;
#[cfg(unix)]
mod resume;
mod sandbox;
mod served_calls;
mod serving;
mod synth;
mod trained;
mod upgrade;
#[cfg(feature = "vulkan")]
mod vulkan;
