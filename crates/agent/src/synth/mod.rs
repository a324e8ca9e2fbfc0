//! Makes training and test data for a list of tools.

mod journal;
mod slots;
mod teacher;
mod teacher_request;
mod templates;

use std::collections::{BTreeMap, HashSet};

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use tooltune_chat::{Conversation, Dialect, Tool};
use tooltune_data::Phrasing;

pub use teacher::{Teacher, from_teacher};
pub use teacher_request::Kind;
pub use templates::from_templates;

pub struct SynthOptions {
    pub tools: Vec<Tool>,
    /// How many examples to try for.
    pub count: usize,
    pub test_share: f64,
    /// The most tools that a row offers.
    pub max_tools: usize,
    pub seed: u64,
}

/// Rows in OpenAI's shape, with their `category` and `origin`.
#[derive(Default)]
pub struct SynthData {
    pub train: Vec<Value>,
    pub test: Vec<Value>,
    /// For each reason to reject, the count and the first case's detail.
    pub rejected: BTreeMap<String, (usize, String)>,
}

/// An example that has passed its checks.
struct Draft {
    conversation: Conversation,
    /// The first request without its argument values.
    phrasing: String,
    is_test: bool,
    category: String,
    origin: Value,
}

impl SynthOptions {
    /// A random stream for one purpose, so that its draws do not shift another's.
    fn random(&self, stream: usize) -> ChaCha8Rng {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(stream as u64);
        random
    }

    /// The `needed` tools plus random distractors, in list order, so that rows that offer all tools share a prefix.
    fn offer(&self, needed: &[&str], random: &mut ChaCha8Rng) -> Vec<Tool> {
        let others = Vec::from_iter(self.tools.iter().map(Tool::name).filter(|name| !needed.contains(name)));
        let room = self.max_tools.saturating_sub(self.tools.len() - others.len());
        let offered = HashSet::<&str>::from_iter(others.sample(random, room).chain(needed).copied());
        self.tools.iter().filter(|tool| offered.contains(tool.name())).cloned().collect()
    }
}

impl SynthData {
    fn reject(&mut self, reason: impl ToString, detail: impl ToString) {
        self.rejected.entry(reason.to_string()).or_insert_with(|| (0, detail.to_string())).0 += 1;
    }

    /// Adds the drafts as rows, except duplicates and test rows that are phrased like a training row.
    fn add(&mut self, mut drafts: Vec<Draft>) {
        drafts.sort_by_key(|draft| draft.is_test);
        let (mut said, mut trained) = (HashSet::new(), HashSet::new());
        for Draft { conversation, phrasing, is_test, category, origin } in drafts {
            let (requests, phrasing) =
                (Vec::from_iter(conversation.requests()).join(" "), Phrasing::of(&phrasing));
            if !said.insert(Vec::from_iter(requests.to_lowercase().split_whitespace()).join(" ")) {
                self.reject("repeat", requests);
            } else if is_test && trained.iter().any(|other| phrasing.is_near_copy_of(other)) {
                self.reject("phrased_as_in_training", requests);
            } else {
                let mut row = Value::from(conversation.to_json(Dialect::OpenAi));
                (row["category"], row["origin"]) = (category.into(), origin);
                trained.extend((!is_test).then_some(phrasing));
                if is_test { &mut self.test } else { &mut self.train }.push(row);
            }
        }
    }
}
