//! The kernels on the output's side. A cube's columns are all of one projection.

use cubecl::prelude::*;

use super::{
    tile::{
        COLUMNS, Extent, Factor, Half, WORDS, add_gradient, expand, held, hold, load_low, narrow, reduce,
        widen,
    },
    walk::{CUBE_COLUMNS, Ends, SPAN, WARPS, Walk, meet, meeting_place, warp},
};
use crate::gpu::mma::{Accumulator, TileRow, zeros};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Outputs {
    pub columns: Ends,
    pub cubes: Ends,
}

#[cube]
impl Outputs {
    fn projection(&self) -> usize {
        self.cubes.projection_at(CUBE_POS_X as usize)
    }

    /// This warp's first column, which may be beyond its projection's last.
    fn column(&self) -> usize {
        let cube = CUBE_POS_X as usize - self.cubes.start(self.projection());
        self.columns.start(self.projection()) + cube * CUBE_COLUMNS + warp() * SPAN * COLUMNS
    }

    fn has_work(&self) -> bool {
        self.column() < self.columns.end(self.projection())
    }
}

/// `y = h Bᵀ`, or `y += h Bᵀ`.
#[cube(launch_unchecked)]
pub(super) fn lora_up(
    h: &[Half],
    b: &[f32],
    y: &mut [TileRow],
    factor: &Factor,
    outputs: &Outputs,
    walk: &Walk,
    #[comptime] adds: bool,
) {
    if !outputs.has_work() {
        terminate!();
    }
    let (extent, column) = (Extent { tokens: walk.tokens, width: outputs.columns.third }, outputs.column());
    let mut factors = Array::<TileRow>::new(2 * SPAN);
    #[unroll]
    for tile in 0..SPAN {
        hold(&mut factors, tile, factor.by_column(b, column + tile * COLUMNS));
    }
    for step in walk.start()..walk.end() {
        let low = load_low(h, outputs.projection() * walk.all_steps() + step);
        #[unroll]
        for tile in 0..SPAN {
            let (at, mut sums) = (column + tile * COLUMNS, zeros(WORDS));
            if adds {
                let base = extent.load(&*y, step, at);
                #[unroll]
                for word in 0..WORDS {
                    sums[word] = widen(base, word);
                }
            }
            #[unroll]
            for word in 0..WORDS {
                sums[word] = expand(low, held(&factors, tile), word, sums[word]);
            }
            extent.store(y, step, at, narrow(&sums));
        }
    }
}

/// From one read of `dy`: this cube's parts of `dy B`, and of B's gradient `dyᵀ h`.
#[cube(launch_unchecked)]
pub(super) fn lora_up_backward(
    dy: &[TileRow],
    h: &[Half],
    b: &[f32],
    dh_parts: &mut [Accumulator],
    db_parts: &mut [f32],
    factor: &Factor,
    outputs: &Outputs,
    walk: &Walk,
) {
    let (extent, has_work) =
        (Extent { tokens: walk.tokens, width: outputs.columns.third }, outputs.has_work());
    // A warp without work still takes part in the barriers.
    let column = select(has_work, outputs.column(), 0);
    let mut factors = Array::<TileRow>::new(2 * SPAN);
    let mut ahead = Array::<TileRow>::new(2 * SPAN);
    #[unroll]
    for tile in 0..SPAN {
        hold(&mut factors, tile, factor.by_rank(b, column + tile * COLUMNS));
        hold(&mut ahead, tile, extent.load(dy, walk.start(), column + tile * COLUMNS));
    }
    let (mut db, mut place) = (zeros(comptime![SPAN * WORDS]), meeting_place(WARPS, 1usize));
    for step in walk.start()..walk.end() {
        let mut dh = zeros(2usize);
        if has_work {
            let low = load_low(h, outputs.projection() * walk.all_steps() + step);
            #[unroll]
            for tile in 0..SPAN {
                let now = extent.trim(held(&ahead, tile), step);
                hold(
                    &mut ahead,
                    tile,
                    extent.load(dy, min(step + 1, walk.end() - 1), column + tile * COLUMNS),
                );
                reduce(now, held(&factors, tile), &mut dh, 0usize);
                add_gradient(low, now, &mut db, comptime![tile * WORDS]);
            }
        }
        meet(&dh, &mut place, dh_parts, walk, step, WARPS, 1usize);
    }
    if has_work {
        #[unroll]
        for tile in 0..SPAN {
            factor.store(db_parts, &db, comptime![tile * WORDS], column + tile * COLUMNS);
        }
    }
}
