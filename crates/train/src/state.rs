//! The adapters and the optimizer's state, and the update that a gradient makes to them.

use tooltune_model::{Adapters, Model};
use tooltune_ops::{AdamW, Moments};

use crate::Gradient;

/// What a checkpoint saves: everything that changes during a run.
#[derive(Clone)]
pub struct State {
    /// The updates made so far.
    pub step: usize,
    /// Those of them that an earlier stage made, with another optimizer state.
    pub(crate) earlier_steps: usize,
    pub adapters: Adapters,
    pub(crate) moments: Vec<Moments>,
}

impl State {
    pub fn new(adapters: Adapters) -> Self {
        let zeros = adapters
            .tensors()
            .iter()
            .map(|like| Moments { first: like.zeros_like(), second: like.zeros_like() });
        Self { step: 0, earlier_steps: 0, moments: zeros.collect(), adapters }
    }

    /// Clips the gradient to `clip_norm`, unless that is zero, and takes one step of AdamW.
    pub fn update(&mut self, model: &Model, gradient: &Gradient, lr: f64, weight_decay: f64, clip_norm: f32) {
        self.step += 1;
        let gradient_scale =
            if clip_norm > 0.0 { (clip_norm / (gradient.norm + 1e-6)).min(1.0) } else { 1.0 };
        let step = AdamW { step: self.step - self.earlier_steps, lr, weight_decay, gradient_scale };
        model.engine().adamw(
            &step,
            self.adapters.tensors_mut(),
            gradient.values.tensors(),
            &mut self.moments,
        );
    }
}
