//! Applies each source's `limit` and `weight`. Rows are sampled by a seeded hash of their text.

use crate::build::record::{Record, kept};
use crate::util::seeded;
use crate::{Options, Reason, Split};

/// The kept rows of source number `source`, in their seeded order.
fn ranked(records: &[Record], source: usize, purpose: &str, seed: u64) -> Vec<usize> {
    let is_of_source = |Record { file, .. }: &Record| file.source == source && !file.is_folders_test();
    let mut rows: Vec<_> = kept(records).filter(|&(index, _)| is_of_source(&records[index])).collect();
    rows.sort_by_cached_key(|(_, stats)| seeded::rank(seed, purpose, stats.content_hash() as u64));
    rows.into_iter().map(|(index, _)| index).collect()
}

pub(crate) fn apply_limits(records: &mut [Record], options: &Options) {
    for (source, settings) in options.sources.iter().chain(&options.eval_sources).enumerate() {
        let Some(limit) = settings.limit else { continue };
        for index in ranked(records, source, "limit", options.seed).into_iter().skip(limit) {
            records[index].fault =
                Some(Reason::NotSampled.because(format!("its source has a limit of {limit}")));
        }
    }
}

/// The number of copies of each row in an epoch. A training row that gets none is dropped.
pub(crate) fn apply_weights(records: &mut [Record], options: &Options) -> Vec<usize> {
    let mut copies = vec![1; records.len()];
    for (source, settings) in options.sources.iter().enumerate() {
        let Some(weight) = settings.weight else { continue };
        let mut rows = ranked(records, source, "weight", options.seed);
        rows.retain(|&index| records[index].split == Split::Train);
        let total = ((rows.len() as f64 * weight).round() as usize).max(1);
        for (place, &index) in rows.iter().enumerate() {
            copies[index] = total / rows.len() + usize::from(place < total % rows.len());
            if copies[index] == 0 {
                records[index].fault =
                    Some(Reason::NotSampled.because(format!("its source has a weight of {weight}")));
            }
        }
    }
    copies
}
