//! The gradient of a row, by the strategy that the memory plan picks for it.
//!
//! The last layers and the head are one autodiff graph. The layers before them use activation checkpointing:
//! each keeps its input and perhaps its products, and runs again, as a graph of its own, when the backward pass reaches it.
//! Keys and values that a graph takes from an earlier one are a second input of it, and a second output of that one.

use std::collections::BTreeSet;
use std::ops::Range;

use burn::tensor::{DType, Gradients, Tensor, TensorData};
use tooltune_ops::{Engine, backward_from, backward_from_all};

use crate::{
    Adapters, LogProbs, Model, Row, Strategy,
    pass::{Leaves, Pass, SharedQkv, track},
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
    /// The gradients of shared keys and values, until the layer that made them is run again.
    of_shared: SharedQkv,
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
        Self {
            model,
            adapters,
            dropout_key,
            begun: vec![false; sums.len()],
            sums,
            of_shared: SharedQkv::new(),
        }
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
        let shared = track_shared(pass, first..self.model.layers.len());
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
        pass.shared.borrow_mut().retain(|&layer, _| layer < first);
        let mut gradients = backward_from(output, weights);
        self.gather_shared(shared, &mut gradients);
        (log_probs, self.gather(leaves, gradients, input))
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
        let shared = track_shared(pass, layer..layer + 1);
        let x = pass.attention(layer, x.into(), Some(&mut leaves));
        let (output, gradient) = match pass.chunks(layer, mlp_chunk) {
            None => (pass.sum(pass.mlp(layer, x, Some(&mut leaves))), dy),
            Some(chunks) => {
                let x = pass.sum(x);
                (x.clone(), self.mlp_in_chunks(pass, layer, x.inner(), dy, chunks))
            }
        };
        let own_qkv = pass.shared.borrow_mut().remove(&layer);
        let mut gradients = match own_qkv.zip(self.of_shared.remove(&layer)) {
            Some((qkv, of_qkv)) => backward_from_all([output, qkv], [gradient, of_qkv]),
            None => backward_from(output, gradient),
        };
        self.gather_shared(shared, &mut gradients);
        self.gather(leaves, gradients, input)
    }

    fn gather_shared(&mut self, shared: SharedQkv, gradients: &mut Gradients) {
        for (layer, qkv) in shared {
            let term = qkv.grad_remove(gradients).expect(REACHES_LOSS);
            let sum = self
                .of_shared
                .remove(&layer)
                .into_iter()
                .fold(term, |term, sum| self.model.engine.add(sum, term));
            self.of_shared.insert(layer, sum);
        }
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

/// Makes the keys and values that `layers` take from earlier ones inputs of their graph, and returns those.
fn track_shared(pass: &Pass, layers: Range<usize>) -> SharedQkv {
    let sources = pass.model.architecture.layers[layers.clone()].iter().filter_map(|layer| layer.keys_from);
    let mut shared = pass.shared.borrow_mut();
    let tracked = |source| {
        let qkv = track(shared[&source].clone().inner());
        shared.insert(source, qkv.clone());
        (source, qkv)
    };
    BTreeSet::from_iter(sources.filter(|&source| source < layers.start)).into_iter().map(tracked).collect()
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
