//! Gives each turn its true prompt. Where a format rewrites past turns, as by taking their think blocks out, one text
//! cannot teach them all, so the earlier ones become branches of their conversation's example.

use crate::build::record::PlannedExample;
use crate::build::spill::Spill;
use crate::{Augmentation, DataError};

/// `examples`, each followed by its earlier turns.
pub(crate) fn with_earlier_turns(
    examples: Vec<PlannedExample>,
    spill: &Spill,
) -> Result<Vec<PlannedExample>, DataError> {
    let mut all = Vec::with_capacity(examples.len());
    for example in examples {
        let PlannedExample { record, slot, size, .. } = example;
        all.push(example);
        if !size.has_earlier_turns {
            continue;
        }
        let whole = spill.get_body(slot)?;
        for (body, size) in &whole.earlier {
            let (slot, shared) = (spill.put_body(body)?, Some(shared_len(&whole.ids, &body.ids)));
            all.push(PlannedExample {
                record,
                slot,
                size: *size,
                augmented: vec![Augmentation::EarlierTurn],
                shared,
            });
        }
    }
    Ok(all)
}

/// The length of the prefix that two examples share.
pub(crate) fn shared_len(first: &[u32], second: &[u32]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}
