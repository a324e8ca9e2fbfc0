//! The memory that a strategy needs: the most over the moments of a step at which it could peak.

use serde::Serialize;
use tooltune_ops::{Frozen, Nf4, Norm, memory::Footprint};
use tooltune_weights::{Base, Weight};

use super::{Backend, Strategy, Workload, layers::Sizes};
use crate::{RowSize, adapters::Group};

/// The adapters, AdamW's two moments and the gradient.
const ADAPTER_COPIES: u64 = 4;

/// The bytes of each part of a run at its peak. All but `host` are on the device.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Parts {
    /// The frozen projections and the norms.
    pub weights: u64,
    /// The embedding table and the head.
    pub embedding: u64,
    /// The adapters, their gradient, AdamW's moments and any reference.
    pub adapters: u64,
    /// What waits for the backward pass: kept layers, and the inputs and kept products of checkpointed ones.
    pub activations: u64,
    /// What the layer, the loss or the update in progress takes, its scratch included.
    pub working: u64,
    /// What the allocator holds and no tensor uses.
    pub slack: u64,
    /// The CUDA context and cuBLAS, or the program itself.
    pub runtime: u64,
    /// Offloaded layer inputs and embedding tables.
    pub host: u64,
    /// The largest tensor of a step, which is in one of the parts above.
    #[serde(skip)]
    pub(crate) largest_tensor: u64,
}

impl Parts {
    pub fn tensors(&self) -> u64 {
        self.weights + self.embedding + self.adapters + self.activations + self.working
    }

    pub fn peak(&self) -> u64 {
        self.tensors() + self.slack + self.runtime
    }
}

impl Workload {
    pub(super) fn predict(&self, row: RowSize, strategy: Strategy) -> Parts {
        let table = self.table_bytes();
        let tables = if self.architecture.tie_word_embeddings { 1 } else { 2 };
        let on_host = u64::from(strategy.host_embedding && tables == 2);
        let adapters = (ADAPTER_COPIES + u64::from(self.has_reference)) * self.adapter_bytes();
        let (activations, working) = self.worst_moment(row, strategy);
        let pooled = adapters + activations + working;
        let memory = self.memory();
        let weights = self.frozen_bytes(strategy, |bytes| bytes);
        let rounding = self.frozen_bytes(strategy, |bytes| memory.allocation(bytes)) - weights;
        let largest_tensor = self.largest_tensor(row, strategy);
        let slack = memory.pool_slack(pooled, largest_tensor) + rounding;
        let (rows, cols) = Weight::PerLayerEmbedding.shape(&self.architecture);
        let per_layer_table = Frozen::bf16_bytes(rows * cols) as u64;
        // The host's memory is the CPU's own.
        let on_cpu = u64::from(self.backend == Backend::Cpu);
        let offloaded = strategy.offloaded as u64 * Sizes::new(self, row.tokens).residual();
        Parts {
            weights,
            embedding: (tables - on_host) * table + on_cpu * per_layer_table,
            adapters,
            activations,
            working,
            slack,
            runtime: memory.runtime(),
            host: on_host * table + (1 - on_cpu) * per_layer_table + offloaded,
            largest_tensor,
        }
    }

    /// The bytes of the embedding table, and of the head.
    pub(super) fn table_bytes(&self) -> u64 {
        Frozen::bf16_bytes(self.architecture.vocab_size * self.architecture.hidden_size) as u64
    }

    /// The bytes of one copy of the adapters.
    pub fn adapter_bytes(&self) -> u64 {
        (0..self.architecture.layers.len())
            .map(|layer| Sizes::new(self, 0).of_layer(layer).layer_adapters())
            .sum()
    }

    /// The bytes that wait for the backward pass and those at work, when their sum is largest.
    fn worst_moment(&self, row: RowSize, strategy: Strategy) -> (u64, u64) {
        let Strategy { checkpointed, mlp_chunk, offloaded, .. } = strategy;
        let sizes = Sizes::new(self, row.tokens);
        let (predicting, residual) = (row.labels.min(row.tokens), sizes.residual());
        let few = Sizes::new(self, predicting);
        let layers = self.architecture.layers.len();
        let loss = few.loss(row.labels);
        // From this layer on, only the tokens that predict a label are finished.
        let last_with_keys = self.architecture.last_with_keys();
        let footprint = |layer: usize, mlp_chunk| match layer >= last_with_keys {
            true => sizes
                .of_layer(layer)
                .last_attention(few.of_layer(layer))
                .then(self.mlp(layer, predicting, mlp_chunk)),
            false => sizes.of_layer(layer).attention().then(self.mlp(layer, row.tokens, mlp_chunk)),
        };
        let kept_products = |layer: usize| {
            let tokens =
                |group| if layer >= last_with_keys + usize::from(group == Group::Qkv) { few } else { sizes };
            strategy
                .kept_groups(layer)
                .map(|group| tokens(group).of_layer(layer).kept_product(group))
                .sum::<u64>()
        };
        let entering = |layer| if layer > last_with_keys { few } else { sizes };
        // What the checkpointed layers before each one keep.
        let mut kept_before = vec![0];
        for layer in 0..checkpointed {
            let input = if layer < offloaded { 0 } else { entering(layer).residual() };
            kept_before.push(kept_before[layer] + input + kept_products(layer));
        }
        // A graph's first input is held whole, beside any rounded copy that its first norm keeps.
        let graph_input = if checkpointed > 0 { sizes.unshared_input() } else { 0 };

        let shared = |layer| sizes.shared_qkv(layer, checkpointed);
        let mut moments = Vec::new();
        let mut waiting =
            kept_before[checkpointed] + if checkpointed == layers { few.residual() } else { graph_input };
        for layer in checkpointed..layers {
            let kept = footprint(layer, None);
            moments.push((waiting, kept.backward + shared(layer)));
            waiting += kept.kept;
        }
        moments.push((waiting, loss.backward + shared(layers)));
        for (layer, &waiting) in kept_before[..checkpointed].iter().enumerate() {
            let rerun = footprint(layer, mlp_chunk);
            moments.push((
                waiting,
                shared(layer) + graph_input + rerun.backward.max(residual + rerun.recording),
            ));
        }
        // A step's old adapters and moments last until its held-out loss is known, and the gradient does not.
        let copy = self.adapter_bytes();
        let held_out =
            (0..layers).map(|layer| footprint(layer, mlp_chunk)).fold(loss, Footprint::then).forward
                + sizes.shared_qkv(layers, layers);
        moments.extend([(0, 3 * copy), (0, 2 * copy + held_out)]);

        let worst = moments.into_iter().max_by_key(|(waiting, working)| waiting + working);
        let (waiting, working) = worst.expect("there are moments");
        (waiting, working + sizes.rotations())
    }

    /// A layer's MLP on `tokens`, which it takes `mlp_chunk` at a time.
    fn mlp(&self, layer: usize, tokens: usize, mlp_chunk: Option<usize>) -> Footprint {
        let sizes = Sizes::new(self, tokens).of_layer(layer);
        match mlp_chunk.filter(|&chunk| chunk < tokens) {
            None => sizes.mlp(),
            Some(chunk) => sizes.chunked_mlp(chunk),
        }
    }

    fn largest_tensor(&self, row: RowSize, strategy: Strategy) -> u64 {
        let chunk = strategy.mlp_chunk.filter(|_| strategy.checkpointed == self.architecture.layers.len());
        let sizes = Sizes::new(self, row.tokens);
        let mlp_sizes = Sizes::new(self, chunk.unwrap_or(row.tokens).min(row.tokens));
        let footprint = |layer| sizes.of_layer(layer).attention().then(mlp_sizes.of_layer(layer).mlp());
        (0..self.architecture.layers.len())
            .map(footprint)
            .fold(sizes.loss(row.labels), Footprint::then)
            .largest
    }

    /// The bytes of the projections and norms, if an allocation takes what `allocated` says.
    fn frozen_bytes(&self, strategy: Strategy, allocated: impl Fn(u64) -> u64) -> u64 {
        let bytes = |weight: Weight| {
            let (rows, cols) = weight.shape(&self.architecture);
            let buffers = match weight {
                Weight::Embedding | Weight::Head | Weight::PerLayerEmbedding | Weight::OutputScale(_) => {
                    [0; 3]
                }
                Weight::Projection(layer, projection) => {
                    match self.architecture.base_of(layer, projection, self.base) {
                        Base::Nf4 if !strategy.expanded_weights => Nf4::bytes(rows * cols),
                        _ => [Frozen::bf16_bytes(rows * cols), 0, 0],
                    }
                }
                _ if weight.is_norm() => [Norm::bytes(cols), 0, 0],
                _ => [Frozen::bf16_bytes(rows * cols), 0, 0],
            };
            buffers.into_iter().map(|bytes| allocated(bytes as u64)).sum::<u64>()
        };
        Weight::all(&self.architecture).into_iter().map(bytes).sum()
    }
}
