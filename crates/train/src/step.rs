//! One step: the gradient of a set of examples, and the update that follows.

use std::sync::atomic::{AtomicBool, Ordering};

use tooltune_model::{Adapters, Model};
use tooltune_ops::{AdamW, Moments};

use crate::{Rows, Sequence};

/// Of the mean loss over a step's labelled tokens.
pub struct Gradient {
    pub loss: f64,
    pub values: Adapters,
    pub norm: f32,
}

fn labelled_tokens(examples: &[&Sequence]) -> f64 {
    examples.iter().map(|example| example.labelled_tokens()).sum::<usize>() as f64
}

/// Runs the examples row by row. `None` if `stop` is set before a row, or if there is nothing to learn.
pub fn gradient(
    model: &Model,
    adapters: &Adapters,
    examples: &[&Sequence],
    rows: Rows,
    dropout_key: Option<u32>,
    stop: &AtomicBool,
) -> Option<Gradient> {
    // Every row is divided by the whole step's count. A mean of the rows' means would weigh a token
    // by the company that it keeps.
    let labelled = labelled_tokens(examples);
    let (mut loss, mut total) = (0.0, None::<Adapters>);
    for row in rows.build(examples.iter().copied()) {
        if stop.load(Ordering::Relaxed) {
            return None;
        }
        let leaves = adapters.map(|_, tensor| tensor.clone().autodiff().require_grad());
        let sum = model.loss(&row, Some(&leaves), dropout_key);
        let mut gradients = (sum.clone() / labelled).backward();
        loss += sum.into_scalar::<f64>() / labelled;
        total = Some(leaves.map(|index, leaf| {
            let gradient = leaf.grad_remove(&mut gradients).expect("every adapter reaches the loss");
            match &total {
                Some(total) => gradient + total.tensors()[index].clone(),
                None => gradient,
            }
        }));
    }
    total.map(|values| Gradient { loss, norm: model.engine().global_norm(values.tensors()), values })
}

/// Without dropout. `None` as for [`gradient`].
pub fn mean_loss(
    model: &Model,
    adapters: &Adapters,
    examples: &[&Sequence],
    rows: Rows,
    stop: &AtomicBool,
) -> Option<f64> {
    let row_loss = |row| {
        (!stop.load(Ordering::Relaxed)).then(|| model.loss(&row, Some(adapters), None).into_scalar::<f64>())
    };
    let sum: f64 = rows.build(examples.iter().copied()).into_iter().map(row_loss).sum::<Option<_>>()?;
    Some(labelled_tokens(examples)).filter(|&labelled| labelled > 0.0).map(|labelled| sum / labelled)
}

/// All that changes during a run.
#[derive(Clone)]
pub struct State {
    /// The updates made so far.
    pub step: usize,
    pub adapters: Adapters,
    pub(crate) moments: Vec<Moments>,
}

impl State {
    pub fn new(adapters: Adapters) -> Self {
        let zeros = adapters
            .tensors()
            .iter()
            .map(|like| Moments { first: like.zeros_like(), second: like.zeros_like() });
        Self { step: 0, moments: zeros.collect(), adapters }
    }

    /// Clips the gradient to `clip_norm`, unless that is zero, and takes one step of AdamW.
    pub fn update(&mut self, model: &Model, gradient: &Gradient, lr: f64, weight_decay: f64, clip_norm: f32) {
        self.step += 1;
        let gradient_scale =
            if clip_norm > 0.0 { (clip_norm / (gradient.norm + 1e-6)).min(1.0) } else { 1.0 };
        let step = AdamW { step: self.step, lr, weight_decay, gradient_scale };
        model.engine().adamw(
            &step,
            self.adapters.tensors_mut(),
            gradient.values.tensors(),
            &mut self.moments,
        );
    }
}
