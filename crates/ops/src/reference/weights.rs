//! A frozen matrix expanded whole.

use burn::tensor::{DType, Int, Tensor};

use crate::frozen::{BLOCK, Frozen, GROUP, Storage};

pub(super) fn expand(matrix: &Frozen) -> Tensor<2> {
    let values = match &matrix.storage {
        Storage::Bf16(values) => (**values).clone().cast(DType::F32).narrow(0, 0, matrix.rows * matrix.cols),
        Storage::Nf4(nf4) => {
            let nf4 = (**nf4).clone();
            let bytes = nf4.codes.cast(DType::I64);
            let codes: Tensor<2, Int> = Tensor::stack(vec![bytes.clone() / 16, bytes % 16], 1);
            let levels = nf4.levels.select(0, codes.flatten(0, 1)).narrow(0, 0, matrix.rows * matrix.cols);
            let scale_levels = nf4.scale_levels.select(0, nf4.scale_codes.cast(DType::I64));
            scale_runs(levels, scale_runs(scale_levels, nf4.group_scales, GROUP) + nf4.scale_offset, BLOCK)
        }
    };
    values.reshape([matrix.rows, matrix.cols])
}

/// Multiplies each run of `length` values by its scale.
fn scale_runs(values: Tensor<1>, scales: Tensor<1>, length: usize) -> Tensor<1> {
    let repeated = scales.unsqueeze_dim::<2>(1).repeat_dim(1, length).flatten::<1>(0, 1);
    let count = values.dims()[0];
    values * repeated.narrow(0, 0, count)
}
