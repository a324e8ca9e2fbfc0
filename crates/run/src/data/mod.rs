//! A run's prepared data, and the suites that it is scored on.

pub mod sharing;
pub mod store;
pub mod suites;
