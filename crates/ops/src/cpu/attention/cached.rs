//! Attention of single new tokens over the KV cache. What several of them see is left to [`Group::attend`]. For the
//! rest, a task is one token, or one of its key heads if there are few tokens.

use burn::{backend::Flex, tensor::Tensor};
use rayon::prelude::*;

use super::prefix::Group;
use crate::{
    KvCache, Lineage,
    cpu::{
        Cpu,
        buffer::Buffer,
        host::{Host, floats},
        isa::{prefetch, vectorized},
        math,
        matmul::View,
    },
};

/// A sequence's tokens lie scattered among those of the others, which the processor does not foresee.
const TOKENS_AHEAD: usize = 6;

impl Cpu {
    pub(in crate::cpu) fn append_kv(self, qkv: &Tensor<2>, cache: &mut KvCache, lineage: &Lineage) {
        cache.assert_fits(qkv, lineage);
        let (width, qkv) = (cache.width(), Host::of(qkv));
        // Taken out, since burn would copy a tensor that has two owners.
        let values = cache.values.take().and_then(|values| values.try_into_primitive::<Flex>().ok());
        let mut values = values.expect("the CPU engine's cache is on the CPU");
        let stored = values.storage_mut::<f32>();
        for &[row, slot] in lineage.stores() {
            stored[slot as usize * width..][..width]
                .copy_from_slice(&qkv.row(row as usize)[qkv.cols - width..]);
        }
        cache.values = Some(Tensor::from_primitive::<Flex>(values));
    }

    pub(in crate::cpu) fn cached_attention(
        self,
        qkv: &Tensor<2>,
        cache: &KvCache,
        lineage: &Lineage,
        scale: f32,
    ) -> Tensor<2> {
        cache.assert_fits(qkv, lineage);
        let (qkv, stored, heads, width) = (Host::of(qkv), floats(cache.tensor()), cache.heads, cache.width());
        let stored = stored.storage::<f32>();
        let ranges = Group::ranges(qkv.rows, heads).into_par_iter();
        let groups: Vec<_> = ranges.map(|sequences| Group::new(lineage, sequences, heads)).collect();
        let slots = View::new(stored, [lineage.slots(), width], width);
        let attend = |task: usize| {
            groups[task / heads.key_value].attend(self, &qkv, slots, heads, task % heads.key_value, scale)
        };
        let partials: Vec<_> = (0..groups.len() * heads.key_value).into_par_iter().map(attend).collect();

        let mut output = Buffer::zeroed(qkv.rows * heads.query * heads.size);
        // A task with all key heads reads each slot in one piece. The heads' results are the same either way.
        let task_heads = if qkv.rows >= rayon::current_num_threads() { heads.key_value } else { 1 };
        let per_key = heads.query / heads.key_value;
        output.par_chunks_mut(task_heads * per_key * heads.size).enumerate().for_each(|(task, output)| {
            let (token, first) = (task * task_heads / heads.key_value, task * task_heads % heads.key_value);
            let group = groups.partition_point(|group| group.sequences.end <= token);
            let member = token - groups[group].sequences.start;
            // A token is alone in seeing itself, so there is at least one of these.
            let own = &groups[group].own[member];
            let [keys, values] = [first, heads.key_value + first].map(|head| Seen {
                slots: own,
                rows: slots.cols(head * heads.size..(head + task_heads) * heads.size),
                size: heads.size,
                per_key,
            });
            let queries = &qkv.row(token)[first * per_key * heads.size..][..output.len()];
            let mut weights = vec![0.0; own.len() * task_heads * per_key];
            score(self.isa, queries, &keys, &mut weights);
            let by_query = weights.chunks_mut(own.len()).zip(output.chunks_mut(heads.size));
            for (query, (weights, output)) in by_query.enumerate() {
                let partial = partials[group * heads.key_value + first + query / per_key].as_ref();
                let lane = member * per_key + query % per_key;
                let [shared_largest, shared_sum] = partial.map_or([f32::MIN, 0.0], |partial| {
                    [partial.running.largest[lane], partial.running.sum[lane]]
                });
                math::scale(self.isa, weights, scale);
                let largest = math::larger(math::maximum(self.isa, weights), shared_largest);
                math::exponentiate(self.isa, weights, largest);
                let shrink = math::exp(shared_largest - largest);
                let sum = math::sum(self.isa, weights) + shrink * shared_sum;
                math::scale(self.isa, weights, sum.recip());
                if let Some(partial) = partial {
                    math::add_scaled(self.isa, output, &partial.output[lane * heads.size..], shrink / sum);
                }
            }
            gather(self.isa, &weights, &values, output);
        });
        Host::new(output, [qkv.rows, heads.query * heads.size]).into_tensor()
    }
}

/// Some heads' keys or values, in the slots that a token sees.
struct Seen<'a> {
    slots: &'a [u32],
    rows: View<'a>,
    size: usize,
    /// The query heads of each key head.
    per_key: usize,
}

impl Seen<'_> {
    /// The heads of seen token number `index`.
    #[inline(always)]
    fn visit(&self, index: usize) -> &[f32] {
        if let Some(&ahead) = self.slots.get(index + TOKENS_AHEAD) {
            self.rows.row(ahead as usize).chunks(16).for_each(|line| prefetch(line.as_ptr()));
        }
        self.rows.row(self.slots[index] as usize)
    }
}

vectorized! {
    /// `scores` is `[query heads, seen tokens]`.
    fn score(queries: &[f32], keys: &Seen, scores: &mut [f32]) {
        let (count, size) = (keys.slots.len(), keys.size);
        let key_heads = queries.len() / size / keys.per_key;
        for index in 0..count {
            let row = keys.visit(index);
            for key in 0..key_heads {
                for head in key * keys.per_key..(key + 1) * keys.per_key {
                    let query = &queries[head * size..][..size];
                    scores[head * count + index] = math::dot_inline(query, &row[key * size..][..size]);
                }
            }
        }
    }

    /// Adds four tokens at a time, so that a sum is loaded and stored once for them all.
    fn gather(weights: &[f32], values: &Seen, output: &mut [f32]) {
        let (count, size) = (values.slots.len(), values.size);
        let key_heads = output.len() / size / values.per_key;
        for first in (0..count).step_by(4) {
            // Past the last token, that one is read again with no weight.
            let mut rows: [&[f32]; 4] = [&[]; 4];
            for (index, row) in (first..).zip(&mut rows) {
                *row = values.visit(index.min(count - 1));
            }
            for key in 0..key_heads {
                let at = key * size..(key + 1) * size;
                let (a, b) = (&rows[0][at.clone()], &rows[1][at.clone()]);
                let (c, d) = (&rows[2][at.clone()], &rows[3][at]);
                for head in key * values.per_key..(key + 1) * values.per_key {
                    let weights = &weights[head * count..][first..count];
                    let weight = |index: usize| weights.get(index).copied().unwrap_or(0.0);
                    let w = [weight(0), weight(1), weight(2), weight(3)];
                    let terms = |i: usize| (w[0] * a[i] + w[1] * b[i]) + (w[2] * c[i] + w[3] * d[i]);
                    for (i, sum) in output[head * size..][..size].iter_mut().enumerate() {
                        *sum += terms(i);
                    }
                }
            }
        }
    }
}
