//! Per-layer inputs: a second embedding table, and a projection of the first, give each layer a vector of its own.
//!
//! The table is as large as all the layers, so it stays in host memory. Nothing here has a gradient, and so a
//! layer's input is made when it is needed, and never kept.

use std::f32::consts::FRAC_1_SQRT_2;
use std::slice;

use burn::tensor::{Device, Tensor};
use tooltune_ops::{Engine, Frozen, Norm};
use tooltune_weights::{Bf16Matrix, Checkpoint, Result, Weight};

use crate::embedding::look_up_on_host;

pub(crate) struct PerLayerInputs {
    table: Bf16Matrix,
    /// Each layer's rows of the projection.
    projections: Vec<Frozen>,
    norm: Norm,
    width: usize,
}

impl PerLayerInputs {
    pub(crate) fn load(checkpoint: &Checkpoint, device: &Device) -> Result<Option<Self>> {
        let architecture = checkpoint.architecture();
        let Some(width) = architecture.per_layer_input else { return Ok(None) };
        let Bf16Matrix { cols, values, .. } = checkpoint.bf16_matrix(Weight::PerLayerProjection)?;
        let projections =
            values.chunks(width * cols).map(|rows| Frozen::bf16([width, cols], rows.to_vec(), device));
        // The projection is divided by the root of `cols` before its norm, which is the same as a larger epsilon.
        let epsilon = architecture.rms_norm_eps * cols as f32;
        let gain = checkpoint.gain(Weight::PerLayerNorm)?.iter().map(|gain| gain * FRAC_1_SQRT_2).collect();
        Ok(Some(Self {
            table: checkpoint.bf16_matrix(Weight::PerLayerEmbedding)?,
            projections: projections.collect(),
            norm: Norm::new(gain, epsilon, device),
            width,
        }))
    }

    /// The input of `layer` for the tokens `ids`, whose scaled embeddings are `embedded`.
    pub(crate) fn of(&self, engine: &Engine, layer: usize, ids: &[u32], embedded: Tensor<2>) -> Tensor<2> {
        let projected = engine.linear(embedded.into(), slice::from_ref(&self.projections[layer]), None);
        let (columns, scale) =
            (layer * self.width..(layer + 1) * self.width, (self.width as f32).sqrt() * FRAC_1_SQRT_2);
        let own = look_up_on_host(engine, &self.table, ids, columns, scale);
        engine.add(engine.rms_norm(projected, &self.norm).into_tensor(), own)
    }
}
