//! A matrix that bitsandbytes has saved in NF4: its codes under its own name, and the rest beside it.

use std::ops::Range;

use safetensors::Dtype;
use serde::Deserialize;

use crate::nf4::NF4_NESTED_BLOCK;
use crate::shards::Shards;
use crate::{NF4_BLOCK, NF4_LEVELS, Nf4Matrix, Result, WeightsError, nested_levels};

pub(crate) const STATE: &str = ".quant_state.bitsandbytes__nf4";
/// The number of weights under one second-level scale.
const GROUP: usize = NF4_BLOCK * NF4_NESTED_BLOCK;
const MAX_STATE_BYTES: usize = 1 << 12;

#[derive(Deserialize)]
struct State {
    shape: [usize; 2],
    blocksize: usize,
    nested_blocksize: Option<usize>,
    #[serde(default)]
    nested_offset: f32,
}

pub(crate) struct Packed {
    name: String,
    shape: (usize, usize),
    offset: f32,
}

impl Packed {
    /// Checks that every part is there, and means what it does in [`Nf4Matrix`].
    pub fn open(shards: &Shards, name: String, (rows, cols): (usize, usize)) -> Result<Self> {
        let part = |suffix: &str| shards.find(format!("{name}{suffix}"));
        let (file, state) = part(STATE)?;
        let invalid = |problem: String| WeightsError::invalid(file.path(), format!("{name} {problem}"));
        let text = file.bytes(&state, 0..file.len(&state)?.min(MAX_STATE_BYTES))?;
        let state: State =
            serde_json::from_slice(&text).map_err(|e| invalid(format!("has a broken state: {e}")))?;
        if (state.blocksize, state.nested_blocksize) != (NF4_BLOCK, Some(NF4_NESTED_BLOCK)) {
            return Err(invalid(format!(
                "is not in blocks of {NF4_BLOCK} with double quantization; use the bf16 original"
            )));
        }
        if state.shape != [rows, cols] {
            return Err(invalid(format!(
                "has the shape {:?}, and the config implies [{rows}, {cols}]",
                state.shape
            )));
        }
        let count = rows * cols;
        for (suffix, len) in [("", count.div_ceil(2)), (".absmax", count.div_ceil(NF4_BLOCK))] {
            let (file, part) = part(suffix)?;
            if file.dtype(&part)? != Dtype::U8 || file.len(&part)? != len {
                return Err(invalid(format!("needs {len} bytes in {part}")));
            }
        }
        part(".nested_absmax").and_then(|(file, part)| file.check(&part, &[count.div_ceil(GROUP)]))?;
        for (suffix, ours) in [(".quant_map", &NF4_LEVELS[..]), (".nested_quant_map", nested_levels())] {
            let ((file, part), mut theirs) = (part(suffix)?, vec![0.0; ours.len()]);
            file.check(&part, &[ours.len()])?;
            file.read(&part, 0, &mut theirs)?;
            // The levels differ in the last bit between releases of bitsandbytes.
            if ours.iter().zip(theirs).any(|(ours, theirs)| (ours - theirs).abs() > 1e-6) {
                return Err(invalid(format!("has other levels in {part} than NF4's")));
            }
        }
        Ok(Self { name, shape: (rows, cols), offset: state.nested_offset })
    }

    pub fn matrix(&self, shards: &Shards) -> Result<Nf4Matrix> {
        let (rows, cols) = self.shape;
        Ok(Nf4Matrix { rows, cols, ..self.column(shards, 0..rows * cols)? })
    }

    /// Fills `out` with the weights from number `first` on.
    pub fn read(&self, shards: &Shards, first: usize, out: &mut [f32]) -> Result<()> {
        let start = first / GROUP * GROUP;
        self.column(shards, start..first + out.len()).map(|part| part.expand_rows(first - start, out))
    }

    /// Weights that start at a whole group, as a matrix of one column.
    fn column(&self, shards: &Shards, weights: Range<usize>) -> Result<Nf4Matrix> {
        let each = |size: usize| weights.start / size..weights.end.div_ceil(size);
        let part = |suffix: &str| shards.find(format!("{}{suffix}", self.name));
        let bytes = |suffix, size| part(suffix).and_then(|(file, name)| file.bytes(&name, each(size)));
        let mut nested_absmax = vec![0.0; each(GROUP).len()];
        part(".nested_absmax")
            .and_then(|(file, name)| file.read(&name, each(GROUP).start, &mut nested_absmax))?;
        Ok(Nf4Matrix {
            rows: weights.len(),
            cols: 1,
            codes: bytes("", 2)?,
            absmax: bytes(".absmax", NF4_BLOCK)?,
            nested_absmax,
            nested_offset: self.offset,
        })
    }
}
