//! Drops rows that teach nothing new.

use std::collections::HashMap;

use crate::build::record::{Entry, kept};
use crate::{Reason, Split};

/// Keeps the first of each set of equal rows, and then drops each row that is only the opening of another.
///
/// Held-out rows come first, and never give way to training rows: otherwise they would be trained on.
pub(crate) fn drop_repeats(entries: &mut [Entry]) {
    let mut order: Vec<_> = kept(entries).map(|(index, facts)| (index, facts.identity())).collect();
    order.sort_by_key(|&(index, _)| entries[index].split == Split::Train);
    let mut firsts = HashMap::new();
    for (index, identity) in order {
        let first = *firsts.entry(identity).or_insert(index);
        if first != index {
            entries[index].fault =
                Some(Reason::Duplicate.because(format!("the same as {}", entries[first].place())));
        }
    }

    let mut openings = Vec::new();
    for (longer, facts) in kept(entries) {
        let shorter = facts.openings.iter().filter_map(|opening| firsts.get(opening).copied());
        openings.extend(shorter.filter(|&shorter| shorter != longer).map(|shorter| (shorter, longer)));
    }
    for (shorter, longer) in openings {
        if entries[shorter].split == Split::Train || entries[longer].split == Split::Holdout {
            let fault = Reason::Opening.because(format!("only the opening of {}", entries[longer].place()));
            entries[shorter].fault.get_or_insert(fault);
        }
    }
}
