//! Products of few tokens with frozen matrices as they are stored, so that each weight is read once.
//!
//! The weights are the left factor of `mma`, and eight tokens the right. A cube takes [`ROWS`] rows of one
//! projection, and its warps take turns along them. Any order of the summed axis will do if both factors
//! follow it, so a lane fills its fragments from neighbouring weights, which it loads 16 bytes at a time.

use burn::tensor::DType;
use cubecl::prelude::*;

use crate::{
    Frozen, Lora,
    frozen::{BLOCK, GROUP, Storage},
    gpu::{
        Gpu,
        mma::{Accumulator, TileRow, WARP, fragment_a, fragment_b, lane, mma, pack, zeros},
        tensor::Matrix,
    },
};

/// With more tokens, expanding the weights for a large product costs less than it saves.
const MOST_TOKENS: usize = 128;
/// The side of a tile. A [`TileRow`] holds this many values, and so does a word of NF4 codes.
const TILE: usize = 8;
/// The most tiles of tokens whose sums a warp holds.
const MOST_TOKEN_TILES: usize = 8;
/// A lane holds a row of each of this many tiles of weights. Two make a left factor.
const ROW_TILES: usize = 4;
const FACTORS: usize = ROW_TILES / 2;
const ROWS: usize = ROW_TILES * TILE;
/// The lanes that share a row.
const QUAD: usize = 4;
/// The runs of [`TILE`] weights that a lane takes of a row in one turn: in NF4, one load.
const RUNS: usize = 4;
const CHUNK: usize = RUNS * TILE;
/// One unit for each result of a tile of tokens, and for each of NF4's scale levels.
const UNITS: usize = ROWS * TILE;
const WARPS: usize = UNITS / WARP;
const LEVELS: usize = 16;

/// Whether [`Gpu::product_of_few`] takes these factors.
pub(super) fn suits([tokens, inputs]: [usize; 2], projections: &[Frozen]) -> bool {
    let is_nf4 = |projection: &Frozen| matches!(projection.storage, Storage::Nf4(_));
    (1..=MOST_TOKENS).contains(&tokens)
        && inputs.is_multiple_of(CHUNK)
        && projections.iter().all(|projection| is_nf4(projection) == is_nf4(&projections[0]))
}

impl Gpu {
    /// `x Wᵀ + scale (x Aᵀ) Bᵀ` for each of `projections`, side by side, as `dtype`.
    pub(super) fn product_of_few(
        &self,
        x: &Matrix,
        projections: &[Frozen],
        lora: Option<&Lora>,
        dtype: DType,
    ) -> Matrix {
        let y = self.empty([x.rows, projections.iter().map(|projection| projection.rows).sum()], dtype);
        let adapters = lora.map(|lora| {
            let (h, b) = (self.low_rank_of_few(x, lora), Matrix::of(&lora.b));
            assert_eq!([h.rows, b.rows], [projections.len() * b.cols, y.cols], "the adapters' shapes");
            AdaptersLaunch::new(h.arg(), b.arg(), b.cols)
        });
        let (mut heights, mut nf4s, mut bf16s) = (SequenceArg::new(), SequenceArg::new(), SequenceArg::new());
        for Frozen { rows, cols, storage } in projections {
            assert!(*cols == x.cols && u32::try_from(rows * cols).is_ok(), "a {rows} x {cols} projection");
            heights.push(*rows);
            match storage {
                Storage::Bf16(values) => bf16s.push(Bf16Launch::new(Matrix::of(values).words())),
                Storage::Nf4(nf4) => nf4s.push(Nf4Launch::new(
                    Matrix::of_ints(&nf4.codes).words(),
                    Matrix::of(&nf4.levels).arg(),
                    Matrix::of_ints(&nf4.scale_codes).words(),
                    Matrix::of(&nf4.scale_levels).arg(),
                    Matrix::of(&nf4.group_scales).arg(),
                    nf4.scale_offset,
                )),
            }
        }
        let tiles = x.rows.div_ceil(TILE).next_power_of_two().min(MOST_TOKEN_TILES);
        let cubes: usize = projections.iter().map(|projection| projection.rows.div_ceil(ROWS)).sum();
        // Cubes that read the same weights are neighbours, so that the second finds them in the cache.
        let grid = CubeCount::Static(x.rows.div_ceil(tiles * TILE) as u32, cubes as u32, 1);
        let (client, cube) = (&self.client, CubeDim::new_1d(UNITS as u32));
        let (sizes, adapters) = (SizesLaunch::new(x.rows, x.cols / TILE, y.cols), adapters.into());
        let (x, out, elem) = (x.words(), y.arg(), y.elem());
        // SAFETY: the shapes were checked above, and the kernels keep each index within them.
        unsafe {
            match projections[0].storage {
                Storage::Nf4(_) => decode_nf4::launch_unchecked(
                    client, grid, cube, x, nf4s, heights, adapters, out, sizes, tiles, elem,
                ),
                Storage::Bf16(_) => decode_bf16::launch_unchecked(
                    client, grid, cube, x, bf16s, heights, adapters, out, sizes, tiles, elem,
                ),
            }
        }
        y
    }
}

#[derive(CubeLaunch, CubeType)]
struct Sizes {
    tokens: usize,
    /// The runs of [`TILE`] values in a row of `x` or of a matrix.
    runs: usize,
    outputs: usize,
}

/// As [`crate::Nf4`].
#[derive(CubeLaunch, CubeType)]
struct Nf4 {
    codes: Box<[TileRow]>,
    levels: Box<[f32]>,
    scale_codes: Box<[u32]>,
    scale_levels: Box<[f32]>,
    group_scales: Box<[f32]>,
    scale_offset: f32,
}

#[derive(CubeLaunch, CubeType)]
struct Bf16 {
    values: Box<[TileRow]>,
}

#[derive(CubeLaunch, CubeType)]
struct Adapters {
    /// `[projections * rank, tokens]`
    h: Box<[f32]>,
    b: Box<[f32]>,
    rank: usize,
}

/// The rows that a cube takes.
#[derive(CubeType)]
struct Place {
    projection: usize,
    /// The projection's rows, and the cube's first among them.
    height: usize,
    first_row: usize,
    /// The projection's first column of the result.
    first_output: usize,
}

#[cube]
impl Place {
    fn of_cube(heights: &Sequence<usize>) -> Place {
        let mut projection = 0usize;
        let mut height = *heights.index(0usize);
        let mut first_row = CUBE_POS_Y as usize * ROWS;
        let mut first_output = 0usize;
        #[unroll]
        for next in 1..heights.len() {
            if first_row >= height {
                projection += 1;
                first_row -= height.div_ceil(ROWS) * ROWS;
                first_output += height;
                height = *heights.index(next);
            }
        }
        Place { projection, height, first_row, first_output }
    }

    /// The lane's row in one of the tiles of weights. Beyond the projection, its last row.
    fn row(&self, #[comptime] tile: usize) -> usize {
        min(self.first_row + tile * TILE + lane() / QUAD, self.height - 1)
    }
}

/// A lane's chunk of each of its rows, as loaded.
#[derive(CubeType)]
struct Chunks {
    codes: Array<TileRow>,
    scale_words: Array<u32>,
    group_scales: Array<f32>,
}

#[cube]
impl Chunks {
    /// Starts to load chunk number `chunk` of the rows, or their last if it is beyond them.
    fn load(&mut self, matrices: &Sequence<Nf4>, place: &Place, chunk: usize, chunks: usize) {
        #[unroll]
        for projection in 0..matrices.len() {
            if projection == place.projection {
                let matrix = matrices.index(projection);
                #[unroll]
                for tile in 0..ROW_TILES {
                    let at = place.row(tile) * chunks + min(chunk, chunks - 1);
                    let block = at / (BLOCK / CHUNK);
                    self.codes[tile] = matrix.codes[at];
                    self.scale_words[tile] = matrix.scale_codes[block / 4];
                    self.group_scales[tile] = matrix.group_scales[block / GROUP];
                }
            }
        }
    }
}

#[cube(launch_unchecked)]
fn decode_nf4<E: Float>(
    x: &[TileRow],
    matrices: Sequence<Nf4>,
    heights: Sequence<usize>,
    adapters: ComptimeOption<Adapters>,
    y: &mut [E],
    sizes: &Sizes,
    #[comptime] token_tiles: usize,
    #[define(E)] _elem: ElemType,
) {
    let (place, unit, chunks) = (Place::of_cube(&heights), UNIT_POS as usize, sizes.runs / RUNS);
    let mut loaded = Chunks {
        codes: Array::new(ROW_TILES),
        scale_words: Array::new(ROW_TILES),
        group_scales: Array::new(ROW_TILES),
    };
    loaded.load(&matrices, &place, unit / WARP * QUAD + unit % QUAD, chunks);

    let mut levels = Shared::<[f32]>::new_slice(LEVELS);
    let mut scale_levels = Shared::<[f32]>::new_slice(UNITS);
    let mut scale_offset = 0.0f32;
    #[unroll]
    for projection in 0..matrices.len() {
        if projection == place.projection {
            let matrix = matrices.index(projection);
            if unit < LEVELS {
                levels[unit] = matrix.levels[unit];
            }
            scale_levels[unit] = matrix.scale_levels[unit];
            scale_offset = matrix.scale_offset;
        }
    }
    sync_cube();

    let mut sums = zeros(comptime!(token_tiles * FACTORS));
    for turn in range_stepped(unit / WARP * QUAD, chunks, WARPS * QUAD) {
        let chunk = turn + unit % QUAD;
        let mut codes = Array::<TileRow>::new(ROW_TILES);
        let mut scales = Array::<f32>::new(ROW_TILES);
        #[unroll]
        for tile in 0..ROW_TILES {
            let block = (place.row(tile) * chunks + chunk) / (BLOCK / CHUNK);
            let code = (loaded.scale_words[tile] >> (block % 4 * 8) as u32) & 255;
            let scale = scale_levels[code as usize] * loaded.group_scales[tile] + scale_offset;
            scales[tile] = select(chunk < chunks, scale, 0.0f32);
            codes[tile] = loaded.codes[tile];
        }
        // The next turn's weights travel while these are decoded.
        if turn + WARPS * QUAD < chunks {
            loaded.load(&matrices, &place, chunk + WARPS * QUAD, chunks);
        }
        #[unroll]
        for run in 0..RUNS {
            let mut weights = Array::<TileRow>::new(ROW_TILES);
            #[unroll]
            for tile in 0..ROW_TILES {
                weights[tile] = dequantize(codes[tile].extract(run), &levels, scales[tile]);
            }
            multiply(&weights, x, min(chunk, chunks - 1) * RUNS + run, &mut sums, sizes, token_tiles);
        }
    }
    write(&sums, &adapters, y, &place, sizes, token_tiles);
}

#[cube(launch_unchecked)]
fn decode_bf16<E: Float>(
    x: &[TileRow],
    matrices: Sequence<Bf16>,
    heights: Sequence<usize>,
    adapters: ComptimeOption<Adapters>,
    y: &mut [E],
    sizes: &Sizes,
    #[comptime] token_tiles: usize,
    #[define(E)] _elem: ElemType,
) {
    let (place, unit) = (Place::of_cube(&heights), UNIT_POS as usize);
    let mut sums = zeros(comptime!(token_tiles * FACTORS));
    for turn in range_stepped(unit / WARP * QUAD, sizes.runs, WARPS * QUAD) {
        let run = turn + unit % QUAD;
        let mut weights = Array::<TileRow>::new(ROW_TILES);
        #[unroll]
        for projection in 0..matrices.len() {
            if projection == place.projection {
                #[unroll]
                for tile in 0..ROW_TILES {
                    weights[tile] = matrices.index(projection).values[place.row(tile) * sizes.runs + run];
                }
            }
        }
        multiply(&weights, x, run, &mut sums, sizes, token_tiles);
    }
    write(&sums, &adapters, y, &place, sizes, token_tiles);
}

/// The weights of a word of codes, rounded as their expansion rounds them.
#[cube]
fn dequantize(word: u32, levels: &[f32], scale: f32) -> TileRow {
    let mut weights = TileRow::empty();
    #[unroll]
    for byte in 0..4usize {
        // The high half of each byte comes first.
        let first = levels[((word >> comptime!(8 * byte as u32 + 4)) & 15) as usize];
        let second = levels[((word >> comptime!(8 * byte as u32)) & 15) as usize];
        weights.insert(byte, pack(first * scale, second * scale));
    }
    weights
}

/// The cube's first token.
#[cube]
fn first_token(#[comptime] token_tiles: usize) -> usize {
    CUBE_POS_X as usize * token_tiles * TILE
}

/// Adds the products of run number `run` of the lane's rows, `weights`, with the same run of each token.
#[cube]
fn multiply(
    weights: &Array<TileRow>,
    x: &[TileRow],
    run: usize,
    sums: &mut Array<Accumulator>,
    sizes: &Sizes,
    #[comptime] token_tiles: usize,
) {
    #[unroll]
    for tile in 0..token_tiles {
        let token = first_token(token_tiles) + tile * TILE + lane() / QUAD;
        let inputs = x[min(token, sizes.tokens - 1) * sizes.runs + run];
        #[unroll]
        for half in 0..2usize {
            let (near, far) = (comptime!(2 * half), comptime!(2 * half + 1));
            let right = fragment_b(inputs.extract(near), inputs.extract(far));
            #[unroll]
            for factor in 0..FACTORS {
                let (upper, lower) = (weights[2 * factor], weights[2 * factor + 1]);
                let left = fragment_a(
                    upper.extract(near),
                    lower.extract(near),
                    upper.extract(far),
                    lower.extract(far),
                );
                sums[tile * FACTORS + factor] = mma(left, right, sums[tile * FACTORS + factor]);
            }
        }
    }
}

/// Adds up the warps' sums in order, and then the adapters' share. A unit writes one result of each tile of tokens.
#[cube]
fn write<E: Float>(
    sums: &Array<Accumulator>,
    adapters: &ComptimeOption<Adapters>,
    y: &mut [E],
    place: &Place,
    sizes: &Sizes,
    #[comptime] token_tiles: usize,
) {
    let unit = UNIT_POS as usize;
    // `[warps, rows, tokens of a tile]`
    let mut of_warps = Shared::<[f32]>::new_slice(WARPS * UNITS);
    #[unroll]
    for tile in 0..token_tiles {
        #[unroll]
        for row_tile in 0..ROW_TILES {
            let at = unit / WARP * UNITS + row_tile * TILE * TILE + unit % WARP * 2;
            let held = sums[tile * FACTORS + row_tile / 2];
            of_warps[at] = held.extract(comptime!(row_tile % 2 * 2));
            of_warps[at + 1] = held.extract(comptime!(row_tile % 2 * 2 + 1));
        }
        sync_cube();
        let (row, token) =
            (place.first_row + unit / TILE, first_token(token_tiles) + tile * TILE + unit % TILE);
        if row < place.height && token < sizes.tokens {
            let output = place.first_output + row;
            let mut sum = 0.0f32;
            for warp in 0..WARPS {
                sum += of_warps[warp * UNITS + unit];
            }
            #[comptime]
            if let ComptimeOption::Some(adapters) = adapters {
                for index in 0..adapters.rank {
                    let h = adapters.h[(place.projection * adapters.rank + index) * sizes.tokens + token];
                    sum += adapters.b[output * adapters.rank + index] * h;
                }
            }
            y[token * sizes.outputs + output] = E::cast_from(sum);
        }
        sync_cube();
    }
}
