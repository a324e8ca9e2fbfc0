//! What operations keep for the backward pass.
//!
//! A projection needs its input there. That is the result of a norm, of attention or of the gated activation,
//! and is cheap to compute again from what those keep anyway. So they return a [`Recomputation`] with their
//! result, and the projection keeps that in place of a copy.

use std::sync::Arc;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    Cpu, Isa,
    buffer::Buffer,
    host::{Host, TASK_LEN},
    math,
};
use crate::{Operation, Precision, Recomputable};

/// An activation in the engine's precision. Clones share their memory.
#[derive(Clone)]
pub(super) struct Saved {
    values: Values,
    isa: Isa,
    pub cols: usize,
}

#[derive(Clone)]
enum Values {
    F32(Host),
    Bf16(Arc<Buffer>),
}

impl Saved {
    /// Fills `out` from `row`, starting at `column`.
    pub(super) fn read(&self, row: usize, column: usize, out: &mut [f32]) {
        let start = row * self.cols + column;
        match &self.values {
            Values::F32(values) => out.copy_from_slice(&values[start..][..out.len()]),
            Values::Bf16(halves) => {
                math::widen(self.isa, &bytemuck::cast_slice(halves)[start..][..out.len()], out)
            }
        }
    }
}

type RowFunction = dyn Fn(&[f32], &mut [f32]) + Send + Sync;

/// How to compute an activation's rows from those of a saved one.
#[derive(Clone)]
pub(crate) struct Recomputation {
    from: Saved,
    /// `None` if the rows are those of `from`.
    make_row: Option<Arc<RowFunction>>,
    cols: usize,
}

impl Recomputation {
    /// Each row, `cols` wide, is what `make_row` makes of the same row of `from`.
    pub(super) fn by_row(
        from: Saved,
        cols: usize,
        make_row: impl Fn(&[f32], &mut [f32]) + Send + Sync + 'static,
    ) -> Self {
        Self { from, make_row: Some(Arc::new(make_row)), cols }
    }

    /// The activation is `from` itself.
    pub(super) fn copy(from: Saved) -> Self {
        Self { cols: from.cols, from, make_row: None }
    }

    /// Fills `out` with whole rows, from `first` on.
    pub(super) fn read(&self, first: usize, out: &mut [f32]) {
        let Some(make_row) = &self.make_row else { return self.from.read(first, 0, out) };
        let mut input = vec![0.0; self.from.cols];
        for (row, out) in (first..).zip(out.chunks_mut(self.cols)) {
            self.from.read(row, 0, &mut input);
            make_row(&input, out);
        }
    }
}

impl Host {
    /// As [`Host::record`], for an operation whose `save` also says how to compute this result again.
    pub(super) fn record_recomputable<F>(
        self,
        operation: Operation,
        input: Tensor<2>,
        save: impl FnOnce(&Host) -> (Recomputation, F),
    ) -> Recomputable
    where
        F: FnOnce(Host) -> Host + Send + 'static,
    {
        let mut recomputation = None;
        let tensor = self.clone().record(operation, [input], || {
            let (again, backward) = save(&self);
            recomputation = Some(again);
            |dy| [Some(backward(dy))]
        });
        Recomputable { tensor, recomputation }
    }
}

impl Cpu {
    /// Returns what `make_row` makes of each row of `input`, `cols` wide. If `input` is tracked, each row is saved
    /// while it is in the cache.
    pub(super) fn map_and_save(
        self,
        input: &Tensor<2>,
        cols: usize,
        make_row: impl Fn(&[f32], &mut [f32]) + Sync,
    ) -> (Host, Option<Saved>) {
        let x = Host::of(input);
        if !input.is_tracked() || self.precision == Precision::F32 {
            let y = Host::from_rows([x.rows, cols], 0, |_, row, y| make_row(x.row(row), y));
            return (y, input.is_tracked().then(|| self.save(&x)));
        }
        let (mut y, mut halves) = (Buffer::dirty(x.rows * cols), Buffer::dirty(x.len().div_ceil(2)));
        let rows = bytemuck::cast_slice_mut(&mut halves).par_chunks_mut(x.cols).zip(y.par_chunks_mut(cols));
        rows.zip(x.par_chunks(x.cols)).with_min_len(TASK_LEN.div_ceil(cols)).for_each(|((halves, y), x)| {
            make_row(x, y);
            math::narrow(self.isa, x, halves);
        });
        let saved = Saved { values: Values::Bf16(Arc::new(halves)), isa: self.isa, cols: x.cols };
        (Host::new(y, [x.rows, cols]), Some(saved))
    }

    pub(super) fn save(self, x: &Host) -> Saved {
        let values = match self.precision {
            Precision::F32 => Values::F32(x.clone()),
            Precision::Bf16 => {
                let mut halves = Buffer::dirty(x.len().div_ceil(2));
                let tasks = bytemuck::cast_slice_mut(&mut halves)
                    .par_chunks_mut(TASK_LEN)
                    .zip(x.par_chunks(TASK_LEN));
                tasks.for_each(|(to, from)| math::narrow(self.isa, from, to));
                Values::Bf16(Arc::new(halves))
            }
        };
        Saved { values, isa: self.isa, cols: x.cols }
    }
}
