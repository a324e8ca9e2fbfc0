//! Renders and tokenizes conversations into examples, and keeps a record of every row.

pub(crate) mod body;
pub(crate) mod builder;
pub(crate) mod record;
mod rejected;
pub(crate) mod spill;
pub(crate) mod tokenize;
pub(crate) mod turns;
