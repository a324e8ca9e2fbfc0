//! Holds every engine that this machine can run to the reference.

mod cpu;
mod dropout;
mod fault;
mod layout;
mod recomputation;
#[cfg(feature = "vulkan")]
mod vulkan;
