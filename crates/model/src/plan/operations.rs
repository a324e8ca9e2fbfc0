//! What each operation keeps and borrows on each kind of engine, and what a chain of them needs.

use tooltune_ops::{Precision, SCRATCH_BYTES};
use tooltune_weights::{Attention, Layer, Norm};

use super::{Backend, Workload};
use crate::adapters::Group;

const F32: u64 = 4;

/// Parts in which the CPU engine sums the adapters' gradients, attention's, and the vocabulary.
const CPU_LORA_PARTS: u64 = 8;
const CPU_ATTENTION_TASKS: u64 = 16;
const CPU_VOCABULARY_PARTS: u64 = 16;
/// Labels that go through its head together, and the logits held for each.
const CPU_LOSS_BLOCK: u64 = 384;
const GPU_LOSS_BLOCK: u64 = 1024;

/// The bytes that a stretch of the model needs.
#[derive(Clone, Copy, Default)]
pub(super) struct Piece {
    /// From its forward pass until its backward pass.
    pub kept: u64,
    /// The most at once when it keeps nothing.
    pub forward: u64,
    /// The most at once in a forward pass that keeps, with what it has kept so far.
    pub recording: u64,
    /// The most at once in its backward pass, with what it still keeps.
    pub backward: u64,
    /// Its largest allocation.
    pub largest: u64,
}

impl Piece {
    pub(super) fn then(self, next: Self) -> Self {
        Self {
            kept: self.kept + next.kept,
            forward: self.forward.max(next.forward),
            recording: self.recording.max(self.kept + next.recording),
            backward: self.backward.max(self.kept + next.backward),
            largest: self.largest.max(next.largest),
        }
    }

    /// While `bytes` more are held.
    fn beside(self, bytes: u64) -> Self {
        let Self { forward, recording, backward, .. } = self;
        Self { forward: forward + bytes, recording: recording + bytes, backward: backward + bytes, ..self }
    }

    /// One chunk after another, with the row's input, output and gradient held whole at `residual` each.
    pub(super) fn in_chunks_of(self, residual: u64) -> Self {
        Self {
            kept: 0,
            forward: 2 * residual + self.forward.max(residual),
            recording: 0,
            backward: 3 * residual + self.backward,
            largest: self.largest.max(residual),
        }
    }
}

/// What an operation takes only while it runs.
#[derive(Clone, Copy, Default)]
struct Borrowed {
    forward: u64,
    backward: u64,
    largest: u64,
}

/// The pieces of one layer, and of the loss, at one number of tokens.
#[derive(Clone, Copy)]
pub(super) struct Sizes<'a> {
    workload: &'a Workload,
    layer: usize,
    tokens: u64,
    /// Bytes of a value between operations.
    passed: u64,
    /// Bytes of a value that is kept. If this is less, it is a rounded copy, and else the very tensor.
    saved: u64,
}

impl<'a> Sizes<'a> {
    /// Of the first layer.
    pub(super) fn new(workload: &'a Workload, tokens: usize) -> Self {
        let (passed, saved) = match (workload.backend, workload.precision) {
            (Backend::Cuda, Precision::Bf16) => (2, 2),
            (Backend::Cpu, Precision::Bf16) => (F32, 2),
            _ => (F32, F32),
        };
        Self { workload, layer: 0, tokens: tokens as u64, passed, saved }
    }

    pub(super) fn of_layer(self, layer: usize) -> Self {
        Self { layer, ..self }
    }

    pub(super) fn residual(self) -> u64 {
        self.tokens * self.hidden() * self.passed
    }

    /// What holding a layer's input adds to what the layer keeps.
    pub(super) fn unshared_input(self) -> u64 {
        if self.copies() { self.residual() } else { 0 }
    }

    /// The cosines and sines of a row's rotations.
    pub(super) fn throughout(self) -> u64 {
        let config = &self.workload.config;
        let distinct = (0..config.layers.len()).filter(|&layer| config.first_with_rope_of(layer) == layer);
        distinct.map(|layer| self.tokens * config.layers[layer].attention.head_dim as u64 * F32).sum()
    }

    pub(super) fn layer_adapters(self) -> u64 {
        Group::ALL.into_iter().map(|group| self.adapters(group)).sum()
    }

    pub(super) fn attention(self) -> Piece {
        self.branch(self.attend(), Group::Output, Norm::PostAttention)
    }

    /// The last layer's, which goes on with only the tokens of `few`.
    pub(super) fn last_attention(self, few: Self) -> Piece {
        let queries = self.shape(Group::Output).1;
        // On a GPU, attention keeps its very output, which is otherwise counted with the projection.
        let output = if self.remakes_inputs() { 0 } else { self.tokens * queries * self.passed };
        // No recipe makes a selection, so the projection keeps it.
        let selected = if self.remakes_inputs() { few.tokens * queries * self.saved } else { 0 };
        let select = Piece { kept: output + selected, ..self.select(few, queries) };
        let attend = self.beside_stream(self.norm().then(self.attend()).then(select));
        attend.then(few.branch_end(Group::Output, Norm::PostAttention).beside(few.residual()))
    }

    fn attend(self) -> Piece {
        let (queries, qkv) = (self.shape(Group::Output).1, self.shape(Group::Qkv).0);
        let rope = self.operation([qkv, qkv], self.layer().qk_norm(), 0, Borrowed::default());
        let output = if self.remakes_inputs() { self.tokens * queries * self.saved } else { 0 };
        let log_sums = self.tokens * self.layer().attention.heads as u64 * F32;
        let mut attend = self.operation([qkv, queries], true, output + log_sums, self.attention_scratch());
        if !self.remakes_inputs() {
            // The next operation is counted as keeping the output, but this one holds it longer.
            attend.backward += self.tokens * queries * self.passed;
        }
        self.linear(Group::Qkv).then(rope).then(attend)
    }

    pub(super) fn mlp(self) -> Piece {
        let (gate_up, _) = self.shape(Group::GateUp);
        let gated = self.operation([gate_up, gate_up / 2], true, 0, Borrowed::default());
        self.branch(self.linear(Group::GateUp).then(gated), Group::Down, Norm::PostMlp)
    }

    /// From the last layer's output on.
    pub(super) fn loss(self, labels: usize) -> Piece {
        let labelled = Self { tokens: labels as u64, ..self };
        let select = self.select(labelled, self.hidden());
        let gradient = labelled.tokens * self.hidden() * F32;
        let head = labelled.operation([self.hidden(), 0], false, gradient, labelled.head_scratch());
        let piece = select.then(labelled.norm()).then(head);
        Piece { backward: piece.backward.max(piece.recording), ..piece }
    }

    fn select(self, to: Self, width: u64) -> Piece {
        let [from, to] = [self, to].map(|sizes| sizes.tokens * width * self.passed);
        Piece {
            kept: 0,
            forward: from + to,
            recording: from + to,
            backward: from + to,
            largest: from.max(to),
        }
    }

    /// A norm, `middle`, a projection, and the `sandwich` norm if the layer has it.
    fn branch(self, middle: Piece, last: Group, sandwich: Norm) -> Piece {
        self.beside_stream(self.norm().then(middle).then(self.branch_end(last, sandwich)))
    }

    fn branch_end(self, last: Group, sandwich: Norm) -> Piece {
        if self.layer().has(sandwich) { self.linear(last).then(self.norm()) } else { self.linear(last) }
    }

    /// While the residual stream or its gradient is held.
    fn beside_stream(self, branch: Piece) -> Piece {
        let branch = branch.beside(self.residual());
        // Without copies, the stream is what the first norm keeps.
        let recording = branch.recording - if self.copies() { 0 } else { self.residual() };
        Piece { recording, ..branch }
    }

    fn norm(self) -> Piece {
        self.operation([self.hidden(); 2], true, 0, Borrowed::default())
    }

    fn linear(self, group: Group) -> Piece {
        let ((outputs, inputs), rank) = (self.shape(group), self.workload.rank as u64);
        let low_rank = self.tokens * group.projections().len() as u64 * rank.next_multiple_of(16) * F32;
        let adapters = self.adapters(group);
        let borrowed = match self.workload.backend {
            Backend::Cpu => {
                let narrowed = |width| if self.copies() { self.tokens * width * self.saved } else { 0 };
                let backward = ((CPU_LORA_PARTS + 1) * adapters).max(narrowed(outputs) + adapters);
                Borrowed { forward: narrowed(inputs), backward, largest: 0 }
            }
            _ => {
                let expanded = (outputs * inputs * self.passed).min(SCRATCH_BYTES as u64);
                Borrowed { forward: expanded, backward: expanded + low_rank + adapters, largest: expanded }
            }
        };
        self.operation([inputs, outputs], !self.remakes_inputs(), low_rank, borrowed)
    }

    fn attention_scratch(self) -> Borrowed {
        let Attention { heads, key_value_heads, head_dim, .. } = self.layer().attention;
        let [query, key_value, size] = [heads, key_value_heads, head_dim].map(|n| n as u64);
        match self.workload.backend {
            Backend::Cpu => {
                // Keys and values as factors, and each task's own padded sums for their gradients.
                let factor = key_value * self.tokens * size * self.saved;
                let sums = 2 * self.tokens * (size.div_ceil(16) | 1) * 16 * F32;
                let tasks = query * CPU_ATTENTION_TASKS.div_ceil(query).min(self.tokens.div_ceil(512));
                Borrowed { forward: 2 * factor, backward: 3 * factor + tasks * sums, largest: 0 }
            }
            _ => Borrowed { forward: 0, backward: self.tokens * query * F32, largest: 0 },
        }
    }

    fn head_scratch(self) -> Borrowed {
        let vocabulary = self.workload.config.vocab_size as u64;
        match self.workload.backend {
            Backend::Cpu => {
                let block = self.tokens.div_ceil(self.tokens.div_ceil(CPU_LOSS_BLOCK).max(1));
                let parts = CPU_VOCABULARY_PARTS.min(vocabulary.div_ceil(128));
                let forward = block * (parts * self.hidden() + 2 * CPU_LOSS_BLOCK) * F32;
                Borrowed { forward, backward: 0, largest: 0 }
            }
            _ => {
                let (block, scratch) = (self.tokens.min(GPU_LOSS_BLOCK), SCRATCH_BYTES as u64);
                let panel = vocabulary.min(scratch / (GPU_LOSS_BLOCK * (F32 + self.passed)));
                let (logits, weights) = (block * panel * F32, block * panel * self.passed);
                // In bf16 the head is multiplied where it lies.
                let widened = if self.passed == F32 { scratch.min(panel * self.hidden() * F32) } else { 0 };
                let forward = logits + weights + widened + block * self.hidden() * F32;
                Borrowed { forward, backward: 0, largest: logits.max(widened) }
            }
        }
    }

    /// From rows of one width to rows of another. `extra` is what it keeps besides its input.
    fn operation(self, widths: [u64; 2], keeps_input: bool, extra: u64, borrowed: Borrowed) -> Piece {
        let [input, output] = widths.map(|width| self.tokens * width * self.passed);
        let kept_input = if keeps_input { self.tokens * widths[0] * self.saved } else { 0 };
        let copy = if self.copies() { kept_input } else { 0 };
        Piece {
            kept: kept_input + extra,
            forward: input + output + borrowed.forward,
            recording: input + output + extra + copy.max(borrowed.forward),
            backward: kept_input + extra + input + output + borrowed.backward,
            largest: input.max(output).max(extra).max(borrowed.largest),
        }
    }

    /// `(outputs, inputs)` of the group's projections, stacked.
    fn shape(self, group: Group) -> (u64, u64) {
        let shapes =
            group.projections().iter().map(|&which| self.workload.config.projection_shape(self.layer, which));
        shapes.fold((0, 0), |(all, _), (outputs, inputs)| (all + outputs as u64, inputs as u64))
    }

    fn adapters(self, group: Group) -> u64 {
        let (outputs, inputs) = self.shape(group);
        (outputs + group.projections().len() as u64 * inputs) * self.workload.rank as u64 * F32
    }

    fn hidden(self) -> u64 {
        self.workload.config.hidden_size as u64
    }

    fn copies(self) -> bool {
        self.saved < self.passed
    }

    /// Whether a projection makes its input again from what the operation before it keeps.
    fn remakes_inputs(self) -> bool {
        self.workload.backend == Backend::Cpu
    }

    fn layer(self) -> &'a Layer {
        &self.workload.config.layers[self.layer]
    }
}
