//! Questions that are put to the model while it trains: the holdout's, to measure it, and the training data's, to find
//! its mistakes.

use std::collections::BTreeMap;
use std::ops::Range;

use tooltune_data::Example;
use tooltune_eval::{Question, example_questions, judge};
use tooltune_model::{Adapters, Generation, Model, Sampling};
use tooltune_ops::mix;
use tooltune_train::{Dataset, Pair};

use crate::host::Host;
use crate::model::generator::Generator;

/// The tokens of each side of a pair, from where a wrong answer leaves the right one. Given whole answers, DPO gains its
/// margin on the tokens after the mistake, and the likelihood term teaches the opening of whichever kind is missed most.
const TOKENS_FROM_THE_FORK: usize = 4;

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

    /// Offers the turns of example number `index`, if their replies are no longer than `longest_reply`.
    pub fn add(&mut self, index: usize, example: &Example, longest_reply: usize) {
        if self.most == 0 {
            return;
        }
        for (reply, question) in example.reply_ranges().into_iter().zip(example_questions(example)) {
            let rank = [self.seed, index as u64, reply.start as u64]
                .into_iter()
                .fold(0, |key, word| mix(key ^ word as u32));
            if reply.len() <= longest_reply {
                self.turns.insert((rank, index, reply.start), Turn { example: index, reply, question });
            }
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

    /// No pair from [`Self::mistakes`] has more tokens.
    pub fn longest_pair(&self) -> usize {
        self.turns.values().map(|turn| turn.reply.end).max().map_or(0, |end| end + TOKENS_FROM_THE_FORK)
    }

    /// Whether the greedy answer to each question is right.
    pub fn verdicts(&self, pupil: Pupil, adapters: &Adapters) -> Vec<bool> {
        let usual = pupil.generator.sampling;
        let sampling = Sampling { max_tokens: usual.max_tokens.min(self.longest_answer()), ..usual };
        self.ask(pupil, adapters, 1, sampling, |_| {}).into_iter().map(|(.., is_right)| is_right).collect()
    }

    /// Samples answers, and pairs each distinct wrong one with the data's reply.
    pub fn mistakes(&self, pupil: Pupil, adapters: &Adapters, samples: usize, temperature: f32) -> Vec<Pair> {
        let sampling =
            Sampling { max_tokens: self.longest_answer(), temperature, ..pupil.generator.sampling };
        let progress =
            |done| pupil.host.progress("Sampling the model's mistakes", done, samples * self.turns.len());
        let mut pairs: Vec<Pair> = Vec::new();
        for (turn, Generation { ids, .. }, is_right) in self.ask(pupil, adapters, samples, sampling, progress)
        {
            let right = &pupil.data.examples[turn.example].ids[turn.reply.clone()];
            let fork = right.iter().zip(&ids).take_while(|(right, given)| right == given).count();
            let after_fork = |len: usize| fork..len.min(fork + TOKENS_FROM_THE_FORK);
            let (chosen, rejected) = (after_fork(right.len()), ids[after_fork(ids.len())].to_vec());
            if chosen.is_empty() || rejected.is_empty() {
                continue;
            }
            let chosen = turn.reply.start + chosen.start..turn.reply.start + chosen.end;
            let pair =
                Pair { example: turn.example, chosen, rejected_mask: vec![true; rejected.len()], rejected };
            if !is_right && !pairs[pairs.len().saturating_sub(samples)..].contains(&pair) {
                pairs.push(pair);
            }
        }
        pairs
    }

    /// Each turn's answers, one after another, and whether they are right.
    fn ask(
        &self,
        Pupil { model, generator, data, host }: Pupil,
        adapters: &Adapters,
        samples: usize,
        sampling: Sampling,
        progress: impl FnMut(usize),
    ) -> Vec<(&Turn, Generation, bool)> {
        let turns = Vec::from_iter(self.turns.values().flat_map(|turn| vec![turn; samples]));
        let prompt = |turn: &&Turn| data.examples[turn.example].ids[..turn.reply.start].to_vec();
        let prompts = Vec::from_iter(turns.iter().map(prompt));
        let generated = generator.generate(model, Some(adapters), &prompts, sampling, &host.stop, progress);
        let judged = turns.into_iter().zip(generated).map(|(turn, generation)| {
            let answer = generator.read(&generation, &turn.question.prompt.tools);
            (turn, generation, judge(&turn.question, &answer).is_ok())
        });
        judged.collect()
    }
}
