//! The tools to teach, indexed so that a row costs the same however many there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::seq::index;
use rand_chacha::ChaCha8Rng;
use tooltune_chat::{Conversation, Tool};
use tooltune_data::conversation_problem;

use super::Rejection;
use super::given::words;

/// A word that more tools have says nothing of which are alike.
const MOST_HOLDERS: usize = 32;

pub(super) struct ToolSet<'a> {
    pub all: &'a [Tool],
    places: HashMap<&'a str, usize>,
    /// For each word of a name or a description, the places of the tools that have it.
    holders: HashMap<String, Vec<usize>>,
}

impl<'a> ToolSet<'a> {
    pub fn new(all: &'a [Tool]) -> Self {
        let mut holders = HashMap::<String, Vec<usize>>::new();
        for (place, tool) in all.iter().enumerate() {
            vocabulary(tool).into_iter().for_each(|word| holders.entry(word).or_default().push(place));
        }
        Self { all, places: all.iter().map(Tool::name).zip(0..).collect(), holders }
    }

    pub fn get(&self, name: &str) -> Option<&'a Tool> {
        self.places.get(name).map(|&place| &self.all[place])
    }

    /// The other tools that share rare words with `tool`, the most alike first.
    pub fn neighbours(&self, tool: &Tool, most: usize) -> Vec<&'a Tool> {
        let mut scores = BTreeMap::<usize, f64>::new();
        for holders in
            vocabulary(tool).iter().map(|word| &self.holders[word]).filter(|all| all.len() <= MOST_HOLDERS)
        {
            holders.iter().for_each(|&place| *scores.entry(place).or_default() += 1.0 / holders.len() as f64);
        }
        let mut ranked = Vec::from_iter(scores);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let others =
            ranked.into_iter().map(|(place, _)| &self.all[place]).filter(|other| other.name() != tool.name());
        others.take(most).collect()
    }

    /// The places of the `needed` tools and of random others, in list order, so that rows that offer all share a prefix.
    pub fn offer(&self, needed: &[Tool], most: usize, random: &mut ChaCha8Rng) -> BTreeSet<usize> {
        let mut places =
            BTreeSet::from_iter(needed.iter().filter_map(|tool| self.places.get(tool.name()).copied()));
        for place in index::sample(random, self.all.len(), most.min(self.all.len())) {
            if places.len() < most {
                places.insert(place);
            }
        }
        places
    }

    /// Gives `conversation` the tools that it calls, and checks it as `prepare` would.
    pub fn admit(&self, conversation: &mut Conversation) -> Result<(), Rejection> {
        let unknown =
            |name| ("undeclared_tool".to_owned(), format!("`{name}` is called but is not among the tools"));
        let called = BTreeSet::from_iter(conversation.calls().map(|call| call.name.clone()));
        for name in called {
            conversation.tools.push(self.get(&name).ok_or_else(|| unknown(name))?.clone());
        }
        conversation_problem(conversation)
            .map_or(Ok(()), |(reason, problem)| Err((reason.to_string(), problem)))
    }
}

fn vocabulary(tool: &Tool) -> BTreeSet<String> {
    words(tool.name()).chain(words(tool.description())).collect()
}
