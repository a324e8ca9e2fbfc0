//! Whether an engine's products go through cuBLAS.

use std::{
    env,
    sync::Arc,
    time::{Duration, Instant},
};

use burn::tensor::{DType, Tensor, TensorData};
use cubecl::future::block_on;

use super::{Cublas, View, Write};
use crate::{
    GpuError,
    gpu::{Gpu, tensor::Matrix},
};

const VARIABLE: &str = "TUNE_PRODUCTS";
/// The race doubles its square matrices up to the last of these, or until a lap takes [`LONG_LAP`].
const SIDES: [usize; 6] = [128, 256, 512, 1024, 2048, 4096];
const LONG_LAP: Duration = Duration::from_millis(20);

impl Gpu {
    /// Takes cuBLAS if it loads, is right and is the faster, unless `TUNE_PRODUCTS` decides. CUDA only.
    pub(in crate::gpu) fn with_best_products(self) -> Result<Self, GpuError> {
        match &*env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
            "burn" => Ok(self),
            "cublas" => self.with_cublas().map_err(|reason| {
                GpuError::new(
                    format!("{VARIABLE} asks for cuBLAS, but {reason}."),
                    format!("Install cuBLAS 12 or 13 under CUDA_PATH, or unset {VARIABLE}."),
                )
            }),
            "" => Ok(match self.with_cublas() {
                Ok(rival) if rival.outruns(&self) => rival,
                _ => self,
            }),
            other => Err(GpuError::new(
                format!("{VARIABLE} is {other:?}."),
                "Set it to cublas or burn, or unset it to take the faster.",
            )),
        }
    }

    fn with_cublas(&self) -> Result<Self, String> {
        let gpu = Self { cublas: Some(Arc::new(Cublas::new(&self.client)?)), ..self.clone() };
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
            let bytes =
                self.client.read_one(out.matrix.handle().clone()).map_err(|error| error.to_string())?;
            let actual = TensorData::from_bytes(bytes, [rows, cols], dtype);
            if !actual.iter::<f32>().eq(tabulate([rows, cols], &twice, DType::F32).iter::<f32>()) {
                return Err("it got a small product wrong".into());
            }
        }
        Ok(())
    }

    fn outruns(&self, other: &Self) -> bool {
        let mut laps = [Duration::MAX; 2];
        for side in SIDES {
            let ones = Matrix::of(&Tensor::<2>::ones([side, side], (&crate::Ops::device(self), self.dtype)));
            let (factor, out) = (View::of(&ones), View::of(&self.activation([side, side])));
            laps = [self, other].map(|gpu| gpu.best_lap(&factor, &out));
            if laps.iter().any(|&lap| lap > LONG_LAP) {
                break;
            }
        }
        // Should this fail, the pool only keeps the matrices' memory for later use.
        self.client.memory_cleanup().ok();
        laps[0] < laps[1]
    }

    /// The first lap compiles or loads the kernels. A product that fails takes for ever.
    fn best_lap(&self, factor: &View, out: &View) -> Duration {
        let lap = |_| {
            let start = Instant::now();
            self.product(factor, &factor.clone().transposed(), out, Write::Replace);
            block_on(self.client.sync_buffers([out.matrix.handle()]))
                .map_or(Duration::MAX, |()| start.elapsed())
        };
        (0..3).map(lap).fold(Duration::MAX, Duration::min)
    }
}
