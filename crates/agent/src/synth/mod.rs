//! Makes training and test data for a list of tools.

mod examples;
mod given;
mod rows;
mod teacher;
mod templates;
mod tool_set;

use std::collections::BTreeMap;
use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use tooltune_chat::{Conversation, Tool};
use tooltune_files::Batch;

use crate::Result;
use examples::Examples;
use rows::Rows;
pub use rows::{SynthReport, TEST_FILE, TRAIN_FILE};
pub use teacher::{Kind, Teacher};
use templates::Templates;
use tool_set::ToolSet;

/// The teacher's paraphrases, as a share of the rows that templates give.
const PARAPHRASES: f64 = 0.25;

/// What examples are made from.
#[derive(Clone, Copy)]
pub enum Material<'a> {
    /// A file of templates, and a teacher to paraphrase them.
    Templates(&'a Path, Option<&'a Teacher<'a>>),
    /// A file of the user's own examples, which the teacher grows.
    Examples(&'a Path, &'a Teacher<'a>),
    /// The tools' schemas alone.
    Schemas(&'a Teacher<'a>),
}

#[derive(Clone)]
pub struct SynthOptions {
    pub tools: Vec<Tool>,
    /// How many examples to try for.
    pub count: usize,
    pub test_share: f64,
    /// The most tools that a row offers.
    pub max_tools: usize,
    pub seed: u64,
    pub round: Round,
}

/// A round after the default one makes other examples under the same split, and none for the test.
#[derive(Clone, Default)]
pub struct Round {
    pub number: usize,
    /// The share of misses, by the tool to call, or by the empty name where none is. Those that are missed get more examples.
    pub misses: BTreeMap<String, f64>,
    /// The phrasings of the test set, of which no example may be a near-copy.
    pub held_out: Vec<String>,
}

/// An example that has passed its checks.
#[derive(Clone)]
struct Draft {
    /// Of the tools, it has only those that must be on offer.
    conversation: Conversation,
    /// The first request without its argument values.
    phrasing: String,
    /// What a right last reply holds.
    contains: Vec<String>,
    is_test: bool,
    category: String,
    origin: Value,
}

/// Why an example is not used, and the detail.
type Rejection = (String, String);

/// Writes [`TRAIN_FILE`] and [`TEST_FILE`] into `batch`. `progress` gets the number of a teacher's answers so far, and the total.
pub fn synthesize(
    material: Material,
    options: &SynthOptions,
    batch: &mut Batch,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<SynthReport> {
    let tools = ToolSet::new(&options.tools);
    let mut rows = Rows::new(options, &tools, batch)?;
    match material {
        Material::Templates(path, teacher) => {
            let templates = Templates::read(path, options, &tools)?;
            templates.fill_all(&mut rows)?;
            if let Some(teacher) = teacher {
                let count = (options.count as f64 * PARAPHRASES).ceil() as usize;
                teacher.paraphrase(&templates, count, &mut rows, progress)?;
            }
        }
        Material::Examples(path, teacher) => {
            let examples = Examples::read(path, options, &tools)?;
            examples.drafts.iter().try_for_each(|draft| rows.add(draft.clone()))?;
            teacher.paraphrase(&examples, options.count, &mut rows, progress)?;
        }
        Material::Schemas(teacher) => teacher.write(&mut rows, progress)?,
    }
    rows.finish()
}

impl SynthOptions {
    /// A random stream for one purpose, so that its draws do not shift another's.
    fn random(&self, stream: usize) -> ChaCha8Rng {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(stream as u64);
        random
    }

    /// The stream of a text's hash, which starts from `start`.
    fn random_for(&self, text: &str, start: usize) -> ChaCha8Rng {
        self.random(text.bytes().fold(start, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into())))
    }
}

impl Round {
    /// A tool that is always right still gets this share of the examples of one that is always missed.
    const LEAST_WEIGHT: f64 = 0.2;

    /// The first of the round's own random streams, and of its numbers for a teacher's answers.
    fn start(&self) -> usize {
        self.number << 24
    }

    /// From 0 to 1, for an example that calls these tools.
    fn weight(&self, called: &[&str]) -> f64 {
        let names = if called.is_empty() { &[""] } else { called };
        let missed = names.iter().filter_map(|&name| self.misses.get(name).copied()).fold(0.0, f64::max);
        if self.misses.is_empty() { 1.0 } else { Self::LEAST_WEIGHT + (1.0 - Self::LEAST_WEIGHT) * missed }
    }
}
