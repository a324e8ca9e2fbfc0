//! Measures a decoding step of generation.

use std::{cell::RefCell, time::Instant};

use tooltune_model::{Adapters, Model, Sampling};
use tooltune_ops::mix;

use crate::{LoraSettings, Result, TrainError};

/// An answer's first token comes from the prefill, and its second from the step that warms up.
const UNTIMED: usize = 2;

#[derive(Clone, Copy)]
pub struct DecodeTrial {
    /// From 1 to [`Self::MOST_SEQUENCES`].
    pub sequences: usize,
    /// The number of random tokens in each sequence's own prompt.
    pub len: usize,
    /// The steps that are timed, after one warm-up step. The fastest counts.
    pub steps: usize,
}

impl DecodeTrial {
    pub const MOST_SEQUENCES: usize = Sampling::MOST_SEQUENCES;

    /// The tokens of a sequence at its end.
    pub fn tokens(self) -> usize {
        self.len + UNTIMED + self.steps
    }
}

/// The tokens that all sequences together decode in a second, greedily and with adapters.
pub fn bench_decoding(model: &Model, lora: LoraSettings, trial: DecodeTrial) -> Result<f64> {
    let DecodeTrial { sequences, len, steps } = trial;
    assert!(sequences <= DecodeTrial::MOST_SEQUENCES, "the sequences are one batch");
    // Each prompt starts with its own number, so that none shares a prefix.
    let id = |sequence, at| if at == 0 { sequence as u32 } else { mix((sequence * len + at) as u32) };
    let vocabulary = model.architecture().vocab_size as u32;
    let prompt = |sequence| (0..len).map(|at| id(sequence, at) % vocabulary).collect();
    let prompts = Vec::from_iter((0..sequences).map(prompt));
    // One more than is drawn, so that `has_ended` sees the last token too.
    let max_tokens = UNTIMED + steps + 1;
    let sampling = Sampling {
        max_tokens,
        temperature: 0.0,
        seed: 0,
        batch_tokens: usize::MAX,
        batch_bytes: u64::MAX,
        watched: None,
    };
    let arrivals = RefCell::new(Vec::new());
    let has_ended = |answer: &[u32]| {
        arrivals.borrow_mut().resize_with(answer.len(), Instant::now);
        answer.len() == UNTIMED + steps
    };
    let generate =
        || model.generate(&prompts, Some(&Adapters::new(lora, 0, model)), sampling, has_ended, |_| {});
    model.engine().guard(generate).map_err(TrainError::Benchmark)?;
    let arrivals = arrivals.into_inner();
    let seconds = arrivals[UNTIMED - 1..].windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64());
    Ok(sequences as f64 / seconds.fold(f64::INFINITY, f64::min))
}
