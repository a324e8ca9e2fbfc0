//! How a launch's cubes share a matrix of activations, and how their sums across its columns meet.

use cubecl::prelude::*;

use super::tile::{COLUMNS, HALVES, Half, TOKENS};
use crate::gpu::mma::{Accumulator, WARP, lane, pack};

/// The warps of a cube on the output's side.
pub(super) const WARPS: usize = 8;
/// The tiles side by side in a warp that sums across the columns. More would leave fewer sums to meet, and too few registers.
pub(super) const SPAN: usize = 2;
pub(super) const CUBE_COLUMNS: usize = WARPS * SPAN * COLUMNS;

/// A cube walks down `steps` tiles of tokens, from number `CUBE_POS_Y * steps` on.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Walk {
    pub tokens: usize,
    pub steps: usize,
}

/// Where each of up to three projections ends, along some axis. A projection that is absent is empty.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Ends {
    pub first: usize,
    pub second: usize,
    pub third: usize,
}

#[cube]
impl Walk {
    pub(super) fn all_steps(&self) -> usize {
        self.tokens.div_ceil(TOKENS)
    }

    pub(super) fn start(&self) -> usize {
        CUBE_POS_Y as usize * self.steps
    }

    pub(super) fn end(&self) -> usize {
        min(self.start() + self.steps, self.all_steps())
    }
}

#[cube]
impl Ends {
    pub(super) fn projection_at(&self, at: usize) -> usize {
        usize::cast_from(at >= self.first) + usize::cast_from(at >= self.second)
    }

    pub(super) fn start(&self, projection: usize) -> usize {
        select(projection == 0, 0, select(projection == 1, self.first, self.second))
    }

    pub(super) fn end(&self, projection: usize) -> usize {
        select(projection == 0, self.first, select(projection == 1, self.second, self.third))
    }
}

#[cube]
pub(super) fn warp() -> usize {
    UNIT_POS as usize / WARP
}

/// Room for every warp's low-rank sums, twice over, so that one barrier a step is enough.
#[cube]
pub(super) fn meeting_place(
    #[comptime] warps: usize,
    #[comptime] projections: usize,
) -> Shared<[Accumulator]> {
    Shared::new_slice(2 * warps * projections * HALVES)
}

/// Adds up the warps' `sums`, two halves for each projection, and writes them as this cube's part.
///
/// `parts` is `[projections, cubes across, steps]` of low-rank tiles.
#[cube]
pub(super) fn meet(
    sums: &Array<Accumulator>,
    place: &mut [Accumulator],
    parts: &mut [Accumulator],
    walk: &Walk,
    step: usize,
    #[comptime] warps: usize,
    #[comptime] projections: usize,
) {
    let (unit, of_a_warp) = (UNIT_POS as usize, comptime![projections * HALVES]);
    let first = step % 2 * warps * of_a_warp;
    #[unroll]
    for half in 0..2 * projections {
        place[first + warp() * of_a_warp + half * WARP + lane()] = sums[half];
    }
    sync_cube();
    if unit < of_a_warp {
        let mut sum = place[first + unit];
        #[unroll]
        for other in 1..warps {
            sum += place[first + other * of_a_warp + unit];
        }
        let part = unit / HALVES * CUBE_COUNT_X as usize + CUBE_POS_X as usize;
        parts[(part * walk.all_steps() + step) * HALVES + unit % HALVES] = sum;
    }
}

/// Adds up each projection's parts, whose numbers `ends` gives, and rounds them. `len` is the halves of one part.
#[cube(launch)]
pub(super) fn lora_join(parts: &[Accumulator], low: &mut [Half], ends: &Ends, len: usize, scale: f32) {
    if ABSOLUTE_POS < low.len() {
        let projection = ABSOLUTE_POS / len;
        let mut sum = Accumulator::new(0.0f32);
        for part in ends.start(projection)..ends.end(projection) {
            sum += parts[part * len + ABSOLUTE_POS % len];
        }
        sum *= Accumulator::new(scale);
        let mut half = Half::empty();
        half.insert(0usize, pack(sum.extract(0usize), sum.extract(1usize)));
        half.insert(1usize, pack(sum.extract(2usize), sum.extract(3usize)));
        low[ABSOLUTE_POS] = half;
    }
}
