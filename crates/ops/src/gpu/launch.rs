//! The sizes of a launch, and the sums that kernels share.
//!
//! A kernel is generic in its element, `E: Float`, and takes `#[define(E)] _elem: ElemType` last, so the
//! type is chosen at run time by [`Matrix::elem`](super::tensor::Matrix::elem). A vector size, `N: Size`,
//! is a run-time argument of `launch` too, right after the cube's size.

use burn::{backend::cubecl::dtype_to_elem_type, tensor::DType};
use cubecl::{features::MmaConfig, prelude::*};

use super::Gpu;

/// Units in a cube of a kernel that only streams memory.
pub(super) const UNITS: u32 = 256;
/// The most planes in a cube that [`cube_sum`] and [`cube_max`] allow.
const MAX_PLANES: usize = 64;

impl Gpu {
    /// A grid of at least `cubes` cubes, numbered by `CUBE_POS`. A kernel must ignore those beyond.
    pub(super) fn grid(&self, cubes: usize) -> CubeCount {
        let widest = self.client.properties().hardware.max_cube_count.0 as usize;
        let rows = cubes.div_ceil(widest).max(1);
        CubeCount::Static(cubes.div_ceil(rows) as u32, rows as u32, 1)
    }

    /// A launch of at least `units` units, numbered by `ABSOLUTE_POS`. A kernel must ignore those beyond.
    pub(super) fn spread(&self, units: usize) -> (CubeCount, CubeDim) {
        (self.grid(units.div_ceil(UNITS as usize)), CubeDim::new_1d(UNITS))
    }

    /// A cube for each of `rows`, of whole planes, and no larger than a row of `vectors` can keep busy.
    pub(super) fn cube_a_row(&self, rows: usize, vectors: usize) -> (CubeCount, CubeDim) {
        (self.grid(rows), CubeDim::new_1d(UNITS.min(vectors.next_multiple_of(self.plane_size()) as u32)))
    }

    /// Units in a plane, which CUDA calls a warp. On a device where that varies, the most.
    pub(super) fn plane_size(&self) -> usize {
        self.client.properties().hardware.plane_size_max as usize
    }

    /// The side of a tensor-core product of activations that sums in f32, if the device has one.
    pub(super) fn tensor_core_side(&self) -> Option<usize> {
        let hardware = &self.client.properties().hardware;
        let usable = self.dtype != DType::F32 && hardware.plane_size_min == hardware.plane_size_max;
        let [factor, cd_type] = [self.dtype, DType::F32].map(dtype_to_elem_type);
        let offered = |&side: &u32| {
            let config = MmaConfig { a_type: factor, b_type: factor, cd_type, m: side, n: side, k: side };
            usable && self.client.features().matmul.cmma.contains(&config)
        };
        [16, 8].into_iter().find(offered).map(|side| side as usize)
    }

    /// The most elements of `dtype` that one load takes and that divide each of `widths`.
    pub(super) fn vector_size(&self, dtype: DType, widths: &[usize]) -> usize {
        let sizes = self.client.io_optimized_vector_sizes(dtype.size());
        sizes.filter(|&size| widths.iter().all(|width| width.is_multiple_of(size))).max().unwrap_or(1)
    }
}

#[cube]
pub(super) fn widen<E: Float, N: Size>(stored: Vector<E, N>) -> Vector<f32, N> {
    Vector::cast_from(stored)
}

#[cube]
pub(super) fn narrow<E: Float, N: Size>(computed: Vector<f32, N>) -> Vector<E, N> {
    Vector::cast_from(computed)
}

/// The sum of `value` over a cube of one dimension, in a fixed order. Every unit must call it, and gets it.
#[cube]
pub(super) fn cube_sum(value: f32) -> f32 {
    // CubeCL's shuffles take in only the units that arrive together, and a loop may have parted them.
    sync_plane();
    let of_planes = share(plane_sum(value));
    let mut sum = 0.0f32;
    for plane in 0..CUBE_DIM.div_ceil(PLANE_DIM) {
        sum += of_planes[plane as usize];
    }
    // In a loop, the next call writes the same memory.
    sync_cube();
    sum
}

/// As [`cube_sum`], for the largest value.
#[cube]
pub(super) fn cube_max(value: f32) -> f32 {
    sync_plane();
    let of_planes = share(plane_max(value));
    let mut largest = of_planes[0];
    for plane in 1..CUBE_DIM.div_ceil(PLANE_DIM) {
        largest = max(largest, of_planes[plane as usize]);
    }
    sync_cube();
    largest
}

/// Shows each plane's value to the whole cube.
#[cube]
fn share(value: f32) -> Shared<[f32]> {
    let mut of_planes = Shared::<[f32]>::new_slice(MAX_PLANES);
    if UNIT_POS_PLANE == 0 {
        of_planes[PLANE_POS as usize] = value;
    }
    sync_cube();
    of_planes
}
