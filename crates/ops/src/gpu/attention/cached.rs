//! Flash decoding: attention of each sequence's newest token over the KV cache, split over the keys.
//!
//! A cube takes [`SPLIT`] keys of one key head, with the query heads that share it, so a key is read once.
//! A second kernel combines the splits in order. Splits do not depend on the batch, so neither do results.

use burn::tensor::{DType, Tensor};
use cubecl::prelude::*;

use crate::gpu::{
    Gpu,
    decode::seen_slots,
    launch::{cube_max, cube_sum, narrow, widen},
    tensor::Matrix,
};
use crate::{KvCache, Lineage};

/// The keys that a cube takes, and its units.
const SPLIT: usize = 128;
/// The most query heads that a cube takes, since they are held in registers.
const MOST_QUERIES: usize = 8;
/// The keys whose loads a unit has under way at once.
const KEYS_AT_ONCE: usize = 4;
const LOWEST: f32 = f32::MIN;

/// How a cube's units share out its keys: a team of neighbours takes one key at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Teams {
    count: usize,
    lanes: usize,
    /// The vectors of a head that each lane takes.
    share: usize,
    keys_at_once: usize,
}

impl Teams {
    /// `lanes` is a power of two.
    fn new(lanes: usize, vectors: usize) -> Self {
        let (count, share) = (SPLIT / lanes, vectors.div_ceil(lanes));
        Self { count, lanes, share, keys_at_once: KEYS_AT_ONCE.min(lanes) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Shape {
    /// The query heads of a cube.
    queries: usize,
    /// The vectors of a head.
    vectors: usize,
    /// These teams sum by shuffles, so each lies within a plane.
    for_keys: Teams,
    for_values: Teams,
}

#[derive(CubeLaunch, CubeType)]
struct Sizes {
    sequences: usize,
    query_heads: usize,
    key_heads: usize,
    /// The splits of the longest sequence.
    splits: usize,
    scale: f32,
}

impl Gpu {
    pub(in crate::gpu) fn cached_attention(
        &self,
        qkv: &Tensor<2>,
        cache: &KvCache,
        lineage: &Lineage,
        scale: f32,
    ) -> Tensor<2> {
        cache.assert_fits(qkv, lineage);
        let (qkv, heads, table) = (self.input(qkv), cache.heads, self.slot_table(lineage));
        let (size, group) = (self.vector_size(self.dtype, &[heads.size]), heads.query / heads.key_value);
        let (vectors, plane) = (heads.size / size, self.client.properties().hardware.plane_size_min as usize);
        let shape = Shape {
            queries: (1..=MOST_QUERIES).filter(|&queries| group.is_multiple_of(queries)).fold(1, usize::max),
            vectors,
            for_keys: Teams::new(vectors.div_ceil(2).next_power_of_two().min(plane), vectors),
            for_values: Teams::new(vectors.next_power_of_two().min(SPLIT), vectors),
        };
        let longest = (0..qkv.rows).map(|sequence| lineage.seen_by(sequence).len()).fold(1, usize::max);
        let splits = longest.div_ceil(SPLIT);
        let sizes = || SizesLaunch::new(qkv.rows, heads.query, heads.key_value, splits, scale);
        // For each split of each head: its weighted values, and its largest score and sum of weights.
        let [weighted, statistics] =
            [heads.size, 2].map(|cols| self.empty([qkv.rows * heads.query * splits, cols], DType::F32));
        // SAFETY: the cache has the lineage's slots, and the grid has a cube for each row of the results.
        unsafe {
            cached_attention::launch_unchecked(
                &self.client,
                CubeCount::Static((heads.query / shape.queries) as u32, qkv.rows as u32, splits as u32),
                CubeDim::new_1d(SPLIT as u32),
                size,
                qkv.arg(),
                Matrix::of(cache.tensor()).arg(),
                table.arg(),
                weighted.arg(),
                statistics.arg(),
                sizes(),
                shape,
                qkv.elem(),
            );
        }
        let output = self.activation([qkv.rows, heads.query * heads.size]);
        let (grid, cube) = self.spread(output.len() / size);
        let [weighted, statistics, table, out] = [&weighted, &statistics, &table, &output].map(Matrix::arg);
        let (client, elem) = (&self.client, qkv.elem());
        combine_splits::launch(
            client,
            grid,
            cube,
            size,
            weighted,
            statistics,
            table,
            out,
            sizes(),
            vectors,
            elem,
        );
        output.into_tensor()
    }
}

#[cube(launch_unchecked)]
fn cached_attention<E: Float, N: Size>(
    qkv: &[Vector<E, N>],
    stored: &[Vector<E, N>],
    table: &[u32],
    weighted: &mut [Vector<f32, N>],
    statistics: &mut [f32],
    sizes: &Sizes,
    #[comptime] shape: Shape,
    #[define(E)] _elem: ElemType,
) {
    let (first_query, sequence) = (CUBE_POS_X as usize * shape.queries, CUBE_POS_Y as usize);
    let (split, unit) = (CUBE_POS_Z as usize, UNIT_POS as usize);
    let (start, end) = seen_slots(table, sizes.sequences, sequence);
    let first = start + split * SPLIT;
    if first >= end {
        terminate!();
    }
    let keys = min(end - first, SPLIT);

    // Where each key starts. Units beyond the last key repeat it, with a weight of zero.
    let mut places = Shared::<[u32]>::new_slice(SPLIT);
    let key_head = first_query / (sizes.query_heads / sizes.key_heads);
    let slot = table[first + min(unit, keys - 1)] as usize;
    places[unit] = ((slot * 2 * sizes.key_heads + key_head) * shape.vectors) as u32;
    sync_cube();

    let mut weights = Shared::<[f32]>::new_slice(comptime!(shape.queries * SPLIT));
    let queries = (sequence * (sizes.query_heads + 2 * sizes.key_heads) + first_query) * shape.vectors;
    score(qkv, queries, stored, &places, keys, &mut weights, shape);
    sync_cube();

    let first_row = (sequence * sizes.query_heads + first_query) * sizes.splits + split;
    for query in 0..shape.queries {
        let mut own = LOWEST.runtime();
        if unit < keys {
            own = weights[query * SPLIT + unit] * sizes.scale;
        }
        let largest = cube_max(own);
        let weight = select(unit < keys, (own - largest).exp(), 0.0f32);
        weights[query * SPLIT + unit] = weight;
        let sum = cube_sum(weight);
        if unit == 0 {
            let row = first_row + query * sizes.splits;
            statistics[2 * row] = largest;
            statistics[2 * row + 1] = sum;
        }
    }
    gather(stored, &places, keys, &weights, weighted, first_row, sizes, shape);
}

/// Writes each query's dot product with each key to `scores`, `[queries, SPLIT]`.
#[cube]
fn score<E: Float, N: Size>(
    qkv: &[Vector<E, N>],
    first_query: usize,
    stored: &[Vector<E, N>],
    places: &[u32],
    keys: usize,
    scores: &mut [f32],
    #[comptime] shape: Shape,
) {
    let teams = comptime!(shape.for_keys);
    let (team, lane) = (UNIT_POS as usize / teams.lanes, UNIT_POS as usize % teams.lanes);
    let mut queries = Array::<Vector<f32, N>>::new(comptime!(shape.queries * teams.share));
    #[unroll]
    for query in 0..shape.queries {
        #[unroll]
        for turn in 0..teams.share {
            let column = turn * teams.lanes + lane;
            let vector = widen(qkv[first_query + query * shape.vectors + min(column, shape.vectors - 1)]);
            queries[query * teams.share + turn] =
                vector * Vector::new(f32::cast_from(column < shape.vectors));
        }
    }

    for round in range_stepped(0usize, keys, comptime!(teams.count * teams.keys_at_once)) {
        let mut loaded = Array::<Vector<E, N>>::new(comptime!(teams.keys_at_once * teams.share));
        #[unroll]
        for key in 0..teams.keys_at_once {
            let place = places[round + key * teams.count + team] as usize;
            #[unroll]
            for turn in 0..teams.share {
                loaded[key * teams.share + turn] =
                    stored[place + min(turn * teams.lanes + lane, shape.vectors - 1)];
            }
        }
        #[unroll]
        for key in 0..teams.keys_at_once {
            #[unroll]
            for query in 0..shape.queries {
                let mut products = Vector::<f32, N>::new(0.0f32);
                #[unroll]
                for turn in 0..teams.share {
                    products += queries[query * teams.share + turn] * widen(loaded[key * teams.share + turn]);
                }
                let mut sum = products.vector_sum();
                // CubeCL's shuffles take in only the units that arrive together.
                sync_plane();
                #[unroll]
                for level in 0..comptime!(teams.lanes.ilog2()) {
                    sum += plane_shuffle_xor(sum, 1u32 << level);
                }
                if lane == 0 {
                    scores[query * SPLIT + round + key * teams.count + team] = sum;
                }
            }
        }
    }
}

/// Writes each query's weighted sum of the values to its row of `weighted`.
#[cube]
fn gather<E: Float, N: Size>(
    stored: &[Vector<E, N>],
    places: &[u32],
    keys: usize,
    weights: &[f32],
    weighted: &mut [Vector<f32, N>],
    first_row: usize,
    sizes: &Sizes,
    #[comptime] shape: Shape,
) {
    let (teams, unit) = (comptime!(shape.for_values), UNIT_POS as usize);
    let team = unit / teams.lanes;
    let mut of_teams = Shared::<[Vector<f32, N>]>::new_slice(SPLIT);
    for turn in 0..teams.share {
        let column = turn * teams.lanes + unit % teams.lanes;
        let offset = sizes.key_heads * shape.vectors + min(column, shape.vectors - 1);
        let mut sums = Array::<Vector<f32, N>>::new(shape.queries);
        #[unroll]
        for query in 0..shape.queries {
            sums[query] = Vector::new(0.0f32);
        }
        for round in range_stepped(0usize, keys, comptime!(teams.count * teams.keys_at_once)) {
            #[unroll]
            for index in 0..teams.keys_at_once {
                let key = round + index * teams.count + team;
                let value = widen(stored[places[key] as usize + offset]);
                #[unroll]
                for query in 0..shape.queries {
                    sums[query] += value * Vector::new(weights[query * SPLIT + key]);
                }
            }
        }
        #[unroll]
        for query in 0..shape.queries {
            of_teams[unit] = sums[query];
            sync_cube();
            if team == 0 && column < shape.vectors {
                let mut sum = Vector::<f32, N>::new(0.0f32);
                for other in 0..teams.count {
                    sum += of_teams[other * teams.lanes + unit];
                }
                weighted[(first_row + query * sizes.splits) * shape.vectors + column] = sum;
            }
            sync_cube();
        }
    }
}

/// A unit writes one vector of the output. A head has `vectors`.
#[cube(launch)]
fn combine_splits<E: Float, N: Size>(
    weighted: &[Vector<f32, N>],
    statistics: &[f32],
    table: &[u32],
    output: &mut [Vector<E, N>],
    sizes: &Sizes,
    vectors: usize,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let (head, column) = (ABSOLUTE_POS / vectors, ABSOLUTE_POS % vectors);
        let (start, end) = seen_slots(table, sizes.sequences, head / sizes.query_heads);
        let first_row = head * sizes.splits;
        let end_row = first_row + (end - start).div_ceil(SPLIT);
        let mut largest = LOWEST.runtime();
        for row in first_row..end_row {
            largest = max(largest, statistics[2 * row]);
        }
        let mut sum = 0.0f32;
        let mut values = Vector::<f32, N>::new(0.0f32);
        for row in first_row..end_row {
            let factor = (statistics[2 * row] - largest).exp();
            sum += statistics[2 * row + 1] * factor;
            values += weighted[row * vectors + column] * Vector::new(factor);
        }
        output[ABSOLUTE_POS] = narrow(values / Vector::new(sum));
    }
}
