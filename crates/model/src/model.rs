//! The frozen base: embedding, layers and head.

use burn::tensor::Tensor;
use tooltune_ops::{Engine, Frozen, Norm, Rotation};
use tooltune_weights::{Base, Checkpoint, Family, Matrix, ModelConfig, Result};

use crate::{
    Adapters, Row,
    layer::{Layer, freeze},
};

pub struct Model {
    config: ModelConfig,
    engine: Engine,
    embed_tokens: Frozen,
    layers: Vec<Layer>,
    norm: Norm,
    lm_head: Frozen,
}

impl Model {
    /// Quantizes each matrix as it is read. `progress` gets the layers done, and their number.
    pub fn load(
        checkpoint: &Checkpoint,
        base: Base,
        engine: Engine,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let (config, device) = (checkpoint.config().clone(), engine.device());
        let embed_tokens = freeze(Matrix::Bf16(checkpoint.embedding()?), &device);
        let lm_head =
            checkpoint.head()?.map_or(embed_tokens.clone(), |head| freeze(Matrix::Bf16(head), &device));
        let norm = Norm::new(checkpoint.final_norm()?, config.rms_norm_eps, &device);
        let mut layers = Vec::new();
        for index in 0..config.num_hidden_layers {
            layers.push(Layer::load(checkpoint, index, base, &device)?);
            progress(index + 1, config.num_hidden_layers);
        }
        Ok(Self { config, engine, embed_tokens, layers, norm, lm_head })
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The cross entropy summed over the row's labels, as `[1, 1]`.
    ///
    /// Training passes a `dropout_key`: a hash of the seed and the step.
    pub fn loss(&self, row: &Row, adapters: Option<&Adapters>, dropout_key: Option<u32>) -> Tensor<2> {
        let labelled = self.engine.select(self.residual(row, adapters, dropout_key), &row.predictors);
        self.engine.cross_entropy(self.engine.rms_norm(labelled, &self.norm), &self.lm_head, &row.targets)
    }

    /// `[ids, vocabulary]`, row-major, for one example of at least one token.
    pub fn logits(&self, ids: &[u32], adapters: Option<&Adapters>) -> Vec<f32> {
        let hidden = self.engine.rms_norm(self.residual(&Row::unlabelled(ids), adapters, None), &self.norm);
        self.engine.linear(hidden, std::slice::from_ref(&self.lm_head), None).into_data().iter().collect()
    }

    /// What the last layer leaves, `[tokens, hidden]`.
    fn residual(&self, row: &Row, adapters: Option<&Adapters>, dropout_key: Option<u32>) -> Tensor<2> {
        let scale = match self.config.family {
            Family::Gemma3 => (self.config.hidden_size as f32).sqrt(),
            Family::Llama => 1.0,
        };
        let mut x = self.engine.embed(&self.embed_tokens, &row.ids, scale);
        // Layers with a window share one rotation, and those without share another.
        let mut rotations = [None, None];
        for (index, layer) in self.layers.iter().enumerate() {
            let rotation =
                rotations[usize::from(self.config.window(index).is_some())].get_or_insert_with(|| {
                    Rotation::new(&row.layout, &self.config.inverse_frequencies(index), &self.engine.device())
                });
            let lora = |group| adapters.map(|adapters| adapters.lora(index, group, row, dropout_key));
            x = layer.forward(&self.engine, x, &row.layout, rotation, lora);
        }
        x
    }

    /// The operations that training on `row` needs at the least, so not counting any recomputation.
    pub fn training_flops(&self, row: &Row, rank: usize) -> f64 {
        let config = &self.config;
        let per_token = tooltune_weights::Projection::ALL.map(|projection| {
            let (outputs, inputs) = config.projection_shape(projection);
            4 * outputs * inputs + 6 * rank * (outputs + inputs)
        });
        let linear = per_token.iter().sum::<usize>() as f64 * (row.ids.len() * self.layers.len()) as f64;
        let pairs: u64 =
            (0..self.layers.len()).map(|layer| row.layout.visible_pairs(config.window(layer))).sum();
        let attention = pairs as f64 * (12 * config.num_attention_heads * config.head_dim) as f64;
        linear + attention + row.targets.len() as f64 * (4 * config.vocab_size * config.hidden_size) as f64
    }
}
