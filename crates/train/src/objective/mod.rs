//! What training minimizes. An objective turns the labels' log-probabilities into a loss, and into the weight
//! that the backward pass gives each label. A new objective is one file here, which implements [`Objective`].

mod preference;
mod supervised;

use tooltune_model::{Adapters, Label, LogProbs, Sequence};

pub use preference::Preference;
pub use supervised::Supervised;

/// A loss that is a function of the labels' log-probabilities.
///
/// A batch runs one row at a time, and each row goes backward before the next goes forward. So the batch's loss
/// must be a sum over its rows, and examples that share a term of it must be declared as a group.
pub trait Objective {
    /// The row's share of the batch's loss.
    fn loss(&self, row: &ScoredRow) -> f64;

    /// For each of the row's labels, the derivative of the loss by its log-probability.
    fn weights(&self, row: &ScoredRow) -> Vec<f32>;

    /// How many consecutive examples make a group, such as a chosen and a rejected answer. A group is never
    /// split between steps or rows, and keeps its order in [`ScoredRow::examples`].
    fn group_size(&self) -> usize {
        1
    }

    /// Frozen adapters to compare the model with. They cost a forward pass before each row's own, and turn dropout off.
    fn reference(&self) -> Option<&Adapters> {
        None
    }
}

/// One row of a batch, after its forward pass.
pub struct ScoredRow<'a> {
    /// The examples of the whole batch, which [`Label::example`] indexes.
    pub examples: &'a [&'a Sequence],
    /// The sum of the weights of the whole batch's labels.
    pub batch_weight: f64,
    /// The row's labels. Those of one example are consecutive, in the order of their positions.
    pub labels: &'a [Label],
    /// The log-probability of each of `labels`. Reading them in [`Objective::weights`] makes the backward pass
    /// wait for the device.
    pub log_probs: &'a LogProbs,
    /// The log-probabilities under [`Objective::reference`], if the objective has one.
    pub reference_log_probs: Option<&'a LogProbs>,
}
