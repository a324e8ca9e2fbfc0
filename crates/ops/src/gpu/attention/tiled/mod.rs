//! Flash attention on tensor cores.
//!
//! A cube owns a block of tokens of one head, and visits the runs of other tokens that they meet. Each plane
//! holds its rows of the block in registers, both as a factor and as the sums. Only the visited run passes
//! through shared memory, which keeps a head of 256 within a GeForce card's 99 KB.

mod backward;
mod forward;
mod workspace;

use cubecl::prelude::*;

use super::{Attention, PADDING, Sizes, visits::Runs};
use crate::gpu::{Gpu, Kernels, tensor::Matrix};

/// Planes that share a block's rows.
const PLANES: usize = 4;
/// Elements after each row in shared memory, which spread a column over the banks.
const SKEW: usize = 8;

/// The sizes of a kernel's tiles. Widths and strides count vectors, and all else elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    /// The side of a tensor core's square tile.
    side: usize,
    plane: usize,
    vector: usize,
    /// Tokens that a cube owns.
    block: usize,
    /// Tokens that a cube visits at a time.
    run: usize,
    /// Tiles across a head.
    tiles: usize,
    head_width: usize,
    head_stride: usize,
    run_width: usize,
    run_stride: usize,
}

impl Tiling {
    /// `None` if this device or head size needs the plain kernels.
    pub(super) fn of(gpu: &Gpu, head: usize) -> Option<Self> {
        let side = gpu.tensor_core_side().filter(|_| gpu.kernels == Kernels::Tuned)?;
        let (plane, vector) = (gpu.plane_size(), gpu.vector_size(gpu.dtype, &[SKEW]));
        let (block, run) = (PLANES * side, 2 * side);
        let tiling = Self {
            side,
            plane,
            vector,
            block,
            run,
            tiles: head / side,
            head_width: head / vector,
            head_stride: (head + SKEW) / vector,
            run_width: run / vector,
            run_stride: (run + SKEW) / vector,
        };
        let units = 2 * PLANES * plane;
        let shared_bytes = block * ((head + SKEW) * 2 + 2 * (run + SKEW) * (4 + 2));
        // On CUDA a head of 256 fills the registers. Smaller tiles are lavapipe's, which compiles many too slowly.
        let fits = tiling.tiles <= side
            && head.is_multiple_of(2 * run)
            && PADDING.is_multiple_of(block)
            && plane.is_multiple_of(side)
            && (block * tiling.run_width).is_multiple_of(units)
            && shared_bytes <= gpu.client.properties().hardware.max_shared_memory_size;
        fits.then_some(tiling)
    }
}

impl Attention {
    fn runs(&self, tiling: Tiling) -> Runs {
        Runs::new(&self.layout, self.window, tiling.run)
    }

    fn cubes(&self, tiling: Tiling, heads: usize, teams: usize) -> (CubeCount, CubeDim) {
        let blocks = self.qkv.rows.div_ceil(tiling.block);
        (
            CubeCount::Static(heads as u32, blocks as u32, 1),
            CubeDim::new_1d((teams * PLANES * tiling.plane) as u32),
        )
    }

    fn forest<N: Size>(&self, visits: &[u32]) -> ForestLaunch<N> {
        ForestLaunch::new(self.positions.arg(), self.ends.arg(), self.gpu.upload(visits).arg())
    }

    fn saved_vectors<E: Float, N: Size>(&self, dy: &Matrix, dots: &Matrix) -> backward::SavedLaunch<E, N> {
        backward::SavedLaunch::new(self.qkv.arg(), dy.arg(), self.log_sums.arg(), dots.arg())
    }

    pub(super) fn tiled_forward(&self, tiling: Tiling, output: &Matrix) {
        let (client, elem) = (&self.gpu.client, output.elem());
        let (grid, cube) = self.cubes(tiling, self.heads.query, 1);
        let forest = self.forest(&self.runs(tiling).keys_of_queries());
        let [qkv, output, log_sums] = [&self.qkv, output, &self.log_sums].map(Matrix::arg);
        // SAFETY: tokens are clamped to the matrices' rows, and the other arrays are padded to whole blocks.
        unsafe {
            forward::tiled_attention::launch_unchecked(
                client,
                grid,
                cube,
                tiling.vector,
                qkv,
                forest,
                output,
                log_sums,
                self.sizes(),
                tiling,
                elem,
            );
        }
    }

    pub(super) fn tiled_backward(&self, tiling: Tiling, dy: &Matrix, dots: &Matrix, gradient: &Matrix) {
        let (client, elem, runs) = (&self.gpu.client, dy.elem(), self.runs(tiling));
        let (grid, cube) = self.cubes(tiling, self.heads.query, 2);
        let forest = self.forest(&runs.keys_of_queries());
        // SAFETY: as in the forward pass.
        unsafe {
            backward::tiled_queries::launch_unchecked(
                client,
                grid,
                cube,
                tiling.vector,
                self.saved_vectors(dy, dots),
                forest,
                gradient.arg(),
                self.sizes(),
                tiling,
                elem,
            );
        }
        let (grid, cube) = self.cubes(tiling, self.heads.key_value, 2);
        let forest = self.forest(&runs.queries_of_keys());
        // SAFETY: as in the forward pass.
        unsafe {
            backward::tiled_keys::launch_unchecked(
                client,
                grid,
                cube,
                tiling.vector,
                self.saved_vectors(dy, dots),
                forest,
                gradient.arg(),
                self.sizes(),
                tiling,
                elem,
            );
        }
    }
}

#[derive(CubeLaunch, CubeType)]
struct Forest<N: Size> {
    positions: Box<[Vector<u32, N>]>,
    ends: Box<[Vector<u32, N>]>,
    /// The runs that each block visits, as [`Runs`] lists them.
    visits: Box<[u32]>,
}

/// One token, as a query or as a key.
#[derive(CubeType)]
struct Token {
    index: usize,
    position: u32,
    end: u32,
}

#[cube]
impl<N: Size> Forest<N> {
    fn token(&self, index: usize) -> Token {
        Token { index, position: element(&self.positions, index), end: element(&self.ends, index) }
    }

    /// Element `offset` of vector `at`. Calls for one vector share its loads.
    fn token_in(&self, at: usize, #[comptime] offset: usize) -> Token {
        Token {
            index: at * N::value() + offset,
            position: self.positions[at].extract(offset),
            end: self.ends[at].extract(offset),
        }
    }
}

#[cube]
fn element<T: Numeric, N: Size>(values: &[Vector<T, N>], index: usize) -> T {
    let vector = values[index / N::value()];
    let mut value = vector.extract(0usize);
    #[unroll]
    for offset in 1..N::value() {
        value = select(index % N::value() == offset, vector.extract(offset), value);
    }
    value
}

/// This cube's block of queries. The last ones see the most, so they start first.
#[cube]
fn last_first(sizes: &Sizes, #[comptime] tiling: Tiling) -> usize {
    (sizes.tokens - 1) / tiling.block - CUBE_POS_Y as usize
}

#[cube]
fn sees(query: &Token, key: &Token, window: u32) -> bool {
    key.index <= query.index && query.index < key.end as usize && query.position - key.position < window
}
