//! A warp's tile of 16 tokens by 32 columns, and the three products that it takes part in.
//!
//! A lane loads eight adjacent columns of two tokens straight from global memory. Its `j`th word stands for a
//! fragment's `j`th tile, which permutes the columns. The factors are loaded in the same order, so no result shows it.

use cubecl::prelude::*;

use crate::gpu::{
    lora::mask::mix,
    mma::{
        Accumulator, FragmentA, FragmentB, TileRow, WARP, fragment_a, fragment_b, lane, mma, pack, transpose,
    },
};

pub(super) const TOKENS: usize = 16;
pub(super) const COLUMNS: usize = 32;
/// The words of a [`TileRow`], and its values.
pub(super) const WORDS: usize = 4;
const VALUES: usize = 2 * WORDS;
/// A tile's low-rank values are one [`FragmentA`] a lane. They are stored as two halves, of eight ranks each.
pub(super) const HALVES: usize = 2 * WARP;
pub(super) type Half = Vector<u32, Const<2>>;

/// A lane's values of its upper and its lower token.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Tile {
    pub upper: TileRow,
    pub lower: TileRow,
}

/// A bf16 matrix of activations.
#[derive(CubeType)]
pub(super) struct Extent {
    pub tokens: usize,
    pub width: usize,
}

/// Up to 16 ranks of an f32 factor, or of its gradient.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Factor {
    pub offset: usize,
    pub rank_stride: usize,
    pub column_stride: usize,
    pub ranks: usize,
    /// The values of the whole matrix. Its buffer may be longer.
    pub len: usize,
}

/// The first of this lane's columns in the tile at `column`.
#[cube]
pub(super) fn own_column(column: usize) -> usize {
    column + lane() % 4 * VALUES
}

#[cube]
pub(super) fn upper_token(step: usize) -> usize {
    step * TOKENS + lane() / 4
}

#[cube]
impl Extent {
    pub(super) fn size(&self) -> usize {
        self.tokens * (self.width / VALUES)
    }

    /// Beyond the last token it is that token's, so that a load needs no branch.
    fn index(&self, token: usize, column: usize) -> usize {
        min(token, self.tokens - 1) * (self.width / VALUES) + own_column(column) / VALUES
    }

    pub(super) fn load(&self, matrix: &[TileRow], step: usize, column: usize) -> Tile {
        let token = upper_token(step);
        Tile { upper: matrix[self.index(token, column)], lower: matrix[self.index(token + 8, column)] }
    }

    /// Zeroes the tokens beyond the last. This is apart from the load, which it would have to wait for.
    pub(super) fn trim(&self, tile: Tile, step: usize) -> Tile {
        let (token, zero) = (upper_token(step), TileRow::new(0u32));
        Tile {
            upper: select(token < self.tokens, tile.upper, zero),
            lower: select(token + 8 < self.tokens, tile.lower, zero),
        }
    }

    pub(super) fn store(&self, matrix: &mut [TileRow], step: usize, column: usize, tile: Tile) {
        let token = upper_token(step);
        if token < self.tokens {
            matrix[self.index(token, column)] = tile.upper;
        }
        if token + 8 < self.tokens {
            matrix[self.index(token + 8, column)] = tile.lower;
        }
    }
}

#[cube]
impl Factor {
    fn index(&self, rank: usize, column: usize) -> usize {
        self.offset + rank * self.rank_stride + column * self.column_stride
    }

    fn at(&self, values: &[f32], rank: usize, column: usize) -> f32 {
        select(rank < self.ranks, values[self.index(min(rank, self.ranks - 1), column)], 0.0f32)
    }

    /// For [`reduce`]: the factor's ranks laid out as a tile's tokens.
    pub(super) fn by_rank(&self, values: &[f32], column: usize) -> Tile {
        let (rank, first) = (lane() / 4, own_column(column));
        let (mut upper, mut lower) = (TileRow::empty(), TileRow::empty());
        #[unroll]
        for word in 0..WORDS {
            let at = first + 2 * word;
            upper.insert(word, pack(self.at(values, rank, at), self.at(values, rank, at + 1)));
            lower.insert(word, pack(self.at(values, rank + 8, at), self.at(values, rank + 8, at + 1)));
        }
        Tile { upper, lower }
    }

    /// For [`expand`]: the same, with each 8 x 8 tile transposed.
    pub(super) fn by_column(&self, values: &[f32], column: usize) -> Tile {
        transposed(self.by_rank(values, column))
    }

    /// Writes the sums of [`add_gradient`] from `first` on, to this cube's part of `out`.
    pub(super) fn store(
        &self,
        out: &mut [f32],
        sums: &Array<Accumulator>,
        #[comptime] first: usize,
        column: usize,
    ) {
        #[unroll]
        for word in 0..WORDS {
            #[unroll]
            for value in 0..4usize {
                let rank = lane() / 4 + value / 2 * 8;
                if rank < self.ranks {
                    out[CUBE_POS_Y as usize * self.len
                        + self.index(rank, own_column(column) + 2 * word + value % 2)] =
                        sums[first + word].extract(value);
                }
            }
        }
    }
}

#[cube]
fn transposed(tile: Tile) -> Tile {
    let (mut upper, mut lower) = (TileRow::empty(), TileRow::empty());
    #[unroll]
    for word in 0..WORDS {
        upper.insert(word, transpose(tile.upper.extract(word)));
        lower.insert(word, transpose(tile.lower.extract(word)));
    }
    Tile { upper, lower }
}

#[cube]
fn column_of(tile: Tile, #[comptime] word: usize) -> FragmentB {
    fragment_b(tile.upper.extract(word), tile.lower.extract(word))
}

/// The low-rank values of tile number `index`.
#[cube]
pub(super) fn load_low(low: &[Half], index: usize) -> FragmentA {
    let (left, right) = (low[index * HALVES + lane()], low[index * HALVES + WARP + lane()]);
    fragment_a(left.extract(0usize), left.extract(1usize), right.extract(0usize), right.extract(1usize))
}

/// Adds `tile factorᵀ` to the two halves in `sums` from `first` on.
#[cube]
pub(super) fn reduce(tile: Tile, factor: Tile, sums: &mut Array<Accumulator>, #[comptime] first: usize) {
    #[unroll]
    for pair in 0..2usize {
        let (left, right) = (comptime![2 * pair], comptime![2 * pair + 1]);
        let Tile { upper, lower } = tile;
        let a =
            fragment_a(upper.extract(left), lower.extract(left), upper.extract(right), lower.extract(right));
        let Tile { upper, lower } = factor;
        sums[first] = mma(a, fragment_b(upper.extract(left), upper.extract(right)), sums[first]);
        sums[first + 1] = mma(a, fragment_b(lower.extract(left), lower.extract(right)), sums[first + 1]);
    }
}

/// One word's columns of `low factor + sum`.
#[cube]
pub(super) fn expand(low: FragmentA, factor: Tile, #[comptime] word: usize, sum: Accumulator) -> Accumulator {
    mma(low, column_of(factor, word), sum)
}

/// Adds `lowᵀ tile` to the four of `sums` from `first` on.
#[cube]
pub(super) fn add_gradient(
    low: FragmentA,
    tile: Tile,
    sums: &mut Array<Accumulator>,
    #[comptime] first: usize,
) {
    let low = fragment_a(
        transpose(low.extract(0usize)),
        transpose(low.extract(2usize)),
        transpose(low.extract(1usize)),
        transpose(low.extract(3usize)),
    );
    let tile = transposed(tile);
    #[unroll]
    for word in 0..WORDS {
        sums[first + word] = mma(low, column_of(tile, word), sums[first + word]);
    }
}

/// One word's values, in the order of an [`Accumulator`].
#[cube]
pub(super) fn widen(tile: Tile, #[comptime] word: usize) -> Accumulator {
    let (upper, lower) = (tile.upper.extract(word), tile.lower.extract(word));
    let mut values = Accumulator::empty();
    values.insert(0usize, f32::reinterpret(upper << 16));
    values.insert(1usize, f32::reinterpret(upper & 0xffff_0000u32));
    values.insert(2usize, f32::reinterpret(lower << 16));
    values.insert(3usize, f32::reinterpret(lower & 0xffff_0000u32));
    values
}

/// The tile of an accumulator for each word.
#[cube]
pub(super) fn narrow(values: &Array<Accumulator>) -> Tile {
    let (mut upper, mut lower) = (TileRow::empty(), TileRow::empty());
    #[unroll]
    for word in 0..WORDS {
        let value = values[word];
        upper.insert(word, pack(value.extract(0usize), value.extract(1usize)));
        lower.insert(word, pack(value.extract(2usize), value.extract(3usize)));
    }
    Tile { upper, lower }
}

/// All bits of each input that dropout keeps. `seeds` are those of the lane's two tokens.
#[cube]
pub(super) fn keep_bits(upper_seed: u32, lower_seed: u32, threshold: u32, column: usize) -> Tile {
    let first = own_column(column) as u32;
    Tile { upper: row_bits(upper_seed + first, threshold), lower: row_bits(lower_seed + first, threshold) }
}

#[cube]
fn row_bits(first: u32, threshold: u32) -> TileRow {
    let mut bits = TileRow::empty();
    #[unroll]
    for word in 0..WORDS {
        let at = first + comptime![2 * word as u32];
        let low = select(mix(at) < threshold, 0u32, 0xffffu32);
        bits.insert(word, select(mix(at + 1) < threshold, low, low | 0xffff_0000u32));
    }
    bits
}

#[cube]
pub(super) fn masked(tile: Tile, bits: Tile) -> Tile {
    Tile { upper: tile.upper & bits.upper, lower: tile.lower & bits.lower }
}

/// Tiles that outlast a turn of a loop are held as two rows each.
#[cube]
pub(super) fn hold(rows: &mut Array<TileRow>, #[comptime] slot: usize, tile: Tile) {
    rows[2 * slot] = tile.upper;
    rows[2 * slot + 1] = tile.lower;
}

#[cube]
pub(super) fn held(rows: &Array<TileRow>, #[comptime] slot: usize) -> Tile {
    Tile { upper: rows[2 * slot], lower: rows[2 * slot + 1] }
}
