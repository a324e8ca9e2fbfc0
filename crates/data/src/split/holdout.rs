//! Chooses the rows that are held out. A cluster of near-duplicates is never on both sides.
//!
//! Choices follow a seeded hash of the text, so they do not depend on the order of the rows, and stay much the same
//! when rows are added.

use std::collections::{BTreeMap, BTreeSet};

use crate::build::record::{Record, kept};
use crate::split::clusters::clusters;
use crate::util::seeded;
use crate::{HoldoutBy, Options, Reason, Split};

/// Marks the held-out rows, and returns the tools that training must not show.
pub(crate) fn split(records: &mut [Record], options: &Options) -> BTreeSet<String> {
    let (indices, stats): (Vec<_>, Vec<_>) = kept(records).unzip();
    let is_held_out = |index: &&usize| records[**index].split == Split::Holdout;
    let drawn_from = || indices.iter().filter(|&&index| !records[index].file.is_presplit);
    let marked = drawn_from().filter(is_held_out).count();
    let share = if options.eval_sources.is_empty() { options.holdout } else { 0.0 };
    let wanted = (drawn_from().count() as f64 * share).round() as usize;
    if wanted == 0 && !indices.iter().any(|index| is_held_out(&index)) {
        return BTreeSet::new();
    }
    let mut clusters = clusters(&stats);
    clusters.sort_by_cached_key(|cluster| {
        seeded::rank(options.seed, "holdout", stats[cluster[0]].content_hash() as u64)
    });
    clusters.iter_mut().flatten().for_each(|row| *row = indices[*row]);

    clusters.retain(|cluster| {
        let Some(&held) = cluster.iter().find(|&&index| records[index].split == Split::Holdout) else {
            return cluster.iter().all(|&index| !records[index].file.is_presplit);
        };
        let fault =
            Reason::Leak.because(format!("a near-copy of {}, which is held out", records[held].place()));
        for &index in cluster {
            if options.dedupe && records[index].split == Split::Train {
                records[index].fault = Some(fault.clone());
            }
        }
        false
    });

    let choices = match options.holdout_by {
        HoldoutBy::Conversation => (0..clusters.len()).map(|cluster| (None, vec![cluster])).collect(),
        HoldoutBy::Tool => by_tool(records, &clusters, options.seed),
    };
    let mut unseen = BTreeSet::new();
    for (tool, chosen) in choose(choices, &clusters, wanted.saturating_sub(marked)) {
        unseen.extend(tool);
        for &index in chosen.iter().flat_map(|&cluster| &clusters[cluster]) {
            records[index].split = Split::Holdout;
        }
    }
    unseen
}

/// Clusters that can only be held out together, and the tool that this would keep unseen.
type Choice = (Option<String>, Vec<usize>);

fn by_tool(records: &[Record], clusters: &[Vec<usize>], seed: u64) -> Vec<Choice> {
    let mut callers = BTreeMap::<&str, BTreeSet<usize>>::new();
    for (cluster, rows) in clusters.iter().enumerate() {
        for tool in rows.iter().filter_map(|&index| records[index].kept()).flat_map(|stats| &stats.called) {
            callers.entry(tool).or_default().insert(cluster);
        }
    }
    let mut callers = Vec::from_iter(callers);
    callers.sort_by_key(|(tool, _)| seeded::rank(seed, "holdout", seeded::hash(tool.bytes())));
    callers.into_iter().map(|(tool, clusters)| (Some(tool.to_owned()), Vec::from_iter(clusters))).collect()
}

/// Takes each choice that still fits in `wanted` rows or, if none does, the smallest. It never takes all the rows.
fn choose(choices: Vec<Choice>, clusters: &[Vec<usize>], wanted: usize) -> Vec<Choice> {
    let most = clusters.iter().map(Vec::len).sum::<usize>().saturating_sub(1);
    let mut room = wanted.min(most);
    let mut taken = vec![false; clusters.len()];
    let new_rows = |(_, members): &Choice, taken: &[bool]| -> usize {
        members.iter().filter(|&&cluster| !taken[cluster]).map(|&cluster| clusters[cluster].len()).sum()
    };
    let (chosen, left): (Vec<_>, Vec<_>) = choices.into_iter().partition(|choice| {
        let Some(rest) = room.checked_sub(new_rows(choice, &taken)) else { return false };
        choice.1.iter().for_each(|&cluster| taken[cluster] = true);
        room = rest;
        true
    });
    if wanted == 0 || !chosen.is_empty() {
        return chosen;
    }
    // Hold out at most half of the rows: the share was meant to be small, and training needs the rest.
    let smallest = left.into_iter().min_by_key(|choice| new_rows(choice, &taken));
    smallest.into_iter().filter(|choice| 2 * new_rows(choice, &taken) <= most + 1).collect()
}
