//! Seeded random numbers, text similarity and lenient parsing, which several stages use.

pub(crate) mod literal;
pub(crate) mod prefix_filter;
pub(crate) mod python;
pub(crate) mod seeded;
pub(crate) mod similarity;
pub(crate) mod spelling;
