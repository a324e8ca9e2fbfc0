//! Runs the real binary, each test in an empty folder with a hub of its own on loopback.

mod commands;
mod export;
mod hub;
mod parity;
mod rerun;
#[cfg(unix)]
mod resume;
mod sandbox;
mod serving;
mod trained;
