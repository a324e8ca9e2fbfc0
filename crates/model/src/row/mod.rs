//! A row is a forest of tokens, in which a shared prefix is stored once.

mod packing;

use std::{collections::BTreeSet, sync::Arc};

use tooltune_ops::{Layout, mix};

pub use packing::Rows;

/// One tokenized example.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    pub ids: Vec<u32>,
    /// The loss mask: for each id, whether it is a label. The first never is, since nothing predicts it.
    pub loss_mask: Vec<bool>,
    /// For each id, how much it counts as a label. Empty if all count once.
    pub weights: Vec<f32>,
}

impl Sequence {
    /// An example whose labels all count once.
    pub fn new(ids: Vec<u32>, loss_mask: Vec<bool>) -> Self {
        Self { ids, loss_mask, weights: Vec::new() }
    }

    pub fn weight(&self, position: usize) -> f32 {
        self.weights.get(position).copied().unwrap_or(1.0)
    }

    /// The sum of the labels' weights.
    pub fn total_weight(&self) -> f64 {
        self.label_positions().map(|position| f64::from(self.weight(position))).sum()
    }

    /// The positions of the labels.
    fn label_positions(&self) -> impl DoubleEndedIterator<Item = usize> {
        (1..self.ids.len()).filter(|&at| self.loss_mask[at])
    }

    pub fn labelled_tokens(&self) -> usize {
        self.label_positions().count()
    }

    /// The tokens that some label depends on.
    fn context(&self) -> &[u32] {
        &self.ids[..self.label_positions().next_back().unwrap_or(0)]
    }
}

fn common_prefix(earlier: impl Iterator<Item = u32>, ids: &[u32]) -> usize {
    earlier.zip(ids).take_while(|(earlier, id)| earlier == *id).count()
}

/// A token that the model is trained to predict. Within a shared prefix, each example has labels of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The example's index among those that the rows were built from.
    pub example: usize,
    /// The token's index in that example.
    pub position: usize,
}

/// The input of one forward pass.
pub struct Row {
    pub(crate) ids: Vec<u32>,
    pub(crate) layout: Layout,
    /// A hash of each token and its ancestors, which keys its dropout masks.
    pub(crate) prefix_keys: Arc<[u32]>,
    /// The tokens that predict something, in order. The last layer need finish no others.
    pub(crate) predicting: Vec<u32>,
    /// For each label, the place in `predicting` of its token's parent.
    pub(crate) predictors: Vec<u32>,
    /// For each label, its token's id.
    pub(crate) targets: Vec<u32>,
    labels: Vec<Label>,
}

/// What the memory of a row depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowSize {
    pub tokens: usize,
    pub labels: usize,
}

impl RowSize {
    pub fn all_labelled(tokens: usize) -> Self {
        Self { tokens, labels: tokens }
    }
}

impl Row {
    pub fn size(&self) -> RowSize {
        RowSize { tokens: self.ids.len(), labels: self.targets.len() }
    }

    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// A row in which each prompt's last token predicts. Only neighbours share their prefixes.
    pub(crate) fn of_prompts<'a>(prompts: impl IntoIterator<Item = &'a [u32]>) -> Self {
        let mut forest = Forest::default();
        for ids in prompts {
            forest.grow(ids, common_prefix(forest.latest(), ids));
            forest.predictors.push(forest.path[ids.len() - 1]);
        }
        forest.into_row()
    }

    /// A row of one text, in which every token predicts.
    pub(crate) fn of_text(ids: &[u32]) -> Self {
        let mut forest = Forest::default();
        forest.grow(ids, 0);
        Forest { predictors: forest.path.clone(), ..forest }.into_row()
    }

    pub(crate) fn of_single_tokens(ids: &[u32]) -> Self {
        let mut forest = Forest { predictors: Vec::from_iter(0..ids.len() as u32), ..Forest::default() };
        ids.iter().for_each(|&id| forest.grow(&[id], 0));
        forest.into_row()
    }

    /// For each token, a place in `predicting`: its own if it has one. The others are spread over all places, since a
    /// GPU sums the gradients of one place in turn.
    pub(crate) fn stand_ins(&self) -> Vec<u32> {
        let mut places = Vec::from_iter((0..self.predicting.len() as u32).cycle().take(self.ids.len()));
        (0..).zip(&self.predicting).for_each(|(place, &token)| places[token as usize] = place);
        places
    }

    /// The token that makes each prediction.
    pub(crate) fn predictor_tokens(&self) -> impl Iterator<Item = u32> {
        self.predictors.iter().map(|&place| self.predicting[place as usize])
    }
}

#[derive(Default)]
struct Forest {
    ids: Vec<u32>,
    positions: Vec<u32>,
    prefix_keys: Vec<u32>,
    predictors: Vec<u32>,
    targets: Vec<u32>,
    labels: Vec<Label>,
    /// Where the tokens of the latest example are stored.
    path: Vec<u32>,
}

impl Forest {
    /// The ids of the latest example.
    fn latest(&self) -> impl Iterator<Item = u32> {
        self.path.iter().map(|&stored| self.ids[stored as usize])
    }

    /// Adds an example whose first `shared` tokens are those of the latest.
    fn grow(&mut self, ids: &[u32], shared: usize) {
        self.path.truncate(shared);
        for &id in &ids[shared..] {
            let parent_key = self.path.last().map_or(0, |&parent| self.prefix_keys[parent as usize]);
            self.prefix_keys.push(mix(mix(parent_key.wrapping_add(1)) ^ id));
            self.positions.push(self.path.len() as u32);
            self.path.push(self.ids.len() as u32);
            self.ids.push(id);
        }
    }

    fn into_row(self) -> Row {
        let Self { ids, positions, prefix_keys, predictors, targets, labels, .. } = self;
        let predicting = Vec::from_iter(BTreeSet::from_iter(predictors.iter().copied()));
        let place = |token: &u32| predicting.partition_point(|other| other < token) as u32;
        Row {
            ids,
            layout: Layout::from_positions(positions),
            prefix_keys: prefix_keys.into(),
            predictors: predictors.iter().map(place).collect(),
            predicting,
            targets,
            labels,
        }
    }
}

#[cfg(test)]
mod tests;
