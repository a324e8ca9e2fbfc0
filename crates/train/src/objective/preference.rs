//! Direct preference optimization (DPO), with the likelihood of the chosen answers kept in the loss.

use std::collections::BTreeMap;

use tooltune_model::Adapters;

use super::{Objective, ScoredRow};

/// The examples come in pairs, the chosen before the rejected.
///
/// The loss is the mean over the pairs of `-log sigmoid(beta * margin)`, plus `likelihood` times the mean cross entropy of
/// the chosen labels. DPO alone may lower both answers' probabilities, which breaks the syntax of calls.
pub struct Preference<'a> {
    pub reference: &'a Adapters,
    pub beta: f64,
    pub likelihood: f64,
}

/// 1 for a chosen example, and -1 for a rejected one.
fn sign(example: usize) -> f64 {
    if example.is_multiple_of(2) { 1.0 } else { -1.0 }
}

impl Preference<'_> {
    /// For each of the row's pairs, `beta` times how much more than the reference the model prefers the chosen answer.
    fn margins(&self, row: &ScoredRow) -> BTreeMap<usize, f64> {
        let reference = row.reference_log_probs.expect("the objective has a reference").read();
        let mut margins = BTreeMap::new();
        for (label, (ours, reference)) in row.labels.iter().zip(row.log_probs.read().iter().zip(reference)) {
            *margins.entry(label.example / 2).or_default() +=
                self.beta * sign(label.example) * (f64::from(*ours) - f64::from(*reference));
        }
        margins
    }

    /// The weight of each example's labels in the likelihood term.
    fn likelihood_weight(&self, row: &ScoredRow) -> impl Fn(usize) -> f64 {
        let chosen_labels: usize =
            row.examples.iter().step_by(2).map(|example| example.labelled_tokens()).sum();
        let weight = self.likelihood / chosen_labels as f64;
        move |example| weight * sign(example).max(0.0)
    }
}

impl Objective for Preference<'_> {
    fn loss(&self, row: &ScoredRow) -> f64 {
        // `-log sigmoid`, in a form that does not overflow.
        let pair_loss = |margin: f64| (-margin).max(0.0) + (-margin.abs()).exp().ln_1p();
        let pairs = (row.examples.len() / 2) as f64;
        let weight = self.likelihood_weight(row);
        let labels = row.labels.iter().zip(row.log_probs.read());
        let likelihood: f64 =
            labels.map(|(label, &log_prob)| weight(label.example) * f64::from(log_prob)).sum();
        self.margins(row).into_values().map(pair_loss).sum::<f64>() / pairs - likelihood
    }

    fn weights(&self, row: &ScoredRow) -> Vec<f32> {
        let margins = self.margins(row);
        let pairs = (row.examples.len() / 2) as f64;
        let likelihood_weight = self.likelihood_weight(row);
        let weights = row.labels.iter().map(|label| {
            let by_margin = -1.0 / (1.0 + margins[&(label.example / 2)].exp());
            by_margin * self.beta * sign(label.example) / pairs - likelihood_weight(label.example)
        });
        weights.map(|weight| weight as f32).collect()
    }

    fn group_size(&self) -> usize {
        2
    }

    fn reference(&self) -> Option<&Adapters> {
        Some(self.reference)
    }
}
