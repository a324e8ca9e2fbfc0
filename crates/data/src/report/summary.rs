//! The statistics of prepared data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::build::body::ExampleStats;
use crate::build::record::{PlannedExample, Record};
use crate::types::fault::count;
use crate::{Augmentation, DroppedRow, Options, Reason, Repair, Share, Split};

const SAMPLES_A_REASON: usize = 3;
const SHORTEST_BUCKET: usize = 64;

/// Counts of rows, examples and tokens. `rows_read` is `rows_kept` plus the sum of `dropped`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub rows_read: usize,
    /// The kept rows, both for training and held out.
    pub rows_kept: usize,
    pub rows_held_out: usize,
    pub dropped: BTreeMap<Reason, usize>,
    /// The dropped rows that were marked for evaluation and failed a check, and so are never evaluated.
    #[serde(default)]
    pub dropped_from_holdout: BTreeMap<Reason, usize>,
    /// Kept rows, by repair. A row may count under several.
    pub repaired: BTreeMap<Repair, usize>,
    /// Kept rows that offer a tool whose schema the server would hide from the model, or refuse.
    #[serde(default)]
    pub rows_with_unserved_schema: usize,
    /// The number of examples: the kept rows, and the copies that weights and augmentation add.
    pub examples: usize,
    /// Examples, by augmentation. An example may count under several.
    pub augmented: BTreeMap<Augmentation, usize>,
    /// The negatives that were added because the data lacks their kind of reply.
    #[serde(default)]
    pub added: BTreeSet<Augmentation>,
    /// The training examples that have a rejected side.
    #[serde(default)]
    pub pairs: usize,
    /// The tokens of all examples, held-out ones included, as for `labelled_tokens`.
    pub tokens: usize,
    pub labelled_tokens: usize,
    /// The tokens in the packs, as if no branch shared any.
    pub train_tokens: usize,
    pub packs: usize,
    /// The share of the room in the packs that tokens take.
    pub fill: f64,
    /// The labelled replies to a user while tools are on offer, counted over the packs.
    pub turns: usize,
    pub turns_without_call: usize,
    pub lengths: Vec<Bucket>,
    pub sources: Vec<SourceSummary>,
    pub unseen_tools: BTreeSet<String>,
    /// The first rows dropped for each reason.
    pub samples: Vec<DroppedRow>,
    pub advice: Vec<String>,
}

/// A bucket of the length histogram: the examples of up to `up_to` tokens that fit no earlier bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub up_to: usize,
    pub examples: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceSummary {
    /// The name of one file of a source.
    pub source: String,
    pub rows_read: usize,
    pub rows_kept: usize,
    pub dropped: BTreeMap<Reason, usize>,
}

impl Summary {
    /// Computes the statistics. `advice` is left empty, since it is derived from them.
    pub(crate) fn new(
        records: &[Record],
        examples: &[PlannedExample],
        packs: &[Vec<usize>],
        unseen_tools: BTreeSet<String>,
        options: &Options,
    ) -> Self {
        let kept = || records.iter().filter(|record| record.kept().is_some());
        let of_all =
            |figure: fn(&ExampleStats) -> usize| examples.iter().map(|example| figure(&example.size)).sum();
        let of_pack = |pack: &[usize], figure: fn(&ExampleStats) -> usize| -> usize {
            pack.iter().map(|&index| figure(&examples[index].size)).sum()
        };
        let of_packs = |figure| packs.iter().map(|pack| of_pack(pack, figure)).sum();
        let packed = || {
            packs.iter().map(|pack| pack.iter().map(|&index| examples[index].packed_tokens()).sum::<usize>())
        };
        let room: usize = packed().map(|tokens| tokens.max(options.max_len)).sum();
        let augmented = count(examples.iter().flat_map(|example| &example.augmented).copied());
        let is_unasked = |kind: &Augmentation| options.augment.share_of(*kind) == Share::Auto;
        let train_tokens = of_packs(|size| size.tokens);
        let held_out = records.iter().filter(|record| record.split == Split::Holdout);
        let faults_in_holdout = held_out.filter_map(|record| Some(record.fault.as_ref()?.reason));
        Self {
            rows_read: records.len(),
            rows_kept: kept().count(),
            rows_held_out: kept().filter(|record| record.split == Split::Holdout).count(),
            dropped: reasons(records),
            dropped_from_holdout: count(faults_in_holdout.filter(|reason| reason.is_fault())),
            repaired: count(
                records.iter().filter_map(Record::kept).flat_map(|stats| &stats.repairs).copied(),
            ),
            rows_with_unserved_schema: records
                .iter()
                .filter_map(Record::kept)
                .filter(|stats| stats.unserved.is_some())
                .count(),
            examples: examples.len(),
            added: augmented.keys().copied().filter(is_unasked).collect(),
            augmented,
            pairs: of_packs(|size| size.is_pair.into()),
            tokens: of_all(|size| size.tokens),
            labelled_tokens: of_all(|size| size.labelled_tokens),
            train_tokens,
            packs: packs.len(),
            fill: packed().sum::<usize>() as f64 / room as f64,
            turns: of_packs(|size| size.turns),
            turns_without_call: of_packs(|size| size.turns_without_call),
            lengths: histogram(examples),
            sources: records.chunk_by(|a, b| std::ptr::eq(a.file, b.file)).map(SourceSummary::new).collect(),
            unseen_tools,
            samples: samples(records),
            advice: Vec::new(),
        }
    }

    /// Whether two preparations agree in every figure of the rows that they keep, and so all but surely in every example.
    pub fn has_figures_of(&self, other: &Self) -> bool {
        let figures = |summary: &Self| Self {
            sources: Vec::new(),
            samples: Vec::new(),
            advice: Vec::new(),
            rows_read: 0,
            dropped: BTreeMap::new(),
            dropped_from_holdout: BTreeMap::new(),
            rows_with_unserved_schema: 0,
            ..summary.clone()
        };
        figures(self) == figures(other)
    }
}

impl SourceSummary {
    fn new(records: &[Record]) -> Self {
        let rows_kept = records.iter().filter_map(Record::kept).count();
        Self {
            source: records[0].file.name.clone(),
            rows_read: records.len(),
            rows_kept,
            dropped: reasons(records),
        }
    }
}

fn reasons(records: &[Record]) -> BTreeMap<Reason, usize> {
    count(records.iter().filter_map(|record| Some(record.fault.as_ref()?.reason)))
}

fn samples(records: &[Record]) -> Vec<DroppedRow> {
    let of_reason = |reason| {
        let rows = records
            .iter()
            .filter(move |record| record.fault.as_ref().is_some_and(|fault| fault.reason == reason));
        rows.filter_map(Record::dropped).take(SAMPLES_A_REASON)
    };
    reasons(records).into_keys().flat_map(of_reason).collect()
}

/// The histogram of example lengths, by powers of two, from the shortest example's bucket to the longest's.
fn histogram(examples: &[PlannedExample]) -> Vec<Bucket> {
    let counts =
        count(examples.iter().map(|example| example.size.tokens.max(SHORTEST_BUCKET).next_power_of_two()));
    let bounds = std::iter::successors(counts.keys().next().copied(), |up_to| Some(2 * up_to));
    let bounds = bounds.take_while(|up_to| Some(up_to) <= counts.keys().next_back());
    bounds.map(|up_to| Bucket { up_to, examples: counts.get(&up_to).copied().unwrap_or(0) }).collect()
}
