//! Decides which examples go into which row.

use super::{Forest, Label, Row, Sequence, common_prefix};

/// How examples are gathered into rows. It changes the time and memory of a step, never its gradient.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The most tokens that a row stores. A longer example gets a row of its own.
    pub max_len: usize,
    /// An example may still join a row up to this length if the row holds most of it already.
    pub max_shared_len: usize,
    pub share_prefixes: bool,
}

impl Rows {
    /// Examples without a label are left out.
    pub fn build<'a>(&self, examples: impl IntoIterator<Item = &'a Sequence>) -> Vec<Row> {
        self.build_in_groups(examples, 1)
    }

    /// As [`Self::build`], but each `group_size` consecutive examples go into one row, however long that makes it.
    pub fn build_in_groups<'a>(
        &self,
        examples: impl IntoIterator<Item = &'a Sequence>,
        group_size: usize,
    ) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut forest = Forest::default();
        for group in self.ordered_groups(examples, group_size) {
            if !self.has_room(&forest, &group) {
                rows.push(std::mem::take(&mut forest).into_row());
            }
            for (index, example) in group {
                let context = example.context();
                forest.grow(context, self.shared(forest.latest(), context));
                for position in example.label_positions() {
                    forest.predictors.push(forest.path[position - 1]);
                    forest.targets.push(example.ids[position]);
                    forest.labels.push(Label { example: index, position });
                }
            }
        }
        rows.extend((!forest.ids.is_empty()).then(|| forest.into_row()));
        rows
    }

    /// The groups that have a label, in the order in which they are stored.
    fn ordered_groups<'a>(
        &self,
        examples: impl IntoIterator<Item = &'a Sequence>,
        group_size: usize,
    ) -> Vec<Vec<Indexed<'a>>> {
        let examples = Vec::from_iter(examples.into_iter().enumerate());
        let mut groups = Vec::from_iter(examples.chunks(group_size).map(<[Indexed]>::to_vec));
        groups.iter_mut().for_each(|group| group.retain(|(_, example)| !example.context().is_empty()));
        groups.retain(|group| !group.is_empty());
        if self.share_prefixes {
            // Once sorted, each example shares its longest prefix with the one before it.
            groups.iter_mut().for_each(|group| group.sort_by_key(|(_, example)| example.context()));
            groups.sort_by_key(|group| group[0].1.context());
        }
        groups
    }

    fn has_room(&self, forest: &Forest, group: &[Indexed]) -> bool {
        let contexts = Vec::from_iter(group.iter().map(|(_, example)| example.context()));
        let branches =
            contexts.windows(2).map(|pair| pair[1].len() - self.shared(pair[0].iter().copied(), pair[1]));
        let tokens = contexts[0].len() + branches.sum::<usize>();
        let shared = self.shared(forest.latest(), contexts[0]);
        let limit = if 2 * shared > tokens { self.max_shared_len.max(self.max_len) } else { self.max_len };
        forest.ids.is_empty() || forest.ids.len() + tokens - shared <= limit
    }

    /// How many tokens of `ids` need not be stored if they follow the example `earlier`.
    fn shared(&self, earlier: impl Iterator<Item = u32>, ids: &[u32]) -> usize {
        if self.share_prefixes { common_prefix(earlier, ids) } else { 0 }
    }
}

/// An example, with its index among those that the rows are built from.
type Indexed<'a> = (usize, &'a Sequence);
