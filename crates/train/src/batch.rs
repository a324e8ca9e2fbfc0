//! The loss and the gradient of a batch of examples, accumulated over its rows.

use std::sync::atomic::{AtomicBool, Ordering};

use tooltune_model::{Adapters, GradientSum, LogProbs, Model, Row};

use crate::{Objective, Rows, ScoredRow, Sequence};

/// The examples of one step, or the held-out examples.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub model: &'a Model,
    pub objective: &'a dyn Objective,
    pub examples: &'a [&'a Sequence],
    pub rows: Rows,
}

/// A batch's loss, and its gradient by the adapters.
pub struct Gradient {
    pub loss: f64,
    pub values: Adapters,
    /// The Euclidean norm of all of `values`.
    pub norm: f32,
}

impl Batch<'_> {
    /// Runs each row forward and backward. `None` if `stop` is set before a row, or if the batch has no label.
    ///
    /// Without a `dropout_key`, nothing is dropped.
    pub fn gradient(
        &self,
        adapters: &Adapters,
        dropout_key: Option<u32>,
        stop: &AtomicBool,
    ) -> Option<Gradient> {
        let mut sum = GradientSum::new(self.model, adapters, dropout_key);
        let loss = self.run_rows(stop, |row, weights| sum.add(row, weights))?;
        let values = sum.finish();
        Some(Gradient { loss, norm: self.model.engine().global_norm(values.tensors()), values })
    }

    /// The loss alone, without dropout. `None` as for [`Self::gradient`].
    pub fn loss(&self, adapters: &Adapters, stop: &AtomicBool) -> Option<f64> {
        self.run_rows(stop, |row, _| self.model.log_probs(row, Some(adapters), None))
    }

    /// Returns the loss. `run` gets each row, and the function that gives its labels' weights.
    fn run_rows(
        &self,
        stop: &AtomicBool,
        mut run: impl FnMut(&Row, &dyn Fn(&LogProbs) -> Vec<f32>) -> LogProbs,
    ) -> Option<f64> {
        let Self { model, objective, examples, .. } = *self;
        let batch_weight = examples.iter().map(|example| example.total_weight()).sum();
        let rows = self.rows.build_in_groups(examples.iter().copied(), objective.group_size());
        let mut results = Vec::new();
        for row in &rows {
            if stop.load(Ordering::Relaxed) {
                return None;
            }
            let reference = objective.reference().map(|frozen| model.log_probs(row, Some(frozen), None));
            let weights = |log_probs: &LogProbs| {
                objective.weights(&self.scored(batch_weight, row, log_probs, reference.as_ref()))
            };
            results.push((run(row, &weights), reference));
        }
        // The losses are read only now, so that a GPU need not wait between rows.
        let losses = rows.iter().zip(&results).map(|(row, (log_probs, reference))| {
            objective.loss(&self.scored(batch_weight, row, log_probs, reference.as_ref()))
        });
        losses.reduce(|sum, loss| sum + loss)
    }

    fn scored<'a>(
        &'a self,
        batch_weight: f64,
        row: &'a Row,
        log_probs: &'a LogProbs,
        reference_log_probs: Option<&'a LogProbs>,
    ) -> ScoredRow<'a> {
        ScoredRow {
            examples: self.examples,
            batch_weight,
            labels: row.labels(),
            log_probs,
            reference_log_probs,
        }
    }
}
