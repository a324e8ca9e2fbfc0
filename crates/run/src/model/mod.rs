//! The base model: its files, the device that runs it, its memory, and its answers.

pub mod base;
pub mod device;
pub mod generator;
pub mod load;
pub mod local;
pub mod memory;
