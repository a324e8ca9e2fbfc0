//! Supervised fine-tuning.

use super::{Objective, ScoredRow};

/// The mean cross entropy over the batch's labels.
///
/// Each row is divided by the whole batch's label count: a mean of row means would overweight short rows.
#[derive(Clone, Copy, Debug)]
pub struct Supervised;

impl Objective for Supervised {
    fn loss(&self, row: &ScoredRow) -> f64 {
        -row.log_probs.read().iter().copied().map(f64::from).sum::<f64>() / row.batch_labels as f64
    }

    fn weights(&self, row: &ScoredRow) -> Vec<f32> {
        vec![-1.0 / row.batch_labels as f32; row.labels.len()]
    }
}
