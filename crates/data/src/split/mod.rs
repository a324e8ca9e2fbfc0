//! Decides which rows are used, and which of them are held out.

pub(crate) mod clusters;
pub(crate) mod dedupe;
pub(crate) mod holdout;
pub(crate) mod sample;
