//! The embedding table, on the device or in host memory.

use std::ops::Range;

use burn::tensor::Tensor;
use tooltune_ops::{Engine, Frozen};
use tooltune_weights::Bf16Matrix;

pub(crate) enum Embedding {
    Device(Frozen),
    /// Only the rows that are looked up go to the device.
    Host(Bf16Matrix),
}

impl Embedding {
    pub(crate) fn look_up(&self, engine: &Engine, ids: &[u32], scale: f32) -> Tensor<2> {
        match self {
            Self::Device(table) => engine.embed(table, ids, scale),
            Self::Host(table) => look_up_on_host(engine, table, ids, 0..table.cols, scale),
        }
    }
}

/// These `columns` of the rows `ids` of `table`, times `scale`.
pub(crate) fn look_up_on_host(
    engine: &Engine,
    table: &Bf16Matrix,
    ids: &[u32],
    columns: Range<usize>,
    scale: f32,
) -> Tensor<2> {
    let rows =
        Vec::from_iter(ids.iter().map(|&id| &table.values[id as usize * table.cols..][columns.clone()]));
    let rows = Frozen::transient_bf16([ids.len(), columns.len()], rows.concat(), &engine.device());
    engine.embed(&rows, &Vec::from_iter(0..ids.len() as u32), scale)
}
