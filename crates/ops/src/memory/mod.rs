//! The memory that each operation takes on each back end, from the shapes alone.
//!
//! A kernel with scratch of its own states it in a function `memory` beside its code. A [`MemoryModel`] picks
//! the back end's function and adds the operation's input and output, and a plan chains the results.

mod footprint;
pub(crate) mod gpu;

use half::bf16;

use crate::{Backend, Heads, Precision, cpu};
pub use footprint::Footprint;

pub(crate) const F32: usize = size_of::<f32>();
const BF16: usize = size_of::<bf16>();
const MIB: usize = 1 << 20;
/// The program, its threads and the tokenizer, or a Vulkan driver.
const OTHER_RUNTIME_BYTES: usize = 128 * MIB;

/// The sizes of one call of [`Ops::linear`](crate::Ops::linear).
#[derive(Clone, Copy, Debug)]
pub struct LinearShape {
    pub tokens: usize,
    pub inputs: usize,
    /// The outputs of all projections together.
    pub outputs: usize,
    pub projections: usize,
    pub rank: usize,
}

impl LinearShape {
    /// The bytes of one copy of the projections' adapters.
    pub fn adapter_bytes(self) -> usize {
        (self.outputs + self.projections * self.inputs) * self.rank * F32
    }
}

/// The sizes of one call of [`Ops::log_probs`](crate::Ops::log_probs).
#[derive(Clone, Copy, Debug)]
pub struct HeadShape {
    pub tokens: usize,
    pub width: usize,
    pub vocabulary: usize,
}

/// The bytes of one value of an activation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ValueBytes {
    /// As it passes between operations.
    pub passed: usize,
    /// As it is kept for the backward pass.
    pub saved: usize,
}

impl ValueBytes {
    pub fn saves_copies(self) -> bool {
        self.saved < self.passed
    }
}

/// The bytes that a kernel takes besides its input and its output, and their gradients.
#[derive(Clone, Copy)]
pub(crate) struct KernelMemory {
    pub keeps_input: bool,
    /// What else the backward pass needs.
    pub kept: usize,
    pub forward_scratch: usize,
    pub backward_scratch: usize,
    /// The largest buffer of the scratch, where a pool sizes its pages by that.
    pub largest_scratch: usize,
}

impl KernelMemory {
    pub const NONE: Self =
        Self { keeps_input: false, kept: 0, forward_scratch: 0, backward_scratch: 0, largest_scratch: 0 };
    pub const KEEPS_INPUT: Self = Self { keeps_input: true, ..Self::NONE };
}

/// The memory of an engine, which need not exist on this machine. Its operations are those of [`Ops`](crate::Ops).
#[derive(Clone, Copy, Debug)]
pub struct MemoryModel {
    backend: Backend,
    bytes: ValueBytes,
}

impl MemoryModel {
    pub fn new(backend: Backend, precision: Precision) -> Self {
        let (passed, saved) = match (backend, precision) {
            (Backend::Cuda, Precision::Bf16) => (BF16, BF16),
            (Backend::Cpu, Precision::Bf16) => (F32, BF16),
            (Backend::Vulkan, _) | (_, Precision::F32) => (F32, F32),
        };
        Self { backend, bytes: ValueBytes { passed, saved } }
    }

    /// The bytes of a `[tokens, width]` tensor between operations.
    pub fn activation(self, tokens: usize, width: usize) -> u64 {
        (tokens * width * self.bytes.passed) as u64
    }

    /// Whether an operation keeps a rounded copy of its input, and not the tensor itself.
    pub fn saves_copies(self) -> bool {
        self.bytes.saves_copies()
    }

    /// The bytes of a [`Rotation`](crate::Rotation): a cosine and a sine for each pair of a head.
    pub fn rotation(self, tokens: usize, head_size: usize) -> u64 {
        (tokens * head_size * F32) as u64
    }

    /// A projection of the result of a norm, attention or [`Self::select_attended`].
    pub fn linear(self, shape: LinearShape) -> Footprint {
        let kernel = match self.backend {
            Backend::Cpu => cpu::linear::memory(shape, self.bytes),
            Backend::Cuda | Backend::Vulkan => gpu::linear::memory(shape, self.bytes),
        };
        self.footprint(shape.tokens, [shape.inputs, shape.outputs], kernel)
    }

    pub fn attention(self, tokens: usize, heads: Heads) -> Footprint {
        let kernel = match self.backend {
            Backend::Cpu => cpu::attention::memory(tokens, heads, self.bytes),
            Backend::Cuda | Backend::Vulkan => gpu::attention::memory(tokens, heads, self.bytes),
        };
        self.footprint(tokens, [heads.qkv_width(), heads.query * heads.size], kernel)
    }

    /// The output, of one float a token, is too small to count.
    pub fn log_probs(self, shape: HeadShape) -> Footprint {
        let kernel = match self.backend {
            Backend::Cpu => cpu::loss::memory(shape),
            Backend::Cuda | Backend::Vulkan => gpu::loss::memory(shape, self.bytes),
        };
        self.footprint(shape.tokens, [shape.width, 0], kernel)
    }

    pub fn rms_norm(self, tokens: usize, width: usize) -> Footprint {
        self.footprint(tokens, [width; 2], KernelMemory::KEEPS_INPUT)
    }

    /// A rotation without head norms is undone without its input.
    pub fn rope(self, tokens: usize, heads: Heads, normed: bool) -> Footprint {
        self.footprint(
            tokens,
            [heads.qkv_width(); 2],
            KernelMemory { keeps_input: normed, ..KernelMemory::NONE },
        )
    }

    /// The gated activation, and its projection of that `shape`.
    pub fn gated_linear(self, shape: LinearShape) -> Footprint {
        let LinearShape { tokens, inputs, outputs, .. } = shape;
        match self.backend {
            Backend::Cpu => self
                .footprint(tokens, [2 * inputs, inputs], KernelMemory::KEEPS_INPUT)
                .then(self.linear(shape)),
            Backend::Cuda | Backend::Vulkan => {
                self.footprint(tokens, [2 * inputs, outputs], gpu::linear::gated_memory(shape, self.bytes))
            }
        }
    }

    /// The bytes of a [`KeptProduct`](crate::KeptProduct).
    pub fn kept_product(self, shape: LinearShape) -> u64 {
        match self.backend {
            Backend::Cpu => 0,
            Backend::Cuda | Backend::Vulkan => {
                self.activation(shape.tokens, shape.outputs)
                    + gpu::linear::memory(shape, self.bytes).kept as u64
            }
        }
    }

    /// An operation that keeps nothing, as `scale`, `add` and `join_columns` do. `widths` are of all inputs and the output.
    pub fn copy(self, tokens: usize, widths: [usize; 2]) -> Footprint {
        self.footprint(tokens, widths, KernelMemory::NONE)
    }

    /// Takes `rows` of `tokens`.
    pub fn select(self, tokens: usize, rows: usize, width: usize) -> Footprint {
        let [from, to] = [tokens, rows].map(|rows| self.activation(rows, width));
        let both = from + to;
        Footprint { kept: 0, forward: both, recording: both, backward: both, largest: from.max(to) }
    }

    /// A selection between attention and its projection, which then no longer keep one tensor between them.
    pub fn select_attended(self, tokens: usize, rows: usize, width: usize) -> Footprint {
        let kept = match self.backend {
            // A selection cannot be recomputed, so the projection keeps a copy.
            Backend::Cpu => (rows * width * self.bytes.saved) as u64,
            // Attention's output is otherwise counted with the projection.
            Backend::Cuda | Backend::Vulkan => self.activation(tokens, width),
        };
        Footprint { kept, ..self.select(tokens, rows, width) }
    }

    /// What the device sets aside for a weight's buffer of `bytes`.
    pub fn allocation(self, bytes: u64) -> u64 {
        if self.backend == Backend::Cuda { gpu::cuda_allocation(bytes as usize) as u64 } else { bytes }
    }

    /// What the pool holds and no tensor uses, when its tensors peak at `pooled` bytes.
    pub fn pool_slack(self, pooled: u64, largest_tensor: u64) -> u64 {
        let slack = match self.backend {
            Backend::Cpu => cpu::buffer::slack(pooled as usize),
            Backend::Cuda | Backend::Vulkan => gpu::pool_slack(pooled as usize, largest_tensor as usize),
        };
        slack as u64
    }

    /// What the engine takes before it holds any tensor.
    pub fn runtime(self) -> u64 {
        let bytes = match self.backend {
            Backend::Cuda => gpu::CUDA_CONTEXT_BYTES + gpu::CUBLAS_BYTES,
            Backend::Cpu | Backend::Vulkan => OTHER_RUNTIME_BYTES,
        };
        bytes as u64
    }

    /// An operation from rows of one width to rows of another.
    fn footprint(self, tokens: usize, widths: [usize; 2], kernel: KernelMemory) -> Footprint {
        let [input, output] = widths.map(|width| tokens * width * self.bytes.passed);
        let kept_input = if kernel.keeps_input { tokens * widths[0] * self.bytes.saved } else { 0 };
        let copy = if self.saves_copies() { kept_input } else { 0 };
        let kept = kept_input + kernel.kept;
        Footprint {
            kept: kept as u64,
            forward: (input + output + kernel.forward_scratch) as u64,
            recording: (input + output + kernel.kept + copy.max(kernel.forward_scratch)) as u64,
            backward: (kept + input + output + kernel.backward_scratch) as u64,
            largest: input.max(output).max(kernel.kept).max(kernel.largest_scratch) as u64,
        }
    }
}
