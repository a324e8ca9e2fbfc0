//! The gradient of a row, by the strategy that the memory plan picks for it.
//!
//! The last layers and the head are one autodiff graph. The layers before them use activation checkpointing:
//! each keeps its input and perhaps its products, and runs again, as a graph of its own, when the backward pass reaches it.

use std::ops::Range;

use burn::tensor::{DType, Gradients, Tensor, TensorData};
use tooltune_ops::{Engine, backward_from};

use crate::{
    Adapters, LogProbs, Model, Row, Strategy,
    pass::{Leaves, Pass, track},
};

const REACHES_LOSS: &str = "whatever is tracked reaches the loss";

/// The gradient of a step's loss, accumulated row by row.
pub struct GradientSum<'a> {
    model: &'a Model,
    adapters: &'a Adapters,
    dropout_key: Option<u32>,
    sums: Vec<Tensor<2>>,
    /// Which of `sums` hold a gradient.
    begun: Vec<bool>,
}

impl<'a> GradientSum<'a> {
    /// Training passes a `dropout_key`: a hash of the seed and the step.
    pub fn new(model: &'a Model, adapters: &'a Adapters, dropout_key: Option<u32>) -> Self {
        // If they were allocated amid a row's activations, the sums would split up the free pages of a GPU's pool.
        let start = |like: &Tensor<2>| match model.engine.is_gpu() {
            true => Tensor::<1>::empty([like.shape().num_elements()], &like.device()).reshape(like.dims()),
            false => like.clone(),
        };
        let sums = Vec::from_iter(adapters.tensors().iter().map(start));
        Self { model, adapters, dropout_key, begun: vec![false; sums.len()], sums }
    }

    /// Runs the row forward and backward, and returns its labels' log-probabilities.
    ///
    /// In between, `weights` gives the derivative of the loss by each of those log-probabilities.
    pub fn add(&mut self, row: &Row, weights: impl FnOnce(&LogProbs) -> Vec<f32>) -> LogProbs {
        let strategy @ Strategy { checkpointed, mlp_chunk, offloaded, .. } = self.model.strategy(row);
        let pass = Pass::new(self.model, row, Some(self.adapters), self.dropout_key).keeping(strategy);
        let (mut x, mut inputs) = (pass.embed(), Vec::new());
        for layer in 0..checkpointed {
            inputs.push(if layer < offloaded { Input::offload(&x) } else { Input::Device(x.clone()) });
            x = pass.sum(pass.untracked_layer(layer, x.into(), mlp_chunk));
        }
        let (log_probs, mut dy) = self.kept_layers(&pass, checkpointed, x, weights);
        for (layer, input) in inputs.into_iter().enumerate().rev() {
            let input = input.fetch(&self.model.engine);
            dy = self.checkpointed_layer(&pass, layer, input, dy.expect(REACHES_LOSS), mlp_chunk);
        }
        log_probs
    }

    /// Returns the sum. At least one row must have been added.
    pub fn finish(self) -> Adapters {
        assert!(!self.begun.contains(&false), "a row was added");
        self.adapters.map(|index, _| self.sums[index].clone())
    }

    /// Runs the layers from `first` on, and the head. Returns the labels' log-probabilities, and the gradient of
    /// `x` if layers precede it.
    fn kept_layers(
        &mut self,
        pass: &Pass,
        first: usize,
        x: Tensor<2>,
        weights: impl FnOnce(&LogProbs) -> Vec<f32>,
    ) -> (LogProbs, Option<Tensor<2>>) {
        let (x, input) = start_graph(first, x);
        let mut x = x.into();
        let mut leaves = Leaves::new();
        for layer in first..self.model.layers.len() {
            x = pass.attention(layer, x, Some(&mut leaves));
            x = pass.mlp(layer, x, Some(&mut leaves));
        }
        let output = pass.log_probs(pass.sum(x));
        let log_probs = LogProbs::new(output.clone().inner());
        let weights = weights(&log_probs);
        let [labels, _] = output.dims();
        assert_eq!(weights.len(), labels, "each label takes one weight");
        let weights = upload(TensorData::new(weights, [labels]), [labels, 1], &self.model.engine);
        (log_probs, self.gather(leaves, backward_from(output, weights), input))
    }

    /// Runs a layer again from its input, and then backward. Returns the gradient of `x` if layers precede it.
    fn checkpointed_layer(
        &mut self,
        pass: &Pass,
        layer: usize,
        x: Tensor<2>,
        dy: Tensor<2>,
        mlp_chunk: Option<usize>,
    ) -> Option<Tensor<2>> {
        let (x, input) = start_graph(layer, x);
        let mut leaves = Leaves::new();
        let x = pass.attention(layer, x.into(), Some(&mut leaves));
        let gradients = match pass.chunks(layer, mlp_chunk) {
            None => backward_from(pass.sum(pass.mlp(layer, x, Some(&mut leaves))), dy),
            Some(chunks) => {
                let x = pass.sum(x);
                let dx = self.mlp_in_chunks(pass, layer, x.clone().inner(), dy, chunks);
                backward_from(x, dx)
            }
        };
        self.gather(leaves, gradients, input)
    }

    /// An MLP treats each token alone, so each chunk goes forward and backward before the next begins.
    fn mlp_in_chunks(
        &mut self,
        pass: &Pass,
        layer: usize,
        x: Tensor<2>,
        dy: Tensor<2>,
        chunks: impl Iterator<Item = Range<usize>>,
    ) -> Tensor<2> {
        let gradient = |tokens: Range<usize>| {
            let (input, mut leaves) = (track(pass.rows(&x, &tokens)), Leaves::new());
            let y = pass.sum(pass.mlp_chunk(layer, input.clone().into(), tokens.clone(), Some(&mut leaves)));
            self.gather(leaves, backward_from(y, pass.rows(&dy, &tokens)), Some(input)).expect(REACHES_LOSS)
        };
        let pieces = chunks.map(gradient).collect();
        drop(dy);
        pass.model.engine.concat(pieces)
    }

    /// Adds the gradients of `leaves` to the sums, and returns that of `input`.
    fn gather(
        &mut self,
        leaves: Leaves,
        mut gradients: Gradients,
        input: Option<Tensor<2>>,
    ) -> Option<Tensor<2>> {
        // A piece of the graph uses consecutive adapters, in order.
        if let Some(&(first, _)) = leaves.first() {
            let used = first..first + leaves.len();
            assert!(leaves.iter().map(|(index, _)| *index).eq(used.clone()), "the adapters' order");
            let terms = leaves.iter().map(|(_, leaf)| leaf.grad_remove(&mut gradients).expect(REACHES_LOSS));
            self.model.engine.accumulate(&mut self.sums[used.clone()], terms.collect(), !self.begun[first]);
            self.begun[used].fill(true);
        }
        input?.grad_remove(&mut gradients)
    }
}

/// The input of `layer`, and the same again if it needs a gradient, which the embedding's output does not.
fn start_graph(layer: usize, x: Tensor<2>) -> (Tensor<2>, Option<Tensor<2>>) {
    if layer == 0 {
        return (x, None);
    }
    let x = track(x);
    (x.clone(), Some(x))
}

/// The input that a checkpointed layer keeps: on the device, or offloaded to host memory.
#[allow(clippy::large_enum_variant, reason = "there is one for each layer")]
enum Input {
    Device(Tensor<2>),
    Host { bytes: Vec<u8>, shape: [usize; 2], dtype: DType },
}

impl Input {
    fn offload(x: &Tensor<2>) -> Self {
        // The copy matters: burn reads lazily, and its data holds on to the device's buffer.
        Self::Host { bytes: x.to_data().as_bytes().to_vec(), shape: x.dims(), dtype: x.dtype() }
    }

    fn fetch(self, engine: &Engine) -> Tensor<2> {
        match self {
            Self::Device(x) => x,
            Self::Host { bytes, shape, dtype } => {
                upload(TensorData::from_bytes_vec(bytes, [shape[0] * shape[1]], dtype), shape, engine)
            }
        }
    }
}

/// Uploads a matrix as a vector, since burn may pad the rows of a matrix.
fn upload(vector: TensorData, shape: [usize; 2], engine: &Engine) -> Tensor<2> {
    let dtype = vector.dtype();
    Tensor::<1>::from_data(vector, (&engine.device(), dtype)).reshape(shape)
}
