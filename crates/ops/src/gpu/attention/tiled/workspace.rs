//! A cube's shared memory, and the products that the three kernels make in it.

use cubecl::{
    cmma::{self, Matrix, MatrixIdent, MatrixLayout},
    prelude::*,
};

use super::{PLANES, Tiling};

/// What a tensor core asks of an address.
const ALIGNMENT: usize = 32;

/// One head's columns in a matrix of `heads` heads and `tokens` rows.
#[derive(CubeType)]
pub(super) struct Column {
    pub head: usize,
    pub heads: usize,
    pub tokens: usize,
}

/// The backward kernels have two teams of planes, each with all of the block's rows.
#[derive(CubeType)]
pub(super) struct Workspace<E: Float, N: Size> {
    /// Two runs of heads.
    runs: Shared<[Vector<E, N>]>,
    /// Each team's scores, `[block, run]`.
    pub scores: Shared<[Vector<f32, N>]>,
    pub weights: Shared<[Vector<E, N>]>,
    pub team: usize,
    /// This plane's first row of the block, and of `scores`.
    pub first_row: usize,
    pub first_score: usize,
    #[cube(comptime)]
    units: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
pub(super) fn zeros(#[comptime] tiles: usize, #[comptime] side: usize) -> Sequence<Matrix<f32>> {
    let mut sums = Sequence::new();
    #[unroll]
    for _ in 0..tiles {
        sums.push(Matrix::<f32>::from_value(
            MatrixIdent::Accumulator,
            side,
            side,
            side,
            MatrixLayout::Undefined,
            0.0f32,
        ));
    }
    sums
}

#[cube]
impl<E: Float, N: Size> Workspace<E, N> {
    pub(super) fn new(#[comptime] teams: usize, #[comptime] tiling: Tiling) -> Self {
        let (plane, scores) =
            (UNIT_POS as usize / tiling.plane, comptime![teams * tiling.block * tiling.run_stride]);
        Workspace::<E, N> {
            runs: Shared::new_aligned_slice(tiling.block * tiling.head_stride, ALIGNMENT),
            scores: Shared::new_aligned_slice(scores, ALIGNMENT),
            weights: Shared::new_aligned_slice(scores, ALIGNMENT),
            team: plane / PLANES,
            first_row: plane % PLANES * tiling.side,
            first_score: plane * tiling.side,
            units: comptime![teams * PLANES * tiling.plane],
            tiling,
        }
    }

    /// Copies the tokens from `first` on to run `slot`. Beyond the last token it repeats that one.
    pub(super) fn stage(
        &mut self,
        matrix: &[Vector<E, N>],
        column: &Column,
        first: usize,
        #[comptime] slot: usize,
    ) {
        let tiling = comptime![self.tiling];
        #[unroll]
        for turn in 0..comptime![tiling.run * tiling.head_width / self.units] {
            let index = turn * self.units + UNIT_POS as usize;
            let (row, at) = (index / tiling.head_width, index % tiling.head_width);
            let head = min(first + row, column.tokens - 1) * column.heads + column.head;
            self.runs[(slot * tiling.run + row) * tiling.head_stride + at] =
                matrix[head * tiling.head_width + at];
        }
    }

    pub(super) fn registers(&self) -> Sequence<Matrix<E>> {
        let side = comptime![self.tiling.side];
        let mut held = Sequence::new();
        #[unroll]
        for _ in 0..comptime![self.tiling.tiles] {
            held.push(blank::<E>(MatrixIdent::A, side, MatrixLayout::RowMajor));
        }
        held
    }

    /// Has each plane of `team` take its rows of the block that starts at `first`.
    pub(super) fn hold(
        &mut self,
        held: &mut Sequence<Matrix<E>>,
        #[comptime] team: usize,
        matrix: &[Vector<E, N>],
        column: &Column,
        first: usize,
    ) {
        let tiling = comptime![self.tiling];
        self.stage(matrix, column, first, 0usize);
        self.stage(matrix, column, first + tiling.run, 1usize);
        sync_cube();
        if self.team == team {
            #[unroll]
            for tile in 0..tiling.tiles {
                cmma::load(held.index_mut(tile), self.run_tile(self.first_row, tile), self.head_stride());
            }
        }
        sync_cube();
    }

    /// Writes the dot products of this plane's `held` rows with run `slot` to its rows of `scores`.
    pub(super) fn score(&mut self, held: &Sequence<Matrix<E>>, slot: usize) {
        let (tiling, side) = (comptime![self.tiling], comptime![self.tiling.side]);
        let sums = zeros(2usize, side);
        #[unroll]
        for tile in 0..tiling.tiles {
            #[unroll]
            for half in 0..2usize {
                let from = self.run_tile(slot * tiling.run + half * side, tile);
                let other = factor(MatrixIdent::B, side, MatrixLayout::ColMajor, from, self.head_stride());
                cmma::execute(held.index(tile), &other, sums.index(half), sums.index(half));
            }
        }
        self.spill(&sums, 0usize);
    }

    /// Adds the product of the rows of `weights` from `row` on and run `slot`, from its tile `first` on.
    pub(super) fn gather(
        &self,
        sums: &Sequence<Matrix<f32>>,
        #[comptime] tiles: usize,
        row: usize,
        slot: usize,
        first: usize,
    ) {
        let (tiling, side) = (comptime![self.tiling], comptime![self.tiling.side]);
        #[unroll]
        for half in 0..2usize {
            let at = row * tiling.run_stride + comptime![half * side / tiling.vector];
            let weights = factor(
                MatrixIdent::A,
                side,
                MatrixLayout::RowMajor,
                &self.weights[at..self.weights.len()],
                self.run_stride(),
            );
            #[unroll]
            for tile in 0..tiles {
                let from = self.run_tile(slot * tiling.run + half * side, first + tile);
                let other = factor(MatrixIdent::B, side, MatrixLayout::RowMajor, from, self.head_stride());
                cmma::execute(&weights, &other, sums.index(tile), sums.index(tile));
            }
        }
    }

    /// Multiplies each row of `sums` by its units' `factor`. Their layout is opaque, so they go through memory.
    pub(super) fn rescale(&mut self, sums: &mut Sequence<Matrix<f32>>, factor: f32) {
        let tiling = comptime![self.tiling];
        #[unroll]
        for pair in 0..comptime![tiling.tiles / 2] {
            self.spill(&*sums, 2 * pair);
            sync_plane();
            #[unroll]
            for turn in 0..self.turns() {
                let at = self.own_score(turn);
                self.scores[at] *= Vector::new(factor);
            }
            sync_plane();
            #[unroll]
            for half in 0..2usize {
                let from = &self.scores[self.score_tile(half)..self.scores.len()];
                cmma::load_with_layout(
                    sums.index_mut(2 * pair + half),
                    from,
                    self.run_stride(),
                    MatrixLayout::RowMajor,
                );
            }
            sync_plane();
        }
    }

    /// Writes `sums`, each row times its units' `factor`, to the block at `first`, from its tile `first_tile` on.
    #[allow(clippy::too_many_arguments)]
    pub(super) fn write(
        &mut self,
        sums: &Sequence<Matrix<f32>>,
        #[comptime] tiles: usize,
        factor: f32,
        matrix: &mut [Vector<E, N>],
        column: &Column,
        first: usize,
        first_tile: usize,
    ) {
        let tiling = comptime![self.tiling];
        let token = first + self.own_row();
        let start =
            (token * column.heads + column.head) * tiling.head_width + first_tile / 2 * tiling.run_width;
        #[unroll]
        for pair in 0..comptime![tiles / 2] {
            self.spill(sums, 2 * pair);
            sync_plane();
            if token < column.tokens {
                #[unroll]
                for turn in 0..self.turns() {
                    let values = self.scores[self.own_score(turn)] * Vector::new(factor);
                    matrix[start + pair * tiling.run_width + self.own_column(turn)] =
                        Vector::cast_from(values);
                }
            }
            sync_plane();
        }
    }

    /// Within its plane, a unit works on one row of the block, and on this many vectors of that row's scores.
    pub(super) fn turns(&self) -> comptime_type!(usize) {
        comptime![self.tiling.run_width * self.tiling.side / self.tiling.plane]
    }

    pub(super) fn own_row(&self) -> usize {
        self.first_row + UNIT_POS as usize % self.tiling.side
    }

    pub(super) fn own_column(&self, #[comptime] turn: usize) -> usize {
        let tiling = comptime![self.tiling];
        (turn * tiling.plane + UNIT_POS as usize % tiling.plane) / tiling.side
    }

    pub(super) fn own_score(&self, #[comptime] turn: usize) -> usize {
        (self.first_score + UNIT_POS as usize % self.tiling.side) * self.tiling.run_stride
            + self.own_column(turn)
    }

    /// Writes two of `sums`, from `first` on, over this plane's scores.
    fn spill(&mut self, sums: &Sequence<Matrix<f32>>, #[comptime] first: usize) {
        #[unroll]
        for half in 0..2usize {
            let (at, end, stride) = (self.score_tile(half), self.scores.len(), self.run_stride());
            cmma::store(&mut self.scores[at..end], sums.index(first + half), stride, MatrixLayout::RowMajor);
        }
    }

    fn score_tile(&self, #[comptime] half: usize) -> usize {
        self.first_score * self.tiling.run_stride + comptime![half * self.tiling.side / self.tiling.vector]
    }

    fn run_tile(&self, row: usize, tile: usize) -> &[Vector<E, N>] {
        let at = row * self.tiling.head_stride + tile * comptime![self.tiling.side / self.tiling.vector];
        &self.runs[at..self.runs.len()]
    }

    /// In elements, as tensor cores take it.
    fn head_stride(&self) -> u32 {
        comptime![(self.tiling.head_stride * self.tiling.vector) as u32].runtime()
    }

    fn run_stride(&self) -> u32 {
        comptime![(self.tiling.run_stride * self.tiling.vector) as u32].runtime()
    }
}

#[cube]
fn blank<E: Float>(
    #[comptime] ident: MatrixIdent,
    #[comptime] side: usize,
    #[comptime] layout: MatrixLayout,
) -> Matrix<E> {
    // SAFETY: every caller loads the tile before it reads it.
    unsafe { Matrix::<E>::uninitialized(ident, side, side, side, layout) }
}

#[cube]
fn factor<E: Float, N: Size>(
    #[comptime] ident: MatrixIdent,
    #[comptime] side: usize,
    #[comptime] layout: MatrixLayout,
    from: &[Vector<E, N>],
    stride: u32,
) -> Matrix<E> {
    let mut tile = blank::<E>(ident, side, layout);
    cmma::load(&mut tile, from, stride);
    tile
}
