//! Holds our calls to a `cublasGemmEx` on the host, which follows NVIDIA's documentation of it.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use burn::tensor::{DType, TensorData};
use half::bf16;

use super::{
    gemm::{Operand, multiply},
    library::{Handle, Status},
};
use crate::{
    checks::random::Random,
    gpu::product::{Write, view::Window},
};

/// `C = alpha op(A) op(B) + beta C`, all column-major; `op(A)` is `m` by `k` and `op(B)` is `k` by `n`.
unsafe extern "C" fn documented_gemm(
    _: Handle,
    transa: c_int,
    transb: c_int,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const f32,
    a: *const c_void,
    a_type: c_int,
    lda: c_int,
    b: *const c_void,
    b_type: c_int,
    ldb: c_int,
    beta: *const f32,
    c: *mut c_void,
    c_type: c_int,
    ldc: c_int,
    compute_type: c_int,
    algorithm: c_int,
) -> Status {
    if lda < if transa == 0 { m } else { k } || ldb < if transb == 0 { k } else { n } || ldc < m {
        return 7;
    }
    let types = (a_type, b_type, c_type);
    if (compute_type, algorithm) != (68, -1) || !matches!(types, (0, 0, 0) | (14, 14, 0 | 14)) {
        return 15;
    }
    let at = |row, col, ld, trans| (if trans == 0 { row + col * ld } else { col + row * ld }) as usize;
    // SAFETY: as for the real function, the caller vouches for the memory that its arguments describe.
    unsafe {
        let read = |start: *const c_void, data_type, index| match data_type {
            0 => *start.cast::<f32>().add(index),
            _ => (*start.cast::<bf16>().add(index)).to_f32(),
        };
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            let term = |l| read(a, a_type, at(i, l, lda, transa)) * read(b, b_type, at(l, j, ldb, transb));
            let index = at(i, j, ldc, 0);
            let before = if *beta == 0.0 { 0.0 } else { *beta * read(c, c_type, index) };
            let value = *alpha * (0..k).map(term).sum::<f32>() + before;
            match c_type {
                0 => *c.cast::<f32>().add(index) = value,
                _ => *c.cast::<bf16>().add(index) = bf16::from_f32(value),
            }
        }
    }
    0
}

/// A part of a larger row-major matrix of small integers, whose products are exact even in bf16.
struct Part {
    values: Vec<f32>,
    data: TensorData,
    window: Window,
    corner: [usize; 2],
    width: usize,
}

impl Part {
    fn new(random: &mut Random, [rows, cols]: [usize; 2], dtype: DType, transposed: bool) -> Self {
        let corner = [random.below(3), random.below(3)];
        let [height, width] = [corner[0] + rows + random.below(3), corner[1] + cols + random.below(3)];
        let values: Vec<f32> = (0..height * width).map(|_| random.below(7) as f32 - 3.0).collect();
        let whole = match transposed {
            true => Window::whole([width, height]).transpose(),
            false => Window::whole([height, width]),
        };
        let stored = |index| if transposed { index % height * width + index / height } else { index };
        let data: Vec<f32> = (0..values.len()).map(|index| values[stored(index)]).collect();
        let window = whole.narrow(0, corner[0]..corner[0] + rows).narrow(1, corner[1]..corner[1] + cols);
        Self { values, data: TensorData::from(&data[..]).convert_dtype(dtype), window, corner, width }
    }

    fn index(&self, row: usize, col: usize) -> usize {
        (self.corner[0] + row) * self.width + self.corner[1] + col
    }

    fn operand(&mut self) -> Operand {
        let address = TensorData::with_bytes_mut([&mut self.data], |mut bytes| bytes[0].as_mut_ptr() as u64);
        Operand { address, dtype: self.data.dtype(), window: self.window }
    }
}

fn run(parts: [&mut Part; 3], write: Write) -> Result<(), String> {
    // SAFETY: each window is inside its part's data.
    unsafe { multiply(documented_gemm, Handle(ptr::null_mut()), parts.map(Part::operand), write) }
}

#[test]
fn transposes_strides_and_offsets_give_the_product_and_touch_nothing_else() {
    for seed in 0..300 {
        let random = &mut Random::new(seed);
        let [rows, depth, cols] = [(); 3].map(|()| 1 + random.below(7));
        let [factors, result] =
            [[DType::F32; 2], [DType::BF16; 2], [DType::BF16, DType::F32]][random.below(3)];
        let [left_transposed, right_transposed, add] = [(); 3].map(|()| random.below(2) == 1);
        let mut left = Part::new(random, [rows, depth], factors, left_transposed);
        let mut right = Part::new(random, [depth, cols], factors, right_transposed);
        let mut out = Part::new(random, [rows, cols], result, false);

        let mut expected = out.values.clone();
        for (row, col) in (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))) {
            let term = |at| left.values[left.index(row, at)] * right.values[right.index(at, col)];
            let before = if add { expected[out.index(row, col)] } else { 0.0 };
            expected[out.index(row, col)] = before + (0..depth).map(term).sum::<f32>();
        }
        run([&mut left, &mut right, &mut out], if add { Write::Add } else { Write::Replace }).unwrap();
        assert_eq!(out.data.iter::<f32>().collect::<Vec<_>>(), expected, "seed {seed}");
    }
}

#[test]
fn a_refusal_is_an_error_that_names_it() {
    let random = &mut Random::new(0);
    let mut parts =
        [DType::F32, DType::F32, DType::BF16].map(|dtype| Part::new(random, [2, 2], dtype, false));
    let error = run(parts.each_mut(), Write::Replace).unwrap_err();
    assert_eq!(error, "cublasGemmEx returned 15 (not supported)");
}
