//! Attention of single new tokens over the KV cache. A task is one key head of one token, with its query heads.

use burn::{backend::Flex, tensor::Tensor};
use rayon::prelude::*;

use super::{
    Cpu,
    buffer::Buffer,
    host::{Host, floats},
    isa::{prefetch, vectorized},
    math,
};
use crate::{KvCache, Lineage};

/// A sequence's tokens lie scattered among those of the others, which the processor does not foresee.
const TOKENS_AHEAD: usize = 6;

impl Cpu {
    pub(super) fn append_kv(self, qkv: &Tensor<2>, cache: &mut KvCache, lineage: &Lineage) {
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

    pub(super) fn cached_attention(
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
        let mut output = Buffer::zeroed(qkv.rows * heads.query * heads.size);
        output.par_chunks_mut(group_width).enumerate().for_each(|(task, output)| {
            let (token, head) = (task / heads.key_value, task % heads.key_value);
            let starts: Vec<_> = lineage.seen_by(token).iter().map(|&slot| slot as usize * width).collect();
            let [keys, values] = [head, heads.key_value + head].map(|head| &stored[head * heads.size..]);
            let queries = &qkv.row(token)[head * group_width..][..group_width];
            let mut weights = vec![0.0; starts.len() * group_width / heads.size];
            score(self.isa, queries, keys, &starts, heads.size, &mut weights);
            for weights in weights.chunks_mut(starts.len()) {
                math::scale(self.isa, weights, scale);
                let largest = math::maximum(self.isa, weights);
                math::exponentiate(self.isa, weights, largest);
                let sum = math::sum(self.isa, weights);
                math::scale(self.isa, weights, sum.recip());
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
