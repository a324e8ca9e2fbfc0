//! Generates replies with a model that is loaded, and reads them.

use std::sync::atomic::{AtomicBool, Ordering};

use tooltune_chat::{Answer, Tool};
use tooltune_data::Encoder;
use tooltune_model::{Adapters, Generation, Model, Sampling};

use super::base::BaseModel;
use crate::config::Config;

/// A larger batch would hardly be faster.
const MOST_BATCH_TOKENS: usize = 1 << 17;
/// No stop text is more tokens than this, even where each of its characters is one.
const LONGEST_STOP: usize = 16;

pub(crate) struct Generator {
    pub encoder: Encoder,
    /// The model's own end-of-text tokens.
    ends: Vec<u32>,
    /// Greedy, and up to `eval.max_tokens`.
    pub sampling: Sampling,
}

impl Generator {
    /// `room` is the bytes that the device has for a batch's tokens.
    pub fn new(config: &Config, base: &BaseModel, encoder: Encoder, room: u64) -> Self {
        let sampling = Sampling {
            max_tokens: config.eval.max_tokens,
            temperature: 0.0,
            seed: config.train.seed,
            batch_tokens: MOST_BATCH_TOKENS,
            // A quarter is left for the slack of the device's pool.
            batch_bytes: room / 4 * 3,
            watched: None,
        };
        Self { encoder, ends: base.architecture.eos_token_ids.clone(), sampling }
    }

    /// Once `stop` is set, every reply ends where it is.
    pub fn generate(
        &self,
        model: &Model,
        adapters: Option<&Adapters>,
        prompts: &[Vec<u32>],
        sampling: Sampling,
        stop: &AtomicBool,
        progress: impl FnMut(usize),
    ) -> Vec<Generation> {
        let has_ended = |ids: &[u32]| stop.load(Ordering::Relaxed) || self.has_ended(ids);
        model.generate(prompts, adapters, sampling, has_ended, progress)
    }

    pub fn read(&self, Generation { ids, watched_probability }: &Generation, tools: &[Tool]) -> Answer {
        let text = self.encoder.decode(&ids[..ids.len() - usize::from(self.is_end_of_text(ids))]);
        let answer = self.encoder.format().parse(
            self.before_stop(&text).unwrap_or(&text),
            !self.has_ended(ids),
            tools,
        );
        Answer { call_probability: *watched_probability, ..answer }
    }

    /// Whether a turn has ended with the last of `ids`: at the format's stop, or at the model's own.
    fn has_ended(&self, ids: &[u32]) -> bool {
        let tail = || self.encoder.decode(&ids[ids.len().saturating_sub(LONGEST_STOP)..]);
        self.is_end_of_text(ids) || self.before_stop(&tail()).is_some()
    }

    fn is_end_of_text(&self, ids: &[u32]) -> bool {
        ids.last().is_some_and(|id| self.ends.contains(id))
    }

    fn before_stop<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut stops =
            self.encoder.format().stop_tokens().iter().copied().chain(self.encoder.format().eos_token());
        stops.find_map(|stop| Some(text.split_once(stop)?.0))
    }
}
