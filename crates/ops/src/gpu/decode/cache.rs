//! The KV cache on a GPU: a lineage as one table, and the writing of new tokens to their slots.

use burn::tensor::{DType, Tensor, TensorData};
use cubecl::prelude::*;

use crate::gpu::{Gpu, tensor::Matrix};
use crate::{KvCache, Lineage, Ops};

impl Gpu {
    /// [`Lineage::stores`], then where each sequence's seen slots start and the last one's end, then those slots.
    pub(in crate::gpu) fn slot_table(&self, lineage: &Lineage) -> Matrix {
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
            self.slot_table(lineage).arg(),
            Matrix::of(cache.tensor()).arg(),
            count,
            qkv.cols / size,
            width,
            qkv.elem(),
        );
    }
}

/// Where in a decoding step's table the slots that `sequence` sees start and end. Each sequence has one store.
#[cube]
pub(in crate::gpu) fn seen_slots(table: &[u32], sequences: usize, sequence: usize) -> (usize, usize) {
    (table[2 * sequences + sequence] as usize, table[2 * sequences + sequence + 1] as usize)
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
