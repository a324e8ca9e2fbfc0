//! Whether an engine's products go through cuBLAS.

use std::{env, sync::Arc};

use burn::tensor::{DType, TensorData};

use super::{Cublas, View, Write};
use crate::{GpuError, Version, fault::root_cause, gpu::Gpu};

const VARIABLE: &str = "TUNE_PRODUCTS";

impl Gpu {
    /// Takes cuBLAS if it loads and is right, unless `TUNE_PRODUCTS` decides. CUDA only.
    pub(in crate::gpu) fn with_best_products(self, driver: Version) -> Result<Self, GpuError> {
        match &*env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
            "burn" => Ok(self),
            "cublas" => self.with_cublas(driver).map_err(|reason| {
                GpuError::new(
                    format!("{VARIABLE} asks for cuBLAS, but {reason}."),
                    format!("Install cuBLAS 12 or 13, or unset {VARIABLE}."),
                )
            }),
            "" => Ok(self
                .with_cublas(driver)
                .unwrap_or_else(|reason| Self { why_not_cublas: Some(reason.into()), ..self })),
            other => Err(GpuError::new(
                format!("{VARIABLE} is {other:?}."),
                "Set it to cublas or burn, or unset it.",
            )),
        }
    }

    pub(in crate::gpu) fn cublas_warning(&self) -> Option<String> {
        let reason = self.why_not_cublas.as_ref()?;
        Some(format!(
            "cuBLAS is not used, since {reason}. burn's matmul takes over, and a step may take much longer. \
             Install cuBLAS (`pip install nvidia-cublas-cu12`), or set {VARIABLE}=burn to do without it."
        ))
    }

    fn with_cublas(&self, driver: Version) -> Result<Self, String> {
        let gpu = Self { cublas: Some(Arc::new(Cublas::new(&self.client, driver)?)), ..self.clone() };
        gpu.check_products().map(|()| gpu)
    }

    /// The sum of a plain and a transposed product, of integers that keep both exact.
    fn check_products(&self) -> Result<(), String> {
        let [rows, depth, cols] = [19, 24, 40];
        let left = |row: usize, at: usize| ((row * 3 + at * at) % 5) as f32 - 2.0;
        let right = |at: usize, col: usize| ((at + col * col * 2 + at * col) % 5) as f32 - 2.0;
        let tabulate = |shape: [usize; 2], value: &dyn Fn(usize, usize) -> f32, dtype| {
            let values = (0..shape[0] * shape[1]).map(|index| value(index / shape[1], index % shape[1]));
            TensorData::new(values.collect(), shape).convert_dtype(dtype)
        };
        let factor = |shape, value| {
            let values = tabulate(shape, value, self.dtype);
            View::of(&self.matrix(self.client.create(values.into_bytes()), shape, self.dtype))
        };
        let swapped = |col, at| right(at, col);
        let [x, plain, transposed] =
            [factor([rows, depth], &left), factor([depth, cols], &right), factor([cols, depth], &swapped)];
        let twice = |row, col| (0..depth).map(|at| 2.0 * left(row, at) * right(at, col)).sum();
        for dtype in [self.dtype, DType::F32] {
            let out = View::of(&self.empty([rows, cols], dtype));
            self.product(&x, &plain, &out, Write::Replace);
            self.product(&x, &transposed.clone().transposed(), &out, Write::Add);
            let bytes = self
                .client
                .read_one(out.matrix.handle().clone())
                .map_err(|error| root_cause(&error.to_string()))?;
            let actual = TensorData::from_bytes(bytes, [rows, cols], dtype);
            if !actual.iter::<f32>().eq(tabulate([rows, cols], &twice, DType::F32).iter::<f32>()) {
                return Err("it got a small product wrong".into());
            }
        }
        Ok(())
    }
}
