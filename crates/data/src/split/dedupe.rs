//! Drops duplicate rows, and rows that are a prefix of another.

use std::collections::HashMap;

use crate::build::record::{Record, kept};
use crate::{Reason, Split};

/// Keeps the first of each set of equal rows, and then drops each row that is only a prefix of another.
///
/// A held-out row is never dropped in favour of a training row: otherwise its content would be trained on.
pub(crate) fn drop_duplicates(records: &mut [Record]) {
    let mut order: Vec<_> = kept(records).map(|(index, stats)| (index, stats.content_hash())).collect();
    order.sort_by_key(|&(index, _)| records[index].split == Split::Train);
    let mut firsts = HashMap::new();
    for (index, content_hash) in order {
        let first = *firsts.entry(content_hash).or_insert(index);
        if first != index {
            records[index].fault =
                Some(Reason::Duplicate.because(format!("the same as {}", records[first].place())));
        }
    }

    let mut prefixes = Vec::new();
    for (longer, stats) in kept(records) {
        let shorter = stats.prefix_hashes.iter().filter_map(|prefix| firsts.get(prefix).copied());
        prefixes.extend(shorter.filter(|&shorter| shorter != longer).map(|shorter| (shorter, longer)));
    }
    for (shorter, longer) in prefixes {
        if records[shorter].split == Split::Train || records[longer].split == Split::Holdout {
            let fault = Reason::Opening.because(format!("only the opening of {}", records[longer].place()));
            records[shorter].fault.get_or_insert(fault);
        }
    }
}
