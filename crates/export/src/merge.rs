//! The values of each tensor, a block of rows at a time, with the adapter merged in.

use std::ops::Range;

use half::bf16;
use rayon::prelude::*;
use tooltune_weights::{Adapter, Architecture, Base, Checkpoint, LoraPair, Nf4Matrix, Weight};

use crate::{Options, Result, Tuning};

/// About this many values make a block, which then stays in a core's cache from reading to encoding.
const BLOCK_VALUES: usize = 1 << 17;

pub(crate) struct Merge {
    pub checkpoint: Checkpoint,
    tuning: Option<(Adapter, Base)>,
}

impl Merge {
    pub fn open(options: &Options) -> Result<Self> {
        let checkpoint = Checkpoint::open(options.model_dir)?;
        let load = |Tuning { adapter_dir, base, .. }| {
            Adapter::load(adapter_dir, checkpoint.architecture()).map(|found| (found, base))
        };
        Ok(Self { tuning: options.tuning.map(load).transpose()?, checkpoint })
    }

    pub fn architecture(&self) -> &Architecture {
        self.checkpoint.architecture()
    }

    /// Threads `encode` a few blocks each, of whole groups of rows, which go to `write` in order before the next few.
    pub fn stream<T: Send>(
        &self,
        weight: Weight,
        group: usize,
        encode: impl Fn(Vec<f32>) -> Result<T> + Sync,
        mut write: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        // The scales' offset is a mean over the whole matrix, so NF4 cannot be made by the block.
        let nf4 = match (weight, &self.tuning) {
            (Weight::Projection(layer, projection), &Some((_, base)))
                if self.architecture().base_of(layer, projection, base) == Base::Nf4 =>
            {
                Some(self.checkpoint.nf4_matrix(weight)?)
            }
            _ => None,
        };
        let (rows, cols) = weight.shape(self.architecture());
        let step = BLOCK_VALUES.div_ceil(cols).next_multiple_of(group);
        let blocks = Vec::from_iter((0..rows).step_by(step).map(|first| first..rows.min(first + step)));
        for batch in blocks.chunks(4 * rayon::current_num_threads()) {
            let encoded = batch.par_iter().map(|rows| encode(self.read(weight, nf4.as_ref(), rows)?));
            encoded.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(&mut write)?;
        }
        Ok(())
    }

    fn read(&self, weight: Weight, nf4: Option<&Nf4Matrix>, rows: &Range<usize>) -> Result<Vec<f32>> {
        let mut values = vec![0.0; rows.len() * weight.shape(self.architecture()).1];
        match nf4 {
            Some(nf4) => nf4.expand_rows(rows.start, &mut values),
            None => self.checkpoint.read_rows(weight, rows.start, &mut values)?,
        }
        let Some((adapter, _)) = &self.tuning else { return Ok(values) };
        // Round the matrices to bf16, as training held them.
        if nf4.is_none() && !weight.is_vector() {
            values.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32());
        }
        if let Weight::Projection(layer, projection) = weight {
            add_lora(adapter, &adapter.layers[layer][projection as usize], rows.start, &mut values);
        }
        Ok(values)
    }
}

/// Adds `scale * B A` to the rows from `first_row` on.
fn add_lora(adapter: &Adapter, pair: &LoraPair, first_row: usize, values: &mut [f32]) {
    let cols = pair.a.len() / adapter.r;
    for (row, b) in values.chunks_exact_mut(cols).zip(pair.b.chunks_exact(adapter.r).skip(first_row)) {
        for (b, a) in b.iter().zip(pair.a.chunks_exact(cols)) {
            let factor = adapter.scale() * b;
            row.iter_mut().zip(a).for_each(|(value, a)| *value += factor * a);
        }
    }
}
