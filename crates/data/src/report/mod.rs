//! What a user is told about prepared data: statistics, advice, and overlap with an evaluation.

pub(crate) mod advice;
pub(crate) mod overlap;
pub(crate) mod summary;
