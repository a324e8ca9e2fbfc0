//! A row's layout on the device, uploaded once for all the layers that have the same window.

use std::{
    ptr,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use super::{PADDING, tiled::RUN, visits::Runs};
use crate::{
    Layout,
    gpu::{Gpu, tensor::Matrix},
};

pub(super) struct Forest {
    layout: Layout,
    pub window: u32,
    pub positions: Matrix,
    /// Each token's end. It is zero in the padding, which therefore nothing sees.
    pub ends: Matrix,
    parents: OnceLock<Matrix>,
    keys_of_queries: OnceLock<Matrix>,
    queries_of_keys: OnceLock<Matrix>,
}

/// The latest row's forests, one for each window.
#[derive(Clone, Default)]
pub(in crate::gpu) struct Forests(Arc<Mutex<Vec<Arc<Forest>>>>);

impl Gpu {
    pub(super) fn forest(&self, layout: &Layout, window: Option<usize>) -> Arc<Forest> {
        let padded = layout.tokens().next_multiple_of(PADDING);
        let window = window.unwrap_or(usize::MAX).min(padded) as u32;
        let mut forests = self.forests.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A forest keeps its layout alive, so no other can have that address.
        forests.retain(|forest| ptr::eq(forest.layout.position(), layout.position()));
        if let Some(forest) = forests.iter().find(|forest| forest.window == window) {
            return forest.clone();
        }
        let [positions, ends] = [layout.position(), layout.end()]
            .map(|values| self.upload(&[values, &vec![0; padded - values.len()]].concat()));
        let forest = Arc::new(Forest {
            layout: layout.clone(),
            window,
            positions,
            ends,
            parents: OnceLock::new(),
            keys_of_queries: OnceLock::new(),
            queries_of_keys: OnceLock::new(),
        });
        forests.push(forest.clone());
        forest
    }
}

impl Forest {
    pub(super) fn parents(&self, gpu: &Gpu) -> &Matrix {
        self.parents.get_or_init(|| gpu.upload(&self.layout.parents()))
    }

    pub(super) fn keys_of_queries(&self, gpu: &Gpu) -> &Matrix {
        self.keys_of_queries.get_or_init(|| gpu.upload(&self.runs().keys_of_queries()))
    }

    pub(super) fn queries_of_keys(&self, gpu: &Gpu) -> &Matrix {
        self.queries_of_keys.get_or_init(|| gpu.upload(&self.runs().queries_of_keys()))
    }

    fn runs(&self) -> Runs {
        Runs::new(&self.layout, self.window, RUN)
    }
}

#[cfg(all(test, feature = "vulkan"))]
mod tests {
    use burn::tensor::DType;

    use super::*;

    #[test]
    #[ignore = "needs lavapipe"]
    fn layers_share_a_forest_until_the_next_row() {
        let gpu = crate::gpu::vulkan::open(DType::F32).unwrap();
        let [row, next_row] =
            [[0, 1, 2], [0, 1, 1]].map(|positions| Layout::from_positions(positions.into()));
        let [global, local] = [None, Some(2)].map(|window| gpu.forest(&row, window));
        assert!(!Arc::ptr_eq(&global, &local));
        assert!(Arc::ptr_eq(&global, &gpu.forest(&row.clone(), None)));
        assert!(Arc::ptr_eq(&local, &gpu.forest(&row, Some(2))));
        assert!(!Arc::ptr_eq(&global, &gpu.forest(&next_row, None)));
        assert_eq!(Arc::strong_count(&global), 1, "the last row's forest is let go");
    }
}
