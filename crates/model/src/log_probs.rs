//! The log-probabilities of a row's labels, which stay on the device until they are needed.

use std::cell::OnceCell;

use burn::tensor::Tensor;

pub struct LogProbs {
    /// `[labels, 1]`, outside any autodiff graph.
    tensor: Tensor<2>,
    values: OnceCell<Vec<f32>>,
}

impl LogProbs {
    pub(crate) fn new(tensor: Tensor<2>) -> Self {
        Self { tensor, values: OnceCell::new() }
    }

    /// One value for each of [`crate::Row::labels`]. The first call waits for the device.
    pub fn read(&self) -> &[f32] {
        self.values.get_or_init(|| self.tensor.to_data().iter().collect())
    }
}
