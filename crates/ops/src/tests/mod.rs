//! Holds every engine that this machine can run to the reference.

mod cpu;
mod dropout;
mod layout;
#[cfg(feature = "vulkan")]
mod vulkan;
