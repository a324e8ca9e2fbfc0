//! Attention of single new tokens over the KV cache. What several of them see is left to [`Group::attend`]. For the
//! rest, a task is one key head of one token, with its query heads.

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
        let group_width = heads.query / heads.key_value * heads.size;
        let ranges = Group::ranges(qkv.rows, heads).into_par_iter();
        let groups: Vec<_> = ranges.map(|sequences| Group::new(lineage, sequences, heads)).collect();
        let slots = View::new(stored, [lineage.slots(), width], width);
        let attend = |task: usize| {
            groups[task / heads.key_value].attend(self, &qkv, slots, heads, task % heads.key_value, scale)
        };
        let partials: Vec<_> = (0..groups.len() * heads.key_value).into_par_iter().map(attend).collect();

        let mut output = Buffer::zeroed(qkv.rows * heads.query * heads.size);
        output.par_chunks_mut(group_width).enumerate().for_each(|(task, output)| {
            let (token, head) = (task / heads.key_value, task % heads.key_value);
            let group = groups.partition_point(|group| group.sequences.end <= token);
            let member = token - groups[group].sequences.start;
            // A token is alone in seeing itself, so there is at least one of these.
            let starts: Vec<_> =
                groups[group].own[member].iter().map(|&slot| slot as usize * width).collect();
            let [keys, values] = [head, heads.key_value + head].map(|head| &stored[head * heads.size..]);
            let queries = &qkv.row(token)[head * group_width..][..group_width];
            let mut weights = vec![0.0; starts.len() * group_width / heads.size];
            score(self.isa, queries, keys, &starts, heads.size, &mut weights);
            let partial = partials[group * heads.key_value + head].as_ref();
            let by_query = weights.chunks_mut(starts.len()).zip(output.chunks_mut(heads.size));
            for (lane, (weights, output)) in (member * group_width / heads.size..).zip(by_query) {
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
            gather(self.isa, &weights, values, &starts, heads.size, output);
        });
        Host::new(output, [qkv.rows, heads.query * heads.size]).into_tensor()
    }
}

/// The head of seen token number `index`.
#[inline(always)]
fn visit<'a>(stored: &'a [f32], starts: &[usize], index: usize, size: usize) -> &'a [f32] {
    if let Some(&ahead) = starts.get(index + TOKENS_AHEAD) {
        (ahead..ahead + size).step_by(16).for_each(|at| prefetch(stored.as_ptr().wrapping_add(at)));
    }
    &stored[starts[index]..][..size]
}

vectorized! {
    /// `scores` is `[query heads, seen tokens]`.
    fn score(queries: &[f32], keys: &[f32], starts: &[usize], size: usize, scores: &mut [f32]) {
        for index in 0..starts.len() {
            let key = visit(keys, starts, index, size);
            for (head, query) in queries.chunks_exact(size).enumerate() {
                scores[head * starts.len() + index] = math::dot_inline(query, key);
            }
        }
    }

    fn gather(weights: &[f32], values: &[f32], starts: &[usize], size: usize, output: &mut [f32]) {
        for index in 0..starts.len() {
            let value = visit(values, starts, index, size);
            for (head, output) in output.chunks_exact_mut(size).enumerate() {
                let weight = weights[head * starts.len() + index];
                output.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
}
