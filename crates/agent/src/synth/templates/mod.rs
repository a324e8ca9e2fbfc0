//! Examples from phrasings with slots, and values for them.

mod file;
mod fill;
mod slots;

use std::collections::HashSet;
use std::path::Path;

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tooltune_data::read_text;

use super::teacher::Originals;
use super::{Draft, Rows, SynthOptions, ToolSet};
use crate::{AgentError, Result};
use file::{File, Turn};
use fill::Filler;
use slots::{Filling, Lists};

/// The shortest list to hold values out of. A shorter one is a closed set, such as weekdays, and is trained whole.
const FEWEST_TO_HOLD_OUT: usize = 10;
/// Draws for each row that is wanted, since some are repeats.
const TRIES: usize = 4;

/// A file of templates. Its phrasings, and the values of its longer lists, are split into those of training and the test's.
pub(super) struct Templates<'a> {
    path: &'a Path,
    text: String,
    file: File,
    lists: [Lists; 2],
    /// By example.
    phrasings: Vec<[Vec<String>; 2]>,
    options: &'a SynthOptions,
    tools: &'a ToolSet<'a>,
}

impl<'a> Templates<'a> {
    pub fn read(path: &'a Path, options: &'a SynthOptions, tools: &'a ToolSet<'a>) -> Result<Self> {
        let text = read_text(path)?;
        let file = File::parse(&text).map_err(|problem| AgentError::invalid(path.display(), problem))?;
        let mut lists = [Lists::new(), Lists::new()];
        for (name, values) in &file.values {
            let share = if values.len() < FEWEST_TO_HOLD_OUT { 0.0 } else { options.test_share };
            let [train, test] = split(values, share, 3, &mut options.random(0));
            lists[1].insert(name.clone(), if test.is_empty() { train.clone() } else { test });
            lists[0].insert(name.clone(), train);
        }
        let phrasings = (1..).zip(&file.examples);
        let phrasings = phrasings
            .map(|(number, example)| split(&example.say, options.test_share, 1, &mut options.random(number)));
        Ok(Self { path, text, phrasings: phrasings.collect(), file, lists, options, tools })
    }

    /// An example whose calls break their schemas, or hold a value that nobody gave, is an error.
    pub fn fill_all(&self, rows: &mut Rows) -> Result<()> {
        let SynthOptions { count, test_share, round, .. } = self.options;
        let weights = self.file.examples.iter().map(|example| self.weight(example)).sum::<f64>();
        for (index, example) in self.file.examples.iter().enumerate() {
            let mut random = self.options.random(round.start() + self.file.examples.len() + 1 + index);
            for (side, share) in [1.0 - test_share, *test_share].into_iter().enumerate() {
                let wanted = (*count as f64 * share * self.weight(example) / weights).ceil() as usize;
                let mut phrasings = self.phrasings[index][side].clone();
                phrasings.shuffle(&mut random);
                let mut seen = HashSet::new();
                for phrasing in phrasings.iter().cycle().take(TRIES * wanted) {
                    let lacks_value = random.random_bool(example.ask());
                    let draft = self.draft(index, phrasing, side == 1, lacks_value, &mut random)?;
                    if seen.insert(String::from_iter(draft.conversation.requests())) {
                        rows.add(draft)?;
                    }
                    if seen.len() == wanted {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn weight(&self, example: &Turn) -> f64 {
        example.weight() * self.options.round.weight(&example.tools())
    }

    fn draft(
        &self,
        index: usize,
        phrasing: &str,
        is_test: bool,
        lacks_value: bool,
        random: &mut ChaCha8Rng,
    ) -> Result<Draft> {
        let example = &self.file.examples[index];
        let invalid =
            |problem| AgentError::invalid(format!("{}, example {}", self.path.display(), index + 1), problem);
        let mut filler =
            Filler::new(Filling::new(&self.lists[usize::from(is_test)], random), &self.file, self.tools);
        let filled = filler.fill(example, phrasing);
        let (mut conversation, mut contains) =
            filled.map_err(|problem| invalid(format!("{problem} (in {phrasing:?})")))?;
        self.tools.admit(&mut conversation).map_err(|(_, problem)| invalid(problem))?;
        let mut category = example.category();
        if let Some(messages) =
            lacks_value.then(|| filler.asking_back(example, phrasing, &conversation)).flatten()
        {
            (conversation.messages, contains, category) = (messages, Vec::new(), "missing value".into());
        }
        conversation.prepend_system(&self.file.system);
        let origin = json!({"made_by": "template"});
        Ok(Draft { conversation, phrasing: phrasing.to_owned(), contains, is_test, category, origin })
    }
}

impl Originals for Templates<'_> {
    const GET_NEW_VALUES: bool = false;

    fn identity(&self) -> Value {
        json!([self.text, self.options.test_share])
    }

    fn original(&self, number: usize) -> Result<Draft> {
        let (examples, random) =
            (Vec::from_iter(self.file.examples.iter().enumerate()), &mut self.options.random(number));
        let &(index, _) = examples
            .choose_weighted(random, |(_, example)| self.weight(example))
            .expect("weights are above 0");
        let phrasing =
            self.phrasings[index][0].choose(random).expect("training has a phrasing of each example");
        self.draft(index, phrasing, false, false, random)
    }
}

/// Splits `items` into train and test. Train keeps at least half.
fn split<T: Clone>(items: &[T], share: f64, fewest: usize, random: &mut ChaCha8Rng) -> [Vec<T>; 2] {
    let mut train = items.to_vec();
    train.shuffle(random);
    let held = if share > 0.0 { ((items.len() as f64 * share).round() as usize).max(fewest) } else { 0 };
    let test = train.split_off(items.len() - held.min(items.len() / 2));
    [train, test]
}
