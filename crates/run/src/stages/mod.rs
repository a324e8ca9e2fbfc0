//! The methods of [`Run`](crate::Run), a stage to a module.

mod bench;
mod chat;
pub mod compare;
mod doctor;
pub mod evaluate;
pub mod export;
mod plan;
pub mod prepare;
pub mod train;
mod verify;
