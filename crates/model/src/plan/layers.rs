//! The footprints of a layer's halves and of the loss, chained from those of their operations.

use tooltune_ops::Heads;
use tooltune_ops::memory::{Footprint, HeadShape, LinearShape, MemoryModel};
use tooltune_weights::{Layer, Norm};

use super::Workload;
use crate::{adapters::Group, layer::heads};

/// One layer of a workload, at one number of tokens.
#[derive(Clone, Copy)]
pub(super) struct Sizes<'a> {
    workload: &'a Workload,
    memory: MemoryModel,
    layer: usize,
    tokens: usize,
}

impl<'a> Sizes<'a> {
    /// The sizes of the first layer.
    pub(super) fn new(workload: &'a Workload, tokens: usize) -> Self {
        Self { workload, memory: workload.memory(), layer: 0, tokens }
    }

    pub(super) fn of_layer(self, layer: usize) -> Self {
        Self { layer, ..self }
    }

    /// The bytes of the residual stream.
    pub(super) fn residual(self) -> u64 {
        self.memory.activation(self.tokens, self.hidden())
    }

    /// What holding a layer's input adds to what the layer keeps.
    pub(super) fn unshared_input(self) -> u64 {
        if self.memory.saves_copies() { self.residual() } else { 0 }
    }

    /// The bytes of the RoPE tables, which last for the whole row.
    pub(super) fn rotations(self) -> u64 {
        let architecture = &self.workload.architecture;
        let distinct =
            (0..architecture.layers.len()).filter(|&layer| architecture.first_with_rope_of(layer) == layer);
        distinct
            .map(|layer| self.memory.rotation(self.tokens, architecture.layers[layer].attention.head_dim))
            .sum()
    }

    /// The bytes of the shared keys and values that are held during `layer`, and of their gradients from the layers after it.
    /// A layer from `first_kept` on keeps its own for attention anyway, unless as a copy.
    pub(super) fn shared_qkv(self, layer: usize, first_kept: usize) -> u64 {
        let architecture = &self.workload.architecture;
        let bytes = |source: usize| {
            let is_held = source < layer && (source < first_kept || self.memory.saves_copies());
            let mut later = architecture.layers.iter().skip(layer + 1);
            let has_gradient = source <= layer && later.any(|later| later.keys_from == Some(source));
            let width = self.of_layer(source).heads().qkv_width();
            (u64::from(is_held) + u64::from(has_gradient)) * self.memory.activation(self.tokens, width)
        };
        (0..architecture.layers.len()).filter(|&source| architecture.shares_keys(source)).map(bytes).sum()
    }

    /// The bytes of one copy of the layer's adapters.
    pub(super) fn layer_adapters(self) -> u64 {
        Group::ALL.into_iter().map(|group| self.shape(group).adapter_bytes() as u64).sum()
    }

    /// The bytes of the group's product, if a checkpointed layer keeps it.
    pub(super) fn kept_product(self, group: Group) -> u64 {
        self.memory.kept_product(self.shape(group))
    }

    pub(super) fn attention(self) -> Footprint {
        self.branch(self.linear(Group::Qkv).then(self.attend()), Group::Output, Norm::PostAttention)
    }

    /// The attention of the last layer with keys of its own or of a later one, which go on with only the tokens of `few`.
    pub(super) fn last_attention(self, few: Self) -> Footprint {
        let width = self.shape(Group::Output).inputs;
        let is_shared = self.layer().keys_from.is_some();
        let entering = if is_shared { few } else { self };
        let mut qkv = entering.norm().then(entering.linear(Group::Qkv));
        if is_shared {
            qkv = qkv.then(self.memory.select(few.tokens, self.tokens, width));
        }
        let attend =
            qkv.then(self.attend()).then(self.memory.select_attended(self.tokens, few.tokens, width));
        let end = few.branch_end(Group::Output, Norm::PostAttention).beside(few.residual());
        entering.beside_stream(attend).then(end)
    }

    /// From what the layer projects of queries, keys and values to attention's output.
    fn attend(self) -> Footprint {
        let (layer, heads) = (self.layer(), self.heads());
        let rope = |heads| self.memory.rope(self.tokens, heads, layer.qk_norm());
        let completed = |inputs| self.memory.copy(self.tokens, [inputs, heads.qkv_width()]);
        let projected = self.shape(Group::Qkv).outputs;
        let qkv = match layer.keys_from {
            Some(_) => rope(Heads { key_value: 0, ..heads }).then(completed(projected + heads.qkv_width())),
            None if layer.qkv_bias || projected < heads.qkv_width() => {
                completed(2 * projected).then(rope(heads))
            }
            None => rope(heads),
        };
        qkv.then(self.memory.attention(self.tokens, heads))
    }

    pub(super) fn mlp(self) -> Footprint {
        let mlp = self.branch(self.linear(Group::GateUp), Group::Down, Norm::PostMlp);
        let Some(width) = self.workload.architecture.per_layer_input else { return mlp };
        let frozen =
            |inputs, outputs| LinearShape { tokens: self.tokens, inputs, outputs, projections: 1, rank: 0 };
        let gate = self.memory.linear(frozen(self.hidden(), width));
        let branch = gate.then(self.memory.gated_linear(frozen(width, self.hidden()))).then(self.norm());
        mlp.then(branch.beside(self.residual()))
    }

    /// The MLP on `chunk` tokens at a time, with the row's input, output and gradient held whole.
    pub(super) fn chunked_mlp(self, chunk: usize) -> Footprint {
        let one = Self { tokens: chunk, ..self }.mlp();
        let residual = self.residual();
        Footprint {
            kept: 0,
            forward: 2 * residual + one.forward.max(residual),
            recording: 0,
            backward: 3 * residual + one.backward,
            largest: one.largest.max(residual),
        }
    }

    /// From the last layer's output to the log-probabilities of `labels`.
    pub(super) fn loss(self, labels: usize) -> Footprint {
        let width = self.hidden();
        let head = HeadShape { tokens: labels, width, vocabulary: self.workload.architecture.vocab_size };
        let select = self.memory.select(self.tokens, labels, width);
        let loss = select.then(self.memory.rms_norm(labels, width)).then(self.memory.log_probs(head));
        Footprint { backward: loss.backward.max(loss.recording), ..loss }
    }

    /// A norm, `middle`, a projection, and the `sandwich` norm if the layer has it.
    fn branch(self, middle: Footprint, last: Group, sandwich: Norm) -> Footprint {
        self.beside_stream(self.norm().then(middle).then(self.branch_end(last, sandwich)))
    }

    fn branch_end(self, last: Group, sandwich: Norm) -> Footprint {
        if self.layer().has(sandwich) { self.linear(last).then(self.norm()) } else { self.linear(last) }
    }

    /// `branch`, while the residual stream or its gradient is held.
    fn beside_stream(self, branch: Footprint) -> Footprint {
        let branch = branch.beside(self.residual());
        // Without copies, the stream is what the first norm keeps.
        let recording = branch.recording - if self.memory.saves_copies() { 0 } else { self.residual() };
        Footprint { recording, ..branch }
    }

    fn norm(self) -> Footprint {
        self.memory.rms_norm(self.tokens, self.hidden())
    }

    fn linear(self, group: Group) -> Footprint {
        match group {
            Group::Down => self.memory.gated_linear(self.shape(group)),
            _ => self.memory.linear(self.shape(group)),
        }
    }

    /// The group's projections, stacked.
    fn shape(self, group: Group) -> LinearShape {
        let projections = group.projections(self.layer());
        let shape = |&which| self.workload.architecture.projection_shape(self.layer, which);
        LinearShape {
            tokens: self.tokens,
            inputs: shape(&projections[0]).1,
            outputs: projections.iter().map(|which| shape(which).0).sum(),
            projections: projections.len(),
            rank: self.workload.rank,
        }
    }

    fn heads(self) -> Heads {
        heads(&self.layer().attention)
    }

    fn hidden(self) -> usize {
        self.workload.architecture.hidden_size
    }

    fn layer(self) -> &'a Layer {
        &self.workload.architecture.layers[self.layer]
    }
}
