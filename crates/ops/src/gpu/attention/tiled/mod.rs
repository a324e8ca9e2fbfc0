//! Flash attention on CUDA's tensor cores, after FlashAttention-2.
//!
//! A cube owns a block of tokens of one head, and visits the runs of other tokens that they meet. Each warp
//! holds 16 rows of the block in registers: as a factor, as scores and as sums. Only the visited runs pass
//! through shared memory, and each is copied there while the one before it is in use.
//!
//! Of a lane's 255 registers, a head of 256 takes 64 for a factor, 128 for sums and 16 for scores. Where one
//! warp cannot hold all that a kernel needs, two teams of warps share the block's rows. A head of 512 is [`wide`].

mod backward;
mod exchange;
mod forward;
mod fragments;
mod mask;
mod slots;
mod wide;

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{Attention, PADDING, Sizes};
use crate::{
    Operation,
    gpu::{Gpu, mma::WARP, tensor::Matrix},
};
use mask::VisitsLaunch;

/// The rows that a warp holds, and the side of the tiles that it multiplies.
const SIDE: usize = 16;
/// Tokens that a cube visits at a time.
pub(super) const RUN: usize = 32;
/// Tokens that a cube owns.
const BLOCK: usize = 2 * RUN;
/// Units in a team, whose warps hold a block between them.
const TEAM: usize = BLOCK / SIDE * WARP;
/// The most that a lane may hold while it makes both terms of a score's gradient, and not spill.
const HELD_REGISTERS: usize = 160;
const _: () = assert!(PADDING.is_multiple_of(BLOCK));

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    /// Tiles across a head, or across half of a wide one.
    tiles: usize,
    teams: usize,
}

impl Tiling {
    /// `None` if the plain kernels must serve. A hidden score is minus infinity, and `scale` must leave it so.
    pub(super) fn of(gpu: &Gpu, head: usize, scale: f32) -> Option<Self> {
        let fits = matches!(head, 64 | 128 | 192 | 256 | wide::HEAD) && scale > 0.0;
        let held = if head == wide::HEAD { head / 2 } else { head };
        (fits && gpu.has_mma_for(Operation::Attention)).then_some(Self { tiles: held / SIDE, teams: 1 })
    }

    /// For a backward kernel, which holds two factors and the sums of this many `gradients`.
    fn backward(self, gradients: usize) -> Self {
        let registers = self.tiles * (2 * 4 + gradients * 8);
        Self { teams: if registers <= HELD_REGISTERS { 1 } else { 2 }, ..self }
    }

    fn units(self) -> usize {
        self.teams * TEAM
    }
}

impl Attention {
    fn cubes(&self, tiling: Tiling, heads: usize) -> (CubeCount, CubeDim) {
        let blocks = self.qkv.rows.div_ceil(BLOCK);
        (CubeCount::Static(heads as u32, blocks as u32, 1), CubeDim::new_1d(tiling.units() as u32))
    }

    fn visits(&self, lists: &Matrix) -> VisitsLaunch {
        VisitsLaunch::new(self.forest.positions.arg(), self.forest.ends.arg(), lists.arg())
    }

    pub(super) fn tiled_forward(&self, tiling: Tiling, output: &Matrix) {
        if self.heads.size == wide::HEAD {
            return self.wide_forward(tiling, output);
        }
        let (grid, cube) = self.cubes(tiling, self.heads.query);
        // SAFETY: tokens are clamped to the matrices' rows, and the other arrays are padded to whole blocks.
        unsafe {
            forward::tiled_attention::launch_unchecked(
                &self.gpu.client,
                grid,
                cube,
                self.qkv.words(),
                self.visits(self.forest.keys_of_queries(&self.gpu)),
                output.words(),
                self.log_sums.arg(),
                self.sizes(),
                tiling,
            );
        }
    }

    pub(super) fn tiled_backward(&self, tiling: Tiling, output: &Matrix, dy: &Matrix, gradient: &Matrix) {
        if self.heads.size == wide::HEAD {
            return self.wide_backward(tiling, output, dy, gradient);
        }
        let dots = self.gpu.empty(self.log_sums.shape(), DType::F32);
        let saved =
            || backward::SavedLaunch::new(self.qkv.words(), dy.words(), self.log_sums.arg(), dots.arg());
        let tiling = tiling.backward(1);
        let (grid, cube) = self.cubes(tiling, self.heads.query);
        // SAFETY: as in the forward pass.
        unsafe {
            backward::tiled_queries::launch_unchecked(
                &self.gpu.client,
                grid,
                cube,
                saved(),
                output.words(),
                self.visits(self.forest.keys_of_queries(&self.gpu)),
                gradient.words(),
                self.sizes(),
                tiling,
            );
        }
        let tiling = tiling.backward(2);
        let (grid, cube) = self.cubes(tiling, self.heads.key_value);
        // SAFETY: as in the forward pass.
        unsafe {
            backward::tiled_keys::launch_unchecked(
                &self.gpu.client,
                grid,
                cube,
                saved(),
                self.visits(self.forest.queries_of_keys(&self.gpu)),
                gradient.words(),
                self.sizes(),
                tiling,
            );
        }
    }
}

/// One head's columns in a matrix of `heads` heads and `tokens` rows.
#[derive(CubeType)]
struct Column {
    head: usize,
    heads: usize,
    tokens: usize,
}

/// This cube's block of queries. The last ones see the most, so they start first.
#[cube]
fn last_first(sizes: &Sizes) -> usize {
    (sizes.tokens - 1) / BLOCK - CUBE_POS_Y as usize
}
