//! Supervised fine-tuning.

use super::{Objective, ScoredRow};

/// The mean cross entropy over the batch's labels, each counted by its weight.
///
/// Each row is divided by the whole batch's weight: a mean of row means would overweight short rows.
#[derive(Clone, Copy, Debug)]
pub struct Supervised;

fn label_weights<'a>(row: &ScoredRow<'a>) -> impl Iterator<Item = f32> + use<'a> {
    let examples = row.examples;
    row.labels.iter().map(|label| examples[label.example].weight(label.position))
}

impl Objective for Supervised {
    fn loss(&self, row: &ScoredRow) -> f64 {
        let terms = label_weights(row).zip(row.log_probs.read());
        -terms.map(|(weight, &log_prob)| f64::from(weight * log_prob)).sum::<f64>() / row.batch_weight
    }

    fn weights(&self, row: &ScoredRow) -> Vec<f32> {
        label_weights(row).map(|weight| -weight / row.batch_weight as f32).collect()
    }
}
