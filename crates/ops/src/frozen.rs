//! A base model's matrix on a device, in the form in which it stays there.

use std::ops::Range;

use burn::tensor::{DType, Device, Element, Int, Tensor, TensorData, kind::Basic};
use half::bf16;

use crate::Engine;

/// The weights that share one NF4 scale.
pub(crate) const BLOCK: usize = 64;
/// The scales that share one scale of their own, under double quantization.
pub(crate) const GROUP: usize = 256;

/// A row-major matrix in NF4 with double quantization.
///
/// Weight `i` is `levels[code i] * (scale_levels[scale_codes[i / 64]] * group_scales[i / 64 / 256] +
/// scale_offset)`. Blocks run on across the ends of rows.
pub struct Nf4 {
    /// Two codes a byte, the high half first.
    pub codes: Vec<u8>,
    pub levels: [f32; 16],
    pub scale_codes: Vec<u8>,
    pub scale_levels: [f32; 256],
    pub group_scales: Vec<f32>,
    pub scale_offset: f32,
}

impl Nf4 {
    /// The bytes of the codes, the scale codes and the group scales of this many weights.
    pub fn bytes(weights: usize) -> [usize; 3] {
        [weights.div_ceil(2), weights.div_ceil(BLOCK), weights.div_ceil(BLOCK * GROUP) * size_of::<f32>()]
    }
}

#[derive(Clone)]
pub struct Frozen {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) storage: Storage,
}

#[derive(Clone)]
pub(crate) enum Storage {
    Bf16(Box<Tensor<1>>),
    Nf4(Box<Nf4Tensors>),
}

/// An [`Nf4`] on a device, field for field.
#[derive(Clone)]
pub(crate) struct Nf4Tensors {
    pub codes: Tensor<1, Int>,
    pub levels: Tensor<1>,
    pub scale_codes: Tensor<1, Int>,
    pub scale_levels: Tensor<1>,
    pub group_scales: Tensor<1>,
    pub scale_offset: f32,
}

impl Frozen {
    /// The bytes of this many weights in bf16.
    pub fn bf16_bytes(weights: usize) -> usize {
        weights * size_of::<bf16>()
    }

    pub fn bf16(shape: [usize; 2], values: Vec<bf16>, device: &Device) -> Self {
        Self::bf16_by(shape, values, |data| upload(data, device))
    }

    /// A matrix that is soon dropped, and so goes in the pool of activations. A GPU would hold a weight's
    /// buffer for another of exactly its size.
    pub fn transient_bf16(shape: [usize; 2], values: Vec<bf16>, device: &Device) -> Self {
        Self::bf16_by(shape, values, |data| Tensor::from_data(data, (device, DType::BF16)))
    }

    fn bf16_by(
        [rows, cols]: [usize; 2],
        values: Vec<bf16>,
        put: impl FnOnce(TensorData) -> Tensor<1>,
    ) -> Self {
        assert_eq!(values.len(), rows * cols, "the values of a {rows} x {cols} matrix");
        Self { rows, cols, storage: Storage::Bf16(Box::new(put(whole_words(values)))) }
    }

    /// The same matrix in bf16, as a product would expand it. The engine's activations must be bf16.
    pub fn expanded(&self, engine: &Engine) -> Self {
        if matches!(self.storage, Storage::Bf16(_)) {
            return self.clone();
        }
        assert_eq!(engine.activation_dtype(), DType::BF16, "expanded weights are kept in bf16");
        let rows = Vec::from_iter(0..self.rows as u32);
        let values = engine.device().memory_persistent_allocations((), |()| engine.embed(self, &rows, 1.0));
        Self { storage: Storage::Bf16(Box::new(values.flatten(0, 1))), ..*self }
    }

    pub fn nf4([rows, cols]: [usize; 2], matrix: Nf4, device: &Device) -> Self {
        let bytes = |values: Vec<u8>, len: usize| {
            assert_eq!(values.len(), len, "the codes of a {rows} x {cols} matrix");
            upload(whole_words(values), device)
        };
        let floats = |values, len: usize| upload(TensorData::new(values, [len]), device);
        let blocks = (rows * cols).div_ceil(BLOCK);
        let tensors = Nf4Tensors {
            codes: bytes(matrix.codes, (rows * cols).div_ceil(2)),
            levels: floats(matrix.levels.to_vec(), 16),
            scale_codes: bytes(matrix.scale_codes, blocks),
            scale_levels: floats(matrix.scale_levels.to_vec(), 256),
            group_scales: floats(matrix.group_scales, blocks.div_ceil(GROUP)),
            scale_offset: matrix.scale_offset,
        };
        Self { rows, cols, storage: Storage::Nf4(Box::new(tensors)) }
    }
}

/// Each matrix's rows, when they stand one below the other.
pub(crate) fn stacked(matrices: &[Frozen]) -> impl Iterator<Item = (Range<usize>, &Frozen)> {
    matrices.iter().scan(0, |end, matrix| {
        *end += matrix.rows;
        Some((*end - matrix.rows..*end, matrix))
    })
}

/// `values` padded to whole words, since GPU kernels read 32 bits at a time.
fn whole_words<E: Element + Default>(mut values: Vec<E>) -> TensorData {
    let len = values.len().next_multiple_of(4 / size_of::<E>());
    values.resize(len, E::default());
    TensorData::new(values, [len])
}

/// Weights stay for the whole run. They get buffers of their own size, outside the pool of activations.
pub(crate) fn upload<const D: usize, K: Basic>(data: TensorData, device: &Device) -> Tensor<D, K> {
    let dtype = data.dtype();
    device.memory_persistent_allocations(data, |data| Tensor::from_data(data, (device, dtype)))
}
