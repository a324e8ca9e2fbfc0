//! Runs the real binary, each test in an empty folder with a hub of its own on loopback.

#[cfg(unix)]
mod chat;
mod clients;
mod commands;
#[cfg(target_os = "linux")]
mod cuda;
#[cfg(target_os = "linux")]
mod cuda_setup;
mod decisions;
mod defaults;
mod eval;
mod export;
mod families;
#[cfg(unix)]
mod faults;
mod foreign_adapters;
mod generation;
mod hub;
mod hugging_face;
mod import;
mod import_sources;
#[cfg(unix)]
mod mcp;
mod native_formats;
mod overwriting;
mod parity;
mod peft;
mod plan;
mod promises;
mod push;
mod rerun;
#[cfg(unix)]
mod resume;
mod sandbox;
mod scores;
#[cfg(unix)]
mod secrets;
mod served_calls;
mod serving;
mod synth;
#[cfg(unix)]
mod tasks;
mod teach;
mod teacher;
mod trained;
mod upgrade;
#[cfg(feature = "vulkan")]
mod vulkan;
