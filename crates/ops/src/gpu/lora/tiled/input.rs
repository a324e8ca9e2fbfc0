//! The kernels on the input's side. One read of the input serves every projection, each under its own mask.

use cubecl::prelude::*;

use super::{
    tile::{
        COLUMNS, Extent, Factor, Half, Tile, WORDS, add_gradient, expand, held, hold, keep_bits, load_low,
        masked, narrow, reduce, upper_token, widen,
    },
    walk::{SPAN, Walk, meet, meeting_place, warp},
};
use crate::gpu::{
    gated::{Curve, gate, gate_gradient},
    lora::mask::mix,
    mma::{Accumulator, TileRow, zeros},
};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Inputs {
    pub width: usize,
    /// The distance between two projections in A.
    pub projection_stride: usize,
    /// Each projection's dropout key.
    pub keys: Sequence<u32>,
    pub threshold: u32,
    pub curve: Curve,
}

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub projections: usize,
    pub masked: bool,
    /// The input is the gate and `up`, and the adapters see their gated activation.
    pub gated: bool,
    /// Whether the input's gradient is wanted, and whether that of the base's product is there to add to.
    pub has_gradient: bool,
    pub adds: bool,
}

/// The warps of a cube of [`lora_down_backward`]. With eight, here or in a gated [`lora_down`], the compiler for
/// Blackwell spills a few registers to fit one more cube on an SM.
pub(super) const BACKWARD_WARPS: usize = 4;

impl Variant {
    /// The warps of a cube of [`lora_down`].
    pub(super) fn warps(self) -> usize {
        if self.gated { 16 } else { 8 }
    }
}

#[cube]
impl Inputs {
    fn factor(&self, first: &Factor, #[comptime] projection: usize) -> Factor {
        Factor {
            offset: first.offset + projection * self.projection_stride,
            rank_stride: first.rank_stride,
            column_stride: first.column_stride,
            ranks: first.ranks,
            len: first.len,
        }
    }

    fn keep_bits(
        &self,
        token_keys: &ComptimeOption<&[u32]>,
        #[comptime] projection: usize,
        tokens: usize,
        step: usize,
        column: usize,
    ) -> Tile {
        #[comptime]
        match token_keys {
            ComptimeOption::Some(keys) => {
                let (token, last, key) = (upper_token(step), tokens - 1, self.keys[projection]);
                let (upper, lower) = (keys[min(token, last)], keys[min(token + 8, last)]);
                keep_bits(mix(upper ^ key), mix(lower ^ key), self.threshold, column)
            }
            ComptimeOption::None => Tile { upper: TileRow::new(u32::MAX), lower: TileRow::new(u32::MAX) },
        }
    }

    fn activate(&self, gates: Tile, ups: Tile) -> Tile {
        let mut values = Array::<Accumulator>::new(WORDS);
        #[unroll]
        for word in 0..WORDS {
            values[word] = gate(widen(gates, word), &self.curve) * widen(ups, word);
        }
        narrow(&values)
    }
}

/// Loads a tile of the input into `ahead`. A gated input takes the place after `slot` too.
#[cube]
fn prefetch(
    x: &[TileRow],
    extent: &Extent,
    step: usize,
    column: usize,
    ahead: &mut Array<TileRow>,
    #[comptime] slot: usize,
    #[comptime] gated: bool,
) {
    hold(ahead, slot, extent.load(x, step, column));
    if gated {
        hold(ahead, comptime![slot + 1], extent.load(x, step, column + extent.width / 2));
    }
}

/// This cube's parts of each `dropout(x) Aᵀ`. It also writes a gated input's activation, for the base's product.
#[cube(launch_unchecked)]
pub(super) fn lora_down(
    x: &[TileRow],
    a: &[f32],
    token_keys: ComptimeOption<&[u32]>,
    mut activated: ComptimeOption<&mut [TileRow]>,
    h_parts: &mut [Accumulator],
    factor: &Factor,
    inputs: &Inputs,
    walk: &Walk,
    #[comptime] variant: Variant,
) {
    let projections = comptime![variant.projections];
    let plain = Extent { tokens: walk.tokens, width: inputs.width };
    let stored =
        Extent { tokens: walk.tokens, width: inputs.width * comptime![1 + usize::from(variant.gated)] };
    let warps = comptime![variant.warps()];
    let column = (CUBE_POS_X as usize * warps + warp()) * SPAN * COLUMNS;
    // A warp without work still takes part in the barriers.
    let has_work = column < inputs.width;
    let column = select(has_work, column, 0);

    let mut factors = Array::<TileRow>::new(comptime![2 * SPAN * projections]);
    let mut ahead = Array::<TileRow>::new(4 * SPAN);
    #[unroll]
    for tile in 0..SPAN {
        let at = column + tile * COLUMNS;
        prefetch(x, &stored, walk.start(), at, &mut ahead, comptime![2 * tile], variant.gated);
        #[unroll]
        for projection in 0..projections {
            hold(
                &mut factors,
                comptime![tile * projections + projection],
                inputs.factor(factor, projection).by_rank(a, at),
            );
        }
    }
    let mut place = meeting_place(warps, projections);
    for step in walk.start()..walk.end() {
        let mut h = zeros(comptime![2 * projections]);
        if has_work {
            #[unroll]
            for tile in 0..SPAN {
                let (at, slot) = (column + tile * COLUMNS, comptime![2 * tile]);
                let now = if variant.gated {
                    inputs.activate(held(&ahead, slot), held(&ahead, comptime![slot + 1]))
                } else {
                    held(&ahead, slot)
                };
                prefetch(x, &stored, min(step + 1, walk.end() - 1), at, &mut ahead, slot, variant.gated);
                #[comptime]
                if let ComptimeOption::Some(activated) = &mut activated {
                    plain.store(&mut activated[0..plain.size()], step, at, now);
                }
                #[unroll]
                for projection in 0..projections {
                    let dropped =
                        masked(now, inputs.keep_bits(&token_keys, projection, walk.tokens, step, at));
                    let factor = held(&factors, comptime![tile * projections + projection]);
                    reduce(dropped, factor, &mut h, comptime![2 * projection]);
                }
            }
        }
        meet(&h, &mut place, h_parts, walk, step, warps, projections);
    }
}

/// This cube's part of each A's gradient, and the input's gradient. A warp takes one tile, to hold all their sums.
///
/// For a gated input, `base` is the base's share of the activation's gradient, and `dx` is that of the gate and `up`.
#[cube(launch_unchecked)]
pub(super) fn lora_down_backward(
    x: &[TileRow],
    dh: &[Half],
    a: &[f32],
    token_keys: ComptimeOption<&[u32]>,
    base: ComptimeOption<&[TileRow]>,
    mut dx: ComptimeOption<&mut [TileRow]>,
    da_parts: &mut [f32],
    factor: &Factor,
    inputs: &Inputs,
    walk: &Walk,
    #[comptime] variant: Variant,
) {
    let column = (CUBE_POS_X as usize * BACKWARD_WARPS + warp()) * COLUMNS;
    if column >= inputs.width {
        terminate!();
    }
    let projections = comptime![variant.projections];
    let plain = Extent { tokens: walk.tokens, width: inputs.width };
    let stored =
        Extent { tokens: walk.tokens, width: inputs.width * comptime![1 + usize::from(variant.gated)] };
    let mut factors = Array::<TileRow>::new(comptime![2 * projections]);
    #[unroll]
    for projection in 0..projections {
        hold(&mut factors, projection, inputs.factor(factor, projection).by_column(a, column));
    }
    let mut ahead = Array::<TileRow>::new(6usize);
    prefetch(x, &stored, walk.start(), column, &mut ahead, 0usize, variant.gated);
    #[comptime]
    if let ComptimeOption::Some(base) = &base {
        hold(&mut ahead, 2usize, plain.load(&base[0..plain.size()], walk.start(), column));
    }

    let mut da = zeros(comptime![projections * WORDS]);
    for step in walk.start()..walk.end() {
        let (first, second) = (held(&ahead, 0usize), held(&ahead, comptime![usize::from(variant.gated)]));
        let next = min(step + 1, walk.end() - 1);
        prefetch(x, &stored, next, column, &mut ahead, 0usize, variant.gated);
        let mut sums = zeros(WORDS);
        #[comptime]
        if let ComptimeOption::Some(base) = &base {
            add_tile(&mut sums, held(&ahead, 2usize));
            hold(&mut ahead, 2usize, plain.load(&base[0..plain.size()], next, column));
        }
        let now = if variant.gated { inputs.activate(first, second) } else { first };

        #[unroll]
        for projection in 0..projections {
            // Beyond the last token, `dh` is zero.
            let low = load_low(dh, projection * walk.all_steps() + step);
            let bits = inputs.keep_bits(&token_keys, projection, walk.tokens, step, column);
            add_gradient(low, masked(now, bits), &mut da, comptime![projection * WORDS]);
            if variant.has_gradient {
                let mut share = zeros(WORDS);
                #[unroll]
                for word in 0..WORDS {
                    share[word] = expand(low, held(&factors, projection), word, share[word]);
                }
                add_tile(&mut sums, masked(narrow(&share), bits));
            }
        }

        #[comptime]
        if let ComptimeOption::Some(dx) = &mut dx {
            if variant.adds {
                add_tile(&mut sums, plain.load(&dx[0..plain.size()], step, column));
            }
            if variant.gated {
                let mut d_up = Array::<Accumulator>::new(WORDS);
                #[unroll]
                for word in 0..WORDS {
                    let (gates, dy) = (widen(first, word), sums[word]);
                    d_up[word] = dy * gate(gates, &inputs.curve);
                    sums[word] = gate_gradient(gates, widen(second, word), dy, &inputs.curve);
                }
                stored.store(&mut dx[0..stored.size()], step, column + inputs.width, narrow(&d_up));
            }
            stored.store(&mut dx[0..stored.size()], step, column, narrow(&sums));
        }
    }

    #[unroll]
    for projection in 0..projections {
        inputs.factor(factor, projection).store(da_parts, &da, comptime![projection * WORDS], column);
    }
}

#[cube]
fn add_tile(sums: &mut Array<Accumulator>, tile: Tile) {
    #[unroll]
    for word in 0..WORDS {
        sums[word] += widen(tile, word);
    }
}
