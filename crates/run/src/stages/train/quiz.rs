//! The held-out questions that are put to the model while it trains.

use std::collections::BTreeMap;
use std::ops::Range;

use tooltune_data::{Encoder, Example};
use tooltune_eval::{Question, example_questions, judge};
use tooltune_model::{Adapters, Model, Sampling};
use tooltune_ops::mix;
use tooltune_train::Dataset;

use crate::host::Host;
use crate::model::generator::Generator;

/// A labelled reply of an example.
struct Turn {
    example: usize,
    /// The reply's place in the example's ids.
    reply: Range<usize>,
    question: Question,
}

/// A seeded sample of turns.
pub struct Quiz {
    turns: BTreeMap<(u32, usize, usize), Turn>,
    most: usize,
    seed: u64,
}

/// A model in training, as a quiz asks it.
#[derive(Clone, Copy)]
pub struct Pupil<'a> {
    pub model: &'a Model,
    pub generator: &'a Generator,
    pub data: &'a Dataset,
    pub host: &'a Host,
}

impl Quiz {
    pub fn new(most: usize, seed: u64) -> Self {
        Self { turns: BTreeMap::new(), most, seed }
    }

    /// Offers the turns of example number `index`.
    pub fn add(&mut self, index: usize, example: &Example, encoder: &Encoder) {
        if self.most == 0 {
            return;
        }
        let questions =
            example_questions(example).into_iter().zip(encoder.taught_replies(&example.conversation()));
        let taught = questions.filter_map(|(question, is_taught)| is_taught.then_some(question));
        for (reply, question) in example.reply_ranges().into_iter().zip(taught) {
            let rank = [self.seed, index as u64, reply.start as u64]
                .into_iter()
                .fold(0, |key, word| mix(key ^ word as u32));
            self.turns.insert((rank, index, reply.start), Turn { example: index, reply, question });
            if self.turns.len() > self.most {
                self.turns.pop_last();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// The tokens after which an answer is cut off. One that is much longer than any expected is no longer worth its time.
    fn longest_answer(&self) -> usize {
        let longest = self.turns.values().map(|turn| turn.reply.len()).max().unwrap_or(0);
        longest + longest / 4 + 1
    }

    /// Whether the greedy answer to each question is right.
    pub fn verdicts(&self, Pupil { model, generator, data, host }: Pupil, adapters: &Adapters) -> Vec<bool> {
        let usual = generator.sampling;
        let sampling = Sampling { max_tokens: usual.max_tokens.min(self.longest_answer()), ..usual };
        let prompt = |turn: &Turn| data.examples[turn.example].ids[..turn.reply.start].to_vec();
        let prompts = Vec::from_iter(self.turns.values().map(prompt));
        let generated = generator.generate(model, Some(adapters), &prompts, sampling, &host.stop, |_| {});
        let verdicts = self.turns.values().zip(generated).map(|(Turn { question, .. }, generation)| {
            judge(question, &generator.read(&generation, &question.prompt.tools)).is_ok()
        });
        verdicts.collect()
    }
}
