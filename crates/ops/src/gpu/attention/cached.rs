//! Attention of single new tokens over the KV cache. A cube is one plane, and takes one head of one token.

use burn::tensor::{DType, Tensor, TensorData};
use cubecl::prelude::*;

use super::plain::{Head, blend, dot, read, write, zeros};
use crate::gpu::{Gpu, tensor::Matrix};
use crate::{KvCache, Lineage, Ops};

impl Gpu {
    /// [`Lineage::stores`], then where each sequence's seen slots start and the last one's end, then those slots.
    fn table(&self, lineage: &Lineage) -> Matrix {
        Matrix::of_ints(lineage.uploaded.get_or_init(|| {
            let mut table = lineage.stores().as_flattened().to_vec();
            let (bounds, sequences) = (table.len(), lineage.sequences());
            table.resize(bounds + sequences + 1, (bounds + sequences + 1) as u32);
            for sequence in 0..sequences {
                table.extend_from_slice(lineage.seen_by(sequence));
                table[bounds + sequence + 1] = table.len() as u32;
            }
            let shape = [table.len()];
            Tensor::from_data(TensorData::new(table, shape), (&self.device(), DType::U32))
        }))
    }

    pub(in crate::gpu) fn append_kv(&self, qkv: &Tensor<2>, cache: &mut KvCache, lineage: &Lineage) {
        cache.assert_fits(qkv, lineage);
        let (qkv, size) = (self.input(qkv), self.vector_size(self.dtype, &[cache.heads.size]));
        let width = cache.width() / size;
        let count = lineage.stores().len() * width;
        let (grid, cube) = self.spread(count.max(1));
        append_to_cache::launch(
            &self.client,
            grid,
            cube,
            size,
            qkv.arg(),
            self.table(lineage).arg(),
            Matrix::of(cache.tensor()).arg(),
            count,
            qkv.cols / size,
            width,
            qkv.elem(),
        );
    }

    pub(in crate::gpu) fn cached_attention(
        &self,
        qkv: &Tensor<2>,
        cache: &KvCache,
        lineage: &Lineage,
        scale: f32,
    ) -> Tensor<2> {
        cache.assert_fits(qkv, lineage);
        let (qkv, heads) = (self.input(qkv), cache.heads);
        let output = self.activation([qkv.rows, heads.query * heads.size]);
        let (grid, cube, head) = self.one_plane_each(qkv.rows * heads.query, heads.size);
        cached_attention::launch(
            &self.client,
            grid,
            cube,
            qkv.arg(),
            Matrix::of(cache.tensor()).arg(),
            self.table(lineage).arg(),
            output.arg(),
            NewestLaunch::new(qkv.rows, heads.query, heads.key_value, scale),
            head,
            qkv.elem(),
        );
        output.into_tensor()
    }
}

#[derive(CubeLaunch, CubeType)]
struct Newest {
    tokens: usize,
    query_heads: usize,
    key_heads: usize,
    scale: f32,
}

/// `count`, `qkv_width` and `width` are in vectors.
#[cube(launch)]
fn append_to_cache<E: Float, N: Size>(
    qkv: &[Vector<E, N>],
    table: &[u32],
    stored: &mut [Vector<E, N>],
    count: usize,
    qkv_width: usize,
    width: usize,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < count {
        let (store, column) = (ABSOLUTE_POS / width, ABSOLUTE_POS % width);
        let (row, slot) = (table[2 * store] as usize, table[2 * store + 1] as usize);
        stored[slot * width + column] = qkv[(row + 1) * qkv_width - width + column];
    }
}

#[cube(launch)]
fn cached_attention<E: Float>(
    qkv: &[E],
    stored: &[E],
    table: &[u32],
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
    let bounds = 2 * newest.tokens + token;
    for seen in table[bounds]..table[bounds + 1] {
        let slot = table[seen as usize] as usize * 2 * newest.key_heads + key_head;
        let score = dot(&query, &read(stored, slot, head), head) * newest.scale;
        let raised = max(largest, score);
        let (keep, weight) = ((largest - raised).exp(), (score - raised).exp());
        blend(&mut weighted, keep, &read(stored, slot + newest.key_heads, head), weight, head);
        sum = sum * keep + weight;
        largest = raised;
    }
    write(output, CUBE_POS, &weighted, 1.0 / sum, head);
}
