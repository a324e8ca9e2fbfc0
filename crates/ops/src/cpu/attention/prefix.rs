//! Attention of new tokens over the cached tokens that several of them see, as matrix products.
//!
//! The query heads of neighbouring sequences fill the lanes of one block, so a shared prefix is read once for
//! all of them.

use std::ops::Range;

use super::{KEYS, QUERIES, head_rows::HeadRows, lanes, softmax, tile};
use crate::{
    Heads, Lineage,
    cpu::{
        Cpu,
        buffer::Buffer,
        host::Host,
        matmul::{ShortRows, View, ViewMut, Write, split, transpose},
    },
};

/// A product costs the same however many lanes have a query. For fewer than this, dot products are faster.
const FEWEST_LANES: usize = 12;

/// Neighbouring sequences, and the slots that they see.
pub(super) struct Group {
    pub sequences: Range<usize>,
    /// The slots that enough of the sequences see, each with a bit for every one that does.
    shared: Vec<(u32, u64)>,
    /// Each sequence's other slots.
    pub own: Vec<Vec<u32>>,
}

/// The softmax over a group's shared slots, with a lane for each of a key head's queries in each sequence.
pub(super) struct Partial {
    pub running: softmax::Running,
    /// `[QUERIES, head size]`, not yet divided by the softmax's denominator.
    pub output: Buffer,
}

impl Group {
    /// Cuts the sequences into groups whose queries of one key head fit a block.
    pub(super) fn ranges(sequences: usize, heads: Heads) -> Vec<Range<usize>> {
        let most = (QUERIES / (heads.query / heads.key_value)).max(1);
        split(sequences, sequences.div_ceil(most), 1).collect()
    }

    pub(super) fn new(lineage: &Lineage, sequences: Range<usize>, heads: Heads) -> Self {
        let fewest = FEWEST_LANES.div_ceil(heads.query / heads.key_value).max(2);
        let seen = || sequences.clone().map(|sequence| lineage.seen_by(sequence));
        if sequences.len() < fewest {
            return Self { own: seen().map(<[u32]>::to_vec).collect(), shared: Vec::new(), sequences };
        }
        let mut viewers = vec![(0u64, 0u8); lineage.slots()];
        for (member, slots) in seen().enumerate() {
            for &slot in slots {
                let (bits, count) = &mut viewers[slot as usize];
                *bits |= 1 << member;
                *count += 1;
            }
        }
        let (mut shared, mut own) = (Vec::new(), vec![Vec::new(); sequences.len()]);
        for (member, slots) in seen().enumerate() {
            for &slot in slots {
                let (bits, count) = viewers[slot as usize];
                if usize::from(count) < fewest {
                    own[member].push(slot);
                } else if bits.trailing_zeros() as usize == member {
                    shared.push((slot, bits));
                }
            }
        }
        Self { sequences, shared, own }
    }

    /// `cache` has a row for each slot. Returns `None` if the group shares nothing.
    pub(super) fn attend(
        &self,
        cpu: Cpu,
        qkv: &Host,
        cache: View,
        heads: Heads,
        head: usize,
        scale: f32,
    ) -> Option<Partial> {
        if self.shared.is_empty() {
            return None;
        }
        let (isa, kernel, size) = (cpu.isa, cpu.large_kernel(), heads.size);
        let per_sequence = heads.query / heads.key_value;
        let queries = HeadRows::of_lanes(0..self.sequences.len() * per_sequence, size, |lane, row| {
            let token = qkv.row(self.sequences.start + lane / per_sequence);
            let query = &token[(head * per_sequence + lane % per_sequence) * size..];
            row.iter_mut().zip(query).for_each(|(scaled, value)| *scaled = value * scale);
        });
        let transposed_q = queries.packed_transposed(kernel);
        let mut k = ShortRows::new(kernel, [KEYS, size]);
        let mut transposed_v = ShortRows::new(kernel.unscaled(), [size, KEYS]);
        let [mut rows, mut columns] = [(); 2].map(|()| Buffer::dirty(KEYS * size));
        let (mut scores, mut output) = (Buffer::dirty(KEYS * QUERIES), Buffer::zeroed(size * QUERIES));
        let mut running = softmax::Running::new();
        let everyone = u64::MAX >> (u64::BITS as usize - self.sequences.len());
        for slots in self.shared.chunks(KEYS) {
            let count = slots.len();
            let gather = |head: usize, rows: &mut [f32]| {
                for (&(slot, _), row) in slots.iter().zip(rows.chunks_mut(size)) {
                    row.copy_from_slice(&cache.row(slot as usize)[head * size..][..size]);
                }
            };
            gather(head, &mut rows);
            k.fill(0, View::new(&rows, [count, size], size));
            gather(heads.key_value + head, &mut rows);
            transpose(
                isa,
                View::new(&rows, [count, size], size),
                ViewMut::new(&mut columns, [size, count], KEYS),
            );
            transposed_v.fill(0, View::new(&columns, [size, count], KEYS));

            k.times(0..count, 0..size, transposed_q.panels(), tile(&mut scores, count), Write::Replace);
            let scores = lanes(&mut scores, count);
            for (&(_, bits), scores) in
                slots.iter().zip(&mut *scores).filter(|((_, bits), _)| *bits != everyone)
            {
                for member in (0..self.sequences.len()).filter(|member| bits >> member & 1 == 0) {
                    scores[member * per_sequence..][..per_sequence].fill(f32::NEG_INFINITY);
                }
            }
            let weights =
                softmax::absorb(isa, transposed_v.kernel, scores, &mut running, lanes(&mut output, size));
            transposed_v.times(0..size, 0..count, weights, tile(&mut output, size), Write::Add);
        }
        let mut by_lane = Buffer::dirty(QUERIES * size);
        let to = ViewMut::new(&mut by_lane, [QUERIES, size], size);
        transpose(isa, View::new(&output, [size, QUERIES], QUERIES), to);
        Some(Partial { running, output: by_lane })
    }
}
