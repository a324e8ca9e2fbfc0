//! Rows of the embedding table.

use super::{Gpu, tensor::Matrix, weights::Rows};
use crate::Frozen;

impl Gpu {
    pub(super) fn embedded(&self, table: &Frozen, ids: &[u32], scale: f32) -> Matrix {
        let rows = self.activation([ids.len(), table.cols]);
        self.expand(table, Rows::Listed(ids), scale, &rows, 0);
        rows
    }
}
