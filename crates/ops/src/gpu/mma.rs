//! CUDA's tensor cores by `mma.sync` and `ldmatrix`, on bf16.
//!
//! A fragment is made of 8 x 8 tiles, one register each. Lane `l` holds row `l / 4` of a tile, at columns
//! `2 (l % 4)` and the next, the first in the low half of the register.
//!
//! `gpu_asm!` takes a mutable variable's address and not its value, so each input is first read by a cast.

use burn::tensor::DType;
use cubecl::{
    cmma::{MatrixIdent, MmaDefinition},
    prelude::*,
};
use half::bf16;

use super::Gpu;
use crate::{Backend, Operation, Ops};

/// Lanes in a warp.
pub(super) const WARP: usize = 32;

/// A 16 x 16 left factor. Its tiles are upper left, lower left, upper right and lower right.
pub(super) type FragmentA = Vector<u32, Const<4>>;
/// A 16 x 8 right factor, transposed: a tile's rows are the factor's columns.
pub(super) type FragmentB = Vector<u32, Const<2>>;
/// A 16 x 8 result in f32: the lane's two values of the upper tile, then those of the lower.
pub(super) type Accumulator = Vector<f32, Const<4>>;
/// Eight bf16 values, which are one row of a tile and one 16-byte load.
pub(super) type TileRow = Vector<u32, Const<4>>;
pub(super) type Pair = Vector<f32, Const<2>>;

impl Gpu {
    /// Whether `operation` may take its kernels for tensor cores.
    pub(super) fn has_mma_for(&self, operation: Operation) -> bool {
        self.backend() == Backend::Cuda && self.dtype == DType::BF16 && self.is_tuned(operation)
    }
}

#[cube]
pub(super) fn lane() -> usize {
    UNIT_POS as usize % WARP
}

#[cube]
pub(super) fn zeros(#[comptime] count: usize) -> Array<Accumulator> {
    let mut sums = Array::<Accumulator>::new(count);
    #[unroll]
    for index in 0..count {
        sums[index] = Accumulator::new(0.0f32);
    }
    sums
}

/// `a b + c`. All lanes of the warp must call it together.
#[cube]
pub(super) fn mma(a: FragmentA, b: FragmentB, c: Accumulator) -> Accumulator {
    let (a, b, c) = (FragmentA::cast_from(a), FragmentB::cast_from(b), Accumulator::cast_from(c));
    let d: Accumulator;
    gpu_asm!(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {d}, {a}, {b}, {c};",
        a = in(_) a, b = in(_) b, c = in(_) c, d = out(_) d,
        options(nomem),
    );
    d
}

/// Four tiles from shared memory. Lanes `8 i` to `8 i + 7` each give the index of one row of tile `i`.
#[cube]
pub(super) fn load_tiles(shared: &[TileRow], row: usize, #[comptime] transposed: bool) -> FragmentA {
    let definition = MmaDefinition::<bf16, bf16, f32>::new(16usize, 8usize, 16usize);
    let tiles = definition.load_matrix::<TileRow, Const<1>>(
        &shared[row..row + 1],
        MatrixIdent::A,
        4usize,
        transposed,
    );
    let mut fragment = FragmentA::empty();
    #[unroll]
    for tile in 0..4usize {
        fragment.insert(tile, tiles[tile].extract(0usize));
    }
    fragment
}

#[cube]
pub(super) fn fragment_a(upper_left: u32, lower_left: u32, upper_right: u32, lower_right: u32) -> FragmentA {
    let mut fragment = FragmentA::empty();
    fragment.insert(0usize, upper_left);
    fragment.insert(1usize, lower_left);
    fragment.insert(2usize, upper_right);
    fragment.insert(3usize, lower_right);
    fragment
}

#[cube]
pub(super) fn fragment_b(first: u32, second: u32) -> FragmentB {
    let mut fragment = FragmentB::empty();
    fragment.insert(0usize, first);
    fragment.insert(1usize, second);
    fragment
}

/// One tile, transposed across the warp.
#[cube]
pub(super) fn transpose(tile: u32) -> u32 {
    let tile = u32::cast_from(tile);
    let transposed: u32;
    gpu_asm!("movmatrix.sync.aligned.m8n8.trans.b16 {to}, {from};", to = out(_) transposed, from = in(_) tile, options(nomem));
    transposed
}

/// Rounds two neighbours to bf16, in one register.
#[cube]
pub(super) fn pack(low: f32, high: f32) -> u32 {
    let (low, high) = (f32::cast_from(low), f32::cast_from(high));
    let word: u32;
    gpu_asm!("cvt.rn.bf16x2.f32 {word}, {high}, {low};", word = out(_) word, high = in(_) high, low = in(_) low, options(nomem));
    word
}

#[cube]
pub(super) fn unpack(word: u32) -> Pair {
    let mut pair = Pair::empty();
    pair.insert(0usize, f32::reinterpret(word << 16));
    pair.insert(1usize, f32::reinterpret(word & 0xffff_0000u32));
    pair
}
