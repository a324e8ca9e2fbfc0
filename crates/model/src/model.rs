//! The frozen base: embedding, layers and head.

use std::collections::BTreeMap;

use burn::tensor::Tensor;
use tooltune_ops::{Engine, Frozen, Norm};
use tooltune_weights::{Architecture, Base, Checkpoint, Matrix, Result};

use crate::{
    Adapters, LogProbs, Plan, Row, Strategy, Work,
    embedding::Embedding,
    layer::{Layer, freeze},
    pass::Pass,
    per_layer_input::PerLayerInputs,
};

pub struct Model {
    pub(crate) architecture: Architecture,
    pub(crate) engine: Engine,
    pub(crate) embed_tokens: Embedding,
    pub(crate) per_layer_inputs: Option<PerLayerInputs>,
    /// The layers by their number. All are loaded, except while [`crate::Predictions`] are made.
    pub(crate) layers: BTreeMap<usize, Layer>,
    pub(crate) norm: Norm,
    pub(crate) lm_head: Frozen,
    plan: Option<Plan>,
}

impl Model {
    /// Quantizes each matrix as it is read. `progress` gets the layers done, and their number.
    ///
    /// Without a plan, training keeps all activations.
    pub fn load(
        checkpoint: &Checkpoint,
        base: Base,
        engine: Engine,
        progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        Self::read(checkpoint, base, engine, None, progress)
    }

    /// As [`Self::load`], for a model that follows `plan`.
    pub fn load_planned(
        checkpoint: &Checkpoint,
        plan: &Plan,
        engine: Engine,
        progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let model = Self::read(checkpoint, plan.workload.base, engine, Some(plan.clone()), progress)?;
        if model.engine.is_gpu() {
            // CubeCL sizes its pages by the largest request so far, and no longer fills the smaller ones.
            let floats = plan.parts.largest_tensor as usize / size_of::<f32>();
            drop(Tensor::<1>::empty([floats], &model.engine.device()));
        }
        Ok(model)
    }

    fn read(
        checkpoint: &Checkpoint,
        base: Base,
        engine: Engine,
        plan: Option<Plan>,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let mut model = Self::without_layers(checkpoint, engine, plan)?;
        let (layers, device) = (model.architecture.layers.len(), model.engine.device());
        for index in 0..layers {
            device.memory_cleanup();
            let mut layer = Layer::load(checkpoint, index, base, &device)?;
            if model.plan.as_ref().is_some_and(|plan| plan.strategy.expanded_weights) {
                layer.expand_weights(&model.engine);
            }
            model.layers.insert(index, layer);
            progress(index + 1, layers);
        }
        Ok(model)
    }

    pub(crate) fn without_layers(
        checkpoint: &Checkpoint,
        engine: Engine,
        plan: Option<Plan>,
    ) -> Result<Self> {
        let (architecture, device) = (checkpoint.architecture().clone(), engine.device());
        let head = checkpoint.head()?.map(|head| freeze(Matrix::Bf16(head), &device));
        let table = || checkpoint.embedding().map(|table| freeze(Matrix::Bf16(table), &device));
        // The host's copy of an upload is otherwise held until more have followed it.
        device.memory_cleanup();
        let (embed_tokens, lm_head) = match head {
            Some(head) if plan.as_ref().is_some_and(|plan| plan.strategy.host_embedding) => {
                (Embedding::Host(checkpoint.embedding()?), head)
            }
            Some(head) => (Embedding::Device(table()?), head),
            None => table().map(|table| (Embedding::Device(table.clone()), table))?,
        };
        let norm = Norm::new(checkpoint.final_norm()?, architecture.rms_norm_eps, &device);
        let per_layer_inputs = PerLayerInputs::load(checkpoint, &device)?;
        Ok(Self {
            architecture,
            engine,
            embed_tokens,
            per_layer_inputs,
            layers: BTreeMap::new(),
            norm,
            lm_head,
            plan,
        })
    }

    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn strategy(&self, row: &Row) -> Strategy {
        self.plan.as_ref().map_or(Strategy::KEEP_ALL, |plan| plan.strategy_for(row.size()))
    }

    /// The log-probability of each of the row's labels. [`crate::GradientSum`] also runs the backward pass.
    pub fn log_probs(&self, row: &Row, adapters: Option<&Adapters>, dropout_key: Option<u32>) -> LogProbs {
        let pass = Pass::new(self, row, adapters, dropout_key);
        LogProbs::new(pass.log_probs(self.residual(&pass, row)))
    }

    /// The logits, `[ids, vocabulary]` and row-major, of one example of at least one token.
    pub fn logits(&self, ids: &[u32], adapters: Option<&Adapters>) -> Vec<f32> {
        let row = Row::of_text(ids);
        self.head(self.residual(&Pass::new(self, &row, adapters, None), &row))
    }

    /// The logits of each token in f32, given the last layer's output.
    pub(crate) fn device_logits(&self, residual: Tensor<2>) -> Tensor<2> {
        let logits =
            self.engine.logits(self.engine.rms_norm(residual, &self.norm).into_tensor(), &self.lm_head);
        match self.architecture.logit_soft_cap {
            Some(cap) => (logits / cap).tanh() * cap,
            None => logits,
        }
    }

    /// [`Self::device_logits`], read back.
    pub(crate) fn head(&self, residual: Tensor<2>) -> Vec<f32> {
        self.device_logits(residual).into_data().try_to_vec_as().expect("logits are floats")
    }

    /// The last layer's output, `[tokens that predict, hidden]`.
    fn residual(&self, pass: &Pass, row: &Row) -> Tensor<2> {
        let mlp_chunk = self.strategy(row).mlp_chunk;
        pass.sum(
            (0..self.layers.len())
                .fold(pass.embed().into(), |x, layer| pass.untracked_layer(layer, x, mlp_chunk)),
        )
    }

    /// The model FLOPs of training on `row`: as if every layer ran once on every token.
    pub fn training_flops(&self, row: &Row, rank: usize) -> f64 {
        Work::of(&self.architecture, rank, &row.layout, row.targets.len(), Strategy::KEEP_ALL).flops
    }
}
