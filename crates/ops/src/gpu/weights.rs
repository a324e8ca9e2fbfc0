//! Frozen matrices in the activation type: where they lie, or expanded into scratch.

use std::ops::Range;

use burn::tensor::DType;
use cubecl::prelude::*;

use super::{
    Gpu,
    product::{ALIGNMENT, View},
    tensor::Matrix,
};
use crate::frozen::{BLOCK, Frozen, GROUP, Storage, stacked};

/// Vectors that one unit expands, so that several of its loads are under way at once.
const VECTORS: usize = 4;
/// The bf16 elements in 16 bytes. On CUDA, a product's view may start at any multiple of it.
const BF16_ALIGNMENT: usize = 8;

/// Which rows of a matrix to expand.
pub(super) enum Rows<'a> {
    Range(Range<usize>),
    Listed(&'a [u32]),
}

/// `0..len` in as few runs of at most `limit` as will do, about equal, which all start aligned.
pub(super) fn split(len: usize, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let runs = len.div_ceil((limit / ALIGNMENT).max(1) * ALIGNMENT).max(1);
    let step = len.div_ceil(runs).max(1).next_multiple_of(ALIGNMENT);
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

impl Gpu {
    /// Visits `matrices`, one below the other, in panels of at most `limit` rows, each with its place.
    pub(super) fn for_each_panel(
        &self,
        matrices: &[Frozen],
        limit: usize,
        mut visit: impl FnMut(Range<usize>, View),
    ) {
        let in_place = |(place, matrix): (Range<usize>, &Frozen)| match &matrix.storage {
            Storage::Bf16(values) if self.dtype == DType::BF16 && place.start % BF16_ALIGNMENT == 0 => {
                Some((place, View::shaped(&Matrix::of(values), [matrix.rows, matrix.cols])))
            }
            _ => None,
        };
        if let Some(views) = stacked(matrices).map(in_place).collect::<Option<Vec<_>>>() {
            for (place, view) in views {
                for rows in split(place.len(), limit) {
                    visit(place.start + rows.start..place.start + rows.end, view.clone().rows(rows));
                }
            }
            return;
        }

        let (rows, cols) = (matrices.iter().map(|matrix| matrix.rows).sum(), matrices[0].cols);
        let mut scratch = None;
        for panel in split(rows, limit.min(self.scratch_bytes() / (cols * self.dtype.size()))) {
            // The first panel is the largest.
            let scratch = scratch.get_or_insert_with(|| self.activation([panel.len(), cols]));
            for (place, matrix) in stacked(matrices) {
                let shared = place.start.max(panel.start)..place.end.min(panel.end);
                if !shared.is_empty() {
                    let rows = Rows::Range(shared.start - place.start..shared.end - place.start);
                    self.expand(matrix, rows, 1.0, scratch, shared.start - panel.start);
                }
            }
            visit(panel.clone(), View::of(scratch).rows(0..panel.len()));
        }
    }

    /// Writes `rows` of `matrix`, times `scale`, to `out` from its row `first` on.
    pub(super) fn expand(&self, matrix: &Frozen, rows: Rows, scale: f32, out: &Matrix, first: usize) {
        let (start, count, ids) = match rows {
            Rows::Range(rows) => {
                assert!(rows.end <= matrix.rows, "rows {rows:?} of a matrix with {}", matrix.rows);
                (rows.start, rows.len(), None)
            }
            Rows::Listed(ids) => {
                let beyond = ids.iter().find(|&&id| id as usize >= matrix.rows);
                assert!(beyond.is_none(), "row {beyond:?} of a matrix with {}", matrix.rows);
                (0, ids.len(), Some(self.upload(ids).arg()))
            }
        };
        assert!(out.cols == matrix.cols && first + count <= out.rows, "the room for expanded weights");
        assert!(u32::try_from(matrix.rows * matrix.cols).is_ok(), "a matrix has fewer than 2^32 weights");

        // A vector's codes are all in one word, and so in one block.
        let size = self.vector_size(out.dtype(), &[matrix.cols, 8]);
        let width = matrix.cols / size;
        let (cubes, dim) = self.spread((count * width).div_ceil(VECTORS));
        let run = RunLaunch::new(start * width, first * width, count * width, width, scale);
        let (client, ids, elem, out) = (&self.client, ids.into(), out.elem(), out.arg());
        // SAFETY: the rows to read and to write were checked above.
        unsafe {
            match &matrix.storage {
                Storage::Bf16(values) => {
                    let values = Matrix::of(values).words();
                    widen_bf16::launch_unchecked(client, cubes, dim, size, values, ids, out, run, elem)
                }
                Storage::Nf4(nf4) => expand_nf4::launch_unchecked(
                    client,
                    cubes,
                    dim,
                    size,
                    Matrix::of_ints(&nf4.codes).words(),
                    Matrix::of(&nf4.levels).arg(),
                    Matrix::of_ints(&nf4.scale_codes).words(),
                    Matrix::of(&nf4.scale_levels).arg(),
                    Matrix::of(&nf4.group_scales).arg(),
                    nf4.scale_offset,
                    ids,
                    out,
                    run,
                    elem,
                ),
            }
        }
    }
}

/// What to expand, counted in vectors.
#[derive(CubeLaunch, CubeType)]
struct Run {
    /// Where to read, unless the rows are listed.
    from: usize,
    to: usize,
    len: usize,
    width: usize,
    scale: f32,
}

/// This unit's `turn`th vector of a run. It may be beyond the end.
#[cube]
fn position(#[comptime] turn: usize) -> usize {
    (CUBE_POS * VECTORS + turn) * CUBE_DIM as usize + UNIT_POS as usize
}

/// The vector of the matrix that goes to `position`, or to the run's last if that is beyond it.
#[cube]
fn source(run: &Run, ids: &ComptimeOption<&[u32]>, position: usize) -> usize {
    let position = min(position, run.len - 1);
    #[comptime]
    match ids {
        ComptimeOption::Some(ids) => ids[position / run.width] as usize * run.width + position % run.width,
        ComptimeOption::None => run.from + position,
    }
}

#[cube]
fn store<E: Float, N: Size>(run: &Run, values: &Array<Vector<f32, N>>, out: &mut [Vector<E, N>]) {
    #[unroll]
    for turn in 0..VECTORS {
        if position(turn) < run.len {
            out[run.to + position(turn)] = Vector::cast_from(values[turn] * Vector::new(run.scale));
        }
    }
}

#[cube(launch_unchecked)]
fn widen_bf16<E: Float, N: Size>(
    pairs: &[u32],
    ids: ComptimeOption<&[u32]>,
    out: &mut [Vector<E, N>],
    run: Run,
    #[define(E)] _elem: ElemType,
) {
    let mut values = Array::<Vector<f32, N>>::new(VECTORS);
    #[unroll]
    for turn in 0..VECTORS {
        let first = source(&run, &ids, position(turn)) * N::value();
        let mut vector = Vector::<f32, N>::empty();
        #[unroll]
        for index in 0..N::value() {
            let at = first + index;
            vector.insert(index, f32::reinterpret((pairs[at / 2] >> ((at % 2 * 16) as u32)) << 16));
        }
        values[turn] = vector;
    }
    store(&run, &values, out);
}

#[cube(launch_unchecked)]
fn expand_nf4<E: Float, N: Size>(
    codes: &[u32],
    levels: &[f32],
    scale_codes: &[u32],
    scale_levels: &[f32],
    group_scales: &[f32],
    scale_offset: f32,
    ids: ComptimeOption<&[u32]>,
    out: &mut [Vector<E, N>],
    run: Run,
    #[define(E)] _elem: ElemType,
) {
    let mut values = Array::<Vector<f32, N>>::new(VECTORS);
    #[unroll]
    for turn in 0..VECTORS {
        let first = source(&run, &ids, position(turn)) * N::value();
        let (word, block) = (codes[first / 8], first / BLOCK);
        let scale_code = (scale_codes[block / 4] >> (block % 4 * 8) as u32) & 255;
        let scale = scale_levels[scale_code as usize] * group_scales[block / GROUP] + scale_offset;
        let mut vector = Vector::<f32, N>::empty();
        #[unroll]
        for index in 0..N::value() {
            // The high half of each byte comes first.
            let nibble = (first % 8 + index) as u32 ^ 1;
            vector.insert(index, levels[((word >> (nibble * 4)) & 15) as usize] * scale);
        }
        values[turn] = vector;
    }
    store(&run, &values, out);
}
