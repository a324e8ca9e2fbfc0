//! A frozen matrix expanded whole.

use burn::tensor::{DType, Tensor, TensorData};
use rayon::prelude::*;

use crate::frozen::{BLOCK, Frozen, GROUP, Nf4Tensors, Storage};

pub(super) fn expand(matrix: &Frozen) -> Tensor<2> {
    let count = matrix.rows * matrix.cols;
    let values = match &matrix.storage {
        Storage::Bf16(values) => (**values).clone().cast(DType::F32).narrow(0, 0, count),
        Storage::Nf4(nf4) => {
            Tensor::from_data(TensorData::new(dequantize(nf4, count), [count]), &nf4.levels.device())
        }
    };
    values.reshape([matrix.rows, matrix.cols])
}

/// A plain loop, since burn's integer operations take seconds over one matrix of a large model.
fn dequantize(nf4: &Nf4Tensors, count: usize) -> Vec<f32> {
    let [codes, scale_codes] = [&nf4.codes, &nf4.scale_codes].map(|codes| codes.to_data().into_bytes());
    let (codes, scale_codes) = (&codes[..], &scale_codes[..]);
    let [levels, scale_levels, group_scales] = [&nf4.levels, &nf4.scale_levels, &nf4.group_scales]
        .map(|values| Vec::<f32>::from_iter(values.to_data().iter()));
    let (mut weights, offset) = (vec![0.0; count], nf4.scale_offset);
    weights.par_chunks_mut(BLOCK).enumerate().for_each(|(block, weights)| {
        let scale = scale_levels[usize::from(scale_codes[block])] * group_scales[block / GROUP] + offset;
        for (index, weight) in (block * BLOCK..).zip(weights) {
            let code = if index % 2 == 0 { codes[index / 2] >> 4 } else { codes[index / 2] & 15 };
            *weight = levels[usize::from(code)] * scale;
        }
    });
    weights
}
