//! Attention of single new tokens over the KV cache. A cube is one plane, and takes one head of one token.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::plain::{Head, blend, dot, read, write, zeros};
use crate::gpu::{Gpu, tensor::Matrix};
use crate::{KvCache, Lineage};

impl Gpu {
    pub(in crate::gpu) fn append_kv(&self, qkv: &Tensor<2>, cache: &mut KvCache) {
        let (first, width, qkv) = (cache.claim(qkv), cache.width(), self.input(qkv));
        let (count, stored) = (qkv.rows * width, Matrix::of(cache.tensor()));
        let (grid, cube) = self.spread(count);
        let (client, elem) = (&self.client, qkv.elem());
        append_to_cache::launch(
            client,
            grid,
            cube,
            qkv.arg(),
            stored.arg(),
            first,
            count,
            qkv.cols,
            width,
            elem,
        );
    }

    pub(in crate::gpu) fn cached_attention(
        &self,
        qkv: &Tensor<2>,
        cache: &KvCache,
        lineage: &Lineage,
        window: Option<usize>,
        scale: f32,
    ) -> Tensor<2> {
        let (qkv, heads) = (self.input(qkv), cache.heads);
        let first = cache.first_of_newest(qkv.rows, lineage);
        let reaches =
            Vec::from_iter((first..first + qkv.rows).map(|token| lineage.reach(token, window) as u32));
        let output = self.activation([qkv.rows, heads.query * heads.size]);
        let (grid, cube, head) = self.one_plane_each(qkv.rows * heads.query, heads.size);
        cached_attention::launch(
            &self.client,
            grid,
            cube,
            qkv.arg(),
            Matrix::of(cache.tensor()).arg(),
            self.upload(&lineage.parents).arg(),
            self.upload(&reaches).arg(),
            output.arg(),
            NewestLaunch::new(first, qkv.rows, heads.query, heads.key_value, scale),
            head,
            qkv.elem(),
        );
        output.into_tensor()
    }
}

#[derive(CubeLaunch, CubeType)]
struct Newest {
    first: usize,
    tokens: usize,
    query_heads: usize,
    key_heads: usize,
    scale: f32,
}

#[cube(launch)]
fn append_to_cache<E: Float>(
    qkv: &[E],
    stored: &mut [E],
    first: usize,
    count: usize,
    qkv_width: usize,
    width: usize,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < count {
        let row_end = (ABSOLUTE_POS / width + 1) * qkv_width;
        stored[first + ABSOLUTE_POS] = qkv[row_end - width + ABSOLUTE_POS % width];
    }
}

#[cube(launch)]
fn cached_attention<E: Float>(
    qkv: &[E],
    stored: &[E],
    parents: &[u32],
    reaches: &[u32],
    output: &mut [E],
    newest: &Newest,
    #[comptime] head: Head,
    #[define(E)] _elem: ElemType,
) {
    let (token, query_head) = (CUBE_POS / newest.query_heads, CUBE_POS % newest.query_heads);
    if token >= newest.tokens {
        terminate!();
    }
    let query = read(qkv, token * (newest.query_heads + 2 * newest.key_heads) + query_head, head);
    let key_head = query_head / (newest.query_heads / newest.key_heads);
    let mut weighted = zeros(head);
    let mut largest = f32::MIN.runtime();
    let mut sum = 0.0f32;
    let mut seen = newest.first + token;
    for _ in 0..reaches[token] {
        let slot = seen * 2 * newest.key_heads + key_head;
        let score = dot(&query, &read(stored, slot, head), head) * newest.scale;
        let raised = max(largest, score);
        let (keep, weight) = ((largest - raised).exp(), (score - raised).exp());
        blend(&mut weighted, keep, &read(stored, slot + newest.key_heads, head), weight, head);
        sum = sum * keep + weight;
        largest = raised;
        seen = parents[seen] as usize;
    }
    write(output, CUBE_POS, &weighted, 1.0 / sum, head);
}
