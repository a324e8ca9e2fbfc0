//! A run's folder: its record, lock, adapters and report, and what a restart deletes.

pub mod adapter;
pub mod dir;
pub mod local_paths;
pub mod migration;
pub mod report_page;
pub mod restart;
