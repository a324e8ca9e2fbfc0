//! Runs of tokens in shared memory, and the two products that the kernels make with them.

use cubecl::{frontend::barrier::copy_async, prelude::*};

use super::{
    Column, RUN, SIDE, Tiling,
    fragments::{SCORES, warp_row, zeros},
};
use crate::gpu::mma::{Accumulator, FragmentA, TileRow, fragment_b, lane, load_tiles, mma, pack};

/// Neighbouring units that copy one 128-byte line.
const LINE: usize = 8;

/// Each slot holds one head of a run.
#[derive(CubeType)]
pub(super) struct Slots {
    rows: Shared<[TileRow]>,
    /// Between tokens. It is odd, so the eight rows of a tile lie in different banks.
    #[cube(comptime)]
    stride: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

/// Waits for the cube's copies. Every warp is then also done with what it read before.
#[cube]
pub(super) fn await_copies() {
    gpu_asm!("cp.async.wait_all;", options(explicit_mem));
    sync_cube();
}

#[cube]
impl Slots {
    pub(super) fn new(#[comptime] count: usize, #[comptime] tiling: Tiling) -> Self {
        let stride = comptime![2 * tiling.tiles + 1];
        Slots { rows: Shared::new_aligned_slice(comptime![count * RUN * stride], 128usize), stride, tiling }
    }

    /// Starts to copy the run from token `first` on to `slot`. Beyond the last token it repeats that one.
    pub(super) fn fetch(&mut self, matrix: &[TileRow], column: &Column, first: usize, slot: usize) {
        let (width, rows) = (comptime![2 * self.tiling.tiles], comptime![self.tiling.units() / LINE]);
        #[unroll]
        for pass in 0..comptime![RUN / rows] {
            let row = UNIT_POS as usize / LINE + comptime![pass * rows];
            let token = min(first + row, column.tokens - 1);
            let source = (token * column.heads + column.head) * width + UNIT_POS as usize % LINE;
            let target = (slot * RUN + row) * self.stride + UNIT_POS as usize % LINE;
            #[unroll]
            for line in 0..comptime![width / LINE] {
                let (from, to) = (source + comptime![line * LINE], target + comptime![line * LINE]);
                copy_async(&matrix[from..from + 1], &mut self.rows[to..to + 1], 4u32);
            }
        }
    }

    /// As [`fetch`](Self::fetch), for a block, which takes `slot` and the next.
    pub(super) fn fetch_block(&mut self, matrix: &[TileRow], column: &Column, first: usize, slot: usize) {
        self.fetch(matrix, column, first, slot);
        self.fetch(matrix, column, first + RUN, slot + 1);
    }

    /// This warp's rows of the block in `slot` and the next.
    pub(super) fn hold(&self, slot: usize) -> Array<FragmentA> {
        let start = self.down_then_across(slot * RUN + warp_row());
        let mut held = Array::<FragmentA>::new(comptime![self.tiling.tiles]);
        #[unroll]
        for tile in 0..comptime![self.tiling.tiles] {
            held[tile] = load_tiles(&self.rows, start + comptime![2 * tile], false);
        }
        held
    }

    /// The dot products of the `held` rows with the tokens in `slot`.
    pub(super) fn scores(&self, held: &Array<FragmentA>, slot: usize) -> Array<f32> {
        // Across and then down, so that each right factor arrives in neighbouring registers.
        let start = (slot * RUN + lane() / 16 * 8 + lane() % 8) * self.stride + lane() / 8 % 2;
        let mut sums = zeros(comptime![RUN / SIDE]);
        #[unroll]
        for tile in 0..comptime![self.tiling.tiles] {
            #[unroll]
            for part in 0..comptime![RUN / SIDE] {
                let at = start + comptime![part * SIDE * self.stride + 2 * tile];
                add_product(&mut sums, part, held[tile], load_tiles(&self.rows, at, false));
            }
        }
        let mut scores = Array::<f32>::new(SCORES);
        #[unroll]
        for score in 0..SCORES {
            scores[score] = sums[comptime![score / 4]].extract(comptime![score % 4]);
        }
        scores
    }

    /// Adds the tokens in `slot` to `sums`, each by its weight: part `part` of their head, cut into `parts`.
    pub(super) fn gather(
        &self,
        sums: &mut Array<Accumulator>,
        weights: &Array<f32>,
        slot: usize,
        part: usize,
        #[comptime] parts: usize,
    ) {
        let tiles = comptime![self.tiling.tiles / parts];
        let start = self.down_then_across(slot * RUN) + part * comptime![2 * tiles];
        let mut factors = Array::<FragmentA>::new(comptime![RUN / SIDE]);
        #[unroll]
        for depth in 0..comptime![RUN / SIDE] {
            // Two accumulators side by side are laid out as a left factor is.
            let mut factor = FragmentA::new(0u32);
            #[unroll]
            for word in 0..4usize {
                let at = comptime![8 * depth + 2 * word];
                factor.insert(word, pack(weights[at], weights[comptime![at + 1]]));
            }
            factors[depth] = factor;
        }
        #[unroll]
        for depth in 0..comptime![RUN / SIDE] {
            #[unroll]
            for tile in 0..tiles {
                let at = start + comptime![depth * SIDE * self.stride + 2 * tile];
                add_product(sums, tile, factors[depth], load_tiles(&self.rows, at, true));
            }
        }
    }

    /// What this lane gives `ldmatrix` for the 16 x 16 values at the start of `row`.
    fn down_then_across(&self, row: usize) -> usize {
        (row + lane() % SIDE) * self.stride + lane() / SIDE
    }
}

/// Adds a 16 x 16 product to `tile` of `sums`. `right` is two right factors.
#[cube]
fn add_product(sums: &mut Array<Accumulator>, #[comptime] tile: usize, left: FragmentA, right: FragmentA) {
    #[unroll]
    for half in 0..2usize {
        let factor = fragment_b(right.extract(comptime![2 * half]), right.extract(comptime![2 * half + 1]));
        let at = comptime![2 * tile + half];
        sums[at] = mma(left, factor, sums[at]);
    }
}
