//! Chooses the rows that are held out. A family of near-copies is never on both sides.
//!
//! Choices follow a seeded hash of the text, so they do not depend on the order of the rows, and stay much
//! the same when rows are added.

use std::collections::{BTreeMap, BTreeSet};

use crate::build::record::{Entry, kept};
use crate::split::clusters::families;
use crate::util::seeded;
use crate::{HoldoutBy, Options, Reason, Split};

/// Returns the tools that training must not show.
pub(crate) fn split(entries: &mut [Entry], options: &Options) -> BTreeSet<String> {
    let (indices, facts): (Vec<_>, Vec<_>) = kept(entries).unzip();
    let is_held_out = |index: &&usize| entries[**index].split == Split::Holdout;
    let drawn_from = || indices.iter().filter(|&&index| !entries[index].file.is_presplit);
    let marked = drawn_from().filter(is_held_out).count();
    let share = if options.eval_sources.is_empty() { options.holdout } else { 0.0 };
    let wanted = (drawn_from().count() as f64 * share).round() as usize;
    if wanted == 0 && !indices.iter().any(|index| is_held_out(&index)) {
        return BTreeSet::new();
    }
    let mut families = families(&facts);
    families.sort_by_cached_key(|family| {
        seeded::rank(options.seed, "holdout", facts[family[0]].identity() as u64)
    });
    families.iter_mut().flatten().for_each(|row| *row = indices[*row]);

    families.retain(|family| {
        let Some(&held) = family.iter().find(|&&index| entries[index].split == Split::Holdout) else {
            return family.iter().all(|&index| !entries[index].file.is_presplit);
        };
        let fault =
            Reason::Leak.because(format!("a near-copy of {}, which is held out", entries[held].place()));
        for &index in family {
            if options.dedupe && entries[index].split == Split::Train {
                entries[index].fault = Some(fault.clone());
            }
        }
        false
    });

    let choices = match options.holdout_by {
        HoldoutBy::Conversation => (0..families.len()).map(|family| (None, vec![family])).collect(),
        HoldoutBy::Tool => by_tool(entries, &families, options.seed),
    };
    let mut unseen = BTreeSet::new();
    for (tool, chosen) in choose(choices, &families, wanted.saturating_sub(marked)) {
        unseen.extend(tool);
        for &index in chosen.iter().flat_map(|&family| &families[family]) {
            entries[index].split = Split::Holdout;
        }
    }
    unseen
}

/// Families that can only be held out together, and the tool that this would keep unseen.
type Choice = (Option<String>, Vec<usize>);

fn by_tool(entries: &[Entry], families: &[Vec<usize>], seed: u64) -> Vec<Choice> {
    let mut callers = BTreeMap::<&str, BTreeSet<usize>>::new();
    for (family, rows) in families.iter().enumerate() {
        for tool in rows.iter().filter_map(|&index| entries[index].kept()).flat_map(|facts| &facts.called) {
            callers.entry(tool).or_default().insert(family);
        }
    }
    let mut callers = Vec::from_iter(callers);
    callers.sort_by_key(|(tool, _)| seeded::rank(seed, "holdout", seeded::hash(tool.bytes())));
    callers.into_iter().map(|(tool, families)| (Some(tool.to_owned()), Vec::from_iter(families))).collect()
}

/// Takes each choice that still fits in `wanted` rows or, if none does, the smallest. Never all the rows.
fn choose(choices: Vec<Choice>, families: &[Vec<usize>], wanted: usize) -> Vec<Choice> {
    let most = families.iter().map(Vec::len).sum::<usize>().saturating_sub(1);
    let (mut room, mut taken) = (wanted.min(most), vec![false; families.len()]);
    let new_rows = |(_, members): &Choice, taken: &[bool]| -> usize {
        members.iter().filter(|&&family| !taken[family]).map(|&family| families[family].len()).sum()
    };
    let (chosen, left): (Vec<_>, Vec<_>) = choices.into_iter().partition(|choice| {
        let Some(rest) = room.checked_sub(new_rows(choice, &taken)) else { return false };
        choice.1.iter().for_each(|&family| taken[family] = true);
        room = rest;
        true
    });
    if wanted == 0 || !chosen.is_empty() {
        return chosen;
    }
    // More than half would starve the training for the sake of a share that was meant to be small.
    let smallest = left.into_iter().min_by_key(|choice| new_rows(choice, &taken));
    smallest.into_iter().filter(|choice| 2 * new_rows(choice, &taken) <= most + 1).collect()
}
