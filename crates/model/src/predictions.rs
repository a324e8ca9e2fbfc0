//! What a model predicts, computed with one layer in memory at a time, so that two large models can be compared.

use burn::tensor::Tensor;
use rayon::prelude::*;
use serde::Serialize;
use tooltune_ops::Engine;
use tooltune_weights::{Adapter, Base, Checkpoint, Result};

use crate::{
    Adapters, Model, Row,
    layer::Layer,
    pass::{Pass, SharedQkv},
};

/// The number of tokens whose logits are in memory at once.
const HEAD_CHUNK: usize = 64;
const MLP_CHUNK: usize = 2048;

pub struct Predictions {
    /// The model, of which only the head is still needed.
    model: Model,
    /// For each row, the last layer's output for each token that predicts a label.
    residuals: Vec<Tensor<2>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Agreement {
    pub tokens: usize,
    /// The mean over the tokens, in nats.
    pub kl_divergence: f64,
    /// The share of the tokens at which both models have the same top prediction.
    pub same_top_token: f64,
}

impl Predictions {
    /// `progress` gets the layers done, and their number.
    pub fn of(
        checkpoint: &Checkpoint,
        base: Base,
        adapter: Option<&Adapter>,
        engine: Engine,
        rows: &[Row],
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let mut model = Model::without_layers(checkpoint, engine, None)?;
        let adapters = adapter.map(|stored| Adapters::from_stored(stored, &model));
        let mut residuals = Vec::from_iter(rows.iter().map(|row| Pass::new(&model, row, None, None).embed()));
        let mut shared = vec![SharedQkv::new(); rows.len()];
        let layers = model.architecture.layers.len();
        for layer in 0..layers {
            model.layers.clear();
            model.engine.device().memory_cleanup();
            model.layers.insert(layer, Layer::load(checkpoint, layer, base, &model.engine.device())?);
            for ((x, row), shared) in residuals.iter_mut().zip(rows).zip(&mut shared) {
                let pass = Pass::new(&model, row, adapters.as_ref(), None);
                pass.shared.replace(std::mem::take(shared));
                *x = pass.sum(pass.untracked_layer(layer, x.clone().into(), Some(MLP_CHUNK)));
                *shared = pass.shared.take();
            }
            progress(layer + 1, layers);
        }
        Ok(Self { model, residuals })
    }

    /// How closely `other`, which ran on the same rows, follows these predictions.
    pub fn agreement(&self, other: &Self) -> Agreement {
        let (vocabulary, mut each) = (self.model.architecture.vocab_size, Vec::new());
        for (ours, theirs) in self.residuals.iter().zip(&other.residuals) {
            for tokens in Vec::from_iter(0..ours.dims()[0] as u32).chunks(HEAD_CHUNK) {
                let [ours, theirs] = [(&self.model, ours), (&other.model, theirs)]
                    .map(|(model, x)| model.head(model.engine.select(x.clone(), tokens)));
                each.par_extend(
                    ours.par_chunks(vocabulary)
                        .zip(theirs.par_chunks(vocabulary))
                        .map(|(p, q)| compare(p, q)),
                );
            }
        }
        let tokens = each.len();
        Agreement {
            tokens,
            kl_divergence: each.iter().map(|(divergence, _)| divergence).sum::<f64>() / tokens as f64,
            same_top_token: each.iter().filter(|(_, same)| *same).count() as f64 / tokens as f64,
        }
    }
}

/// KL(p ‖ q) from their logits, and whether they peak at the same token.
fn compare(p: &[f32], q: &[f32]) -> (f64, bool) {
    let [(p_top, p_log_sum), (q_top, q_log_sum)] = [p, q].map(|logits| {
        let top = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap_or(0);
        let sum: f64 = logits.iter().map(|logit| f64::from(logit - logits[top]).exp()).sum();
        (top, f64::from(logits[top]) + sum.ln())
    });
    let term = |(&p, &q): (&f32, &f32)| {
        let (log_p, log_q) = (f64::from(p) - p_log_sum, f64::from(q) - q_log_sum);
        log_p.exp() * (log_p - log_q)
    };
    (p.iter().zip(q).map(term).sum(), p_top == q_top)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_divergence_is_of_the_second_from_the_first() {
        let (divergence, same) = super::compare(&[0.0, 3f32.ln()], &[7.0 + 9f32.ln(), 7.0]);
        assert!((divergence - (0.25 * (0.25f64 / 0.9).ln() + 0.75 * 7.5f64.ln())).abs() < 1e-5 && !same);
    }
}
