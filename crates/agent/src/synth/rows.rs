//! Writes examples to disk as they are made, less the repeats and the test rows that are phrased as in training.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tooltune_chat::{Dialect, Message};
use tooltune_data::{Phrasing, PrefixFilter};
use tooltune_files::{Batch, PendingFile};

use super::{Draft, Rejection, SynthOptions, ToolSet};
use crate::Result;

pub const TRAIN_FILE: &str = "train.jsonl";
pub const TEST_FILE: &str = "test.jsonl";

#[derive(Default)]
pub struct SynthReport {
    pub train_rows: usize,
    pub test_rows: usize,
    /// For each reason to reject, the count and the first case's detail.
    pub rejected: BTreeMap<String, (usize, String)>,
    /// The teacher's answers that the rows want, those that there are, and those that it gave just now.
    pub answers_wanted: usize,
    pub answers: usize,
    pub new_answers: usize,
}

pub(super) struct Rows<'a> {
    pub options: &'a SynthOptions,
    pub tools: &'a ToolSet<'a>,
    pub report: SynthReport,
    batch: &'a mut Batch,
    train: PendingFile,
    /// The test rows wait until all phrasings of training are known.
    tests: Vec<Draft>,
    trained: HashSet<Phrasing>,
    held_out: PrefixFilter,
    /// A hash of each row's requests.
    said: HashSet<u64>,
    /// Each tool as a row lists it.
    listed: Vec<String>,
    random: ChaCha8Rng,
}

impl<'a> Rows<'a> {
    pub fn new(options: &'a SynthOptions, tools: &'a ToolSet<'a>, batch: &'a mut Batch) -> Result<Self> {
        let listed = tools
            .all
            .iter()
            .map(|tool| json!({"type": "function", "function": tool.definition()}).to_string());
        Ok(Self {
            options,
            tools,
            report: SynthReport::default(),
            train: batch.create(TRAIN_FILE)?,
            batch,
            tests: Vec::new(),
            trained: HashSet::new(),
            held_out: PrefixFilter::new(&Vec::from_iter(options.round.held_out.iter().map(String::as_str))),
            said: HashSet::new(),
            listed: listed.collect(),
            random: options.random(usize::MAX),
        })
    }

    pub fn reject(&mut self, (reason, detail): Rejection) {
        self.report.rejected.entry(reason).or_insert((0, detail)).0 += 1;
    }

    pub fn add(&mut self, draft: Draft) -> Result<()> {
        let phrasing = Phrasing::of(&draft.phrasing);
        if draft.is_test {
            self.tests.extend((self.options.round.number == 0).then_some(draft));
        } else if self.held_out.has_near_copy_of(&phrasing) {
            self.reject(("phrased_as_in_test".into(), draft.phrasing));
        } else if let Some(line) = self.line(draft) {
            self.train.write(line.as_bytes())?;
            self.trained.insert(phrasing);
            self.report.train_rows += 1;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<SynthReport> {
        let tests = std::mem::take(&mut self.tests);
        let mut filter =
            PrefixFilter::new(&Vec::from_iter(tests.iter().map(|draft| draft.phrasing.as_str())));
        let leaked =
            HashSet::<usize>::from_iter(self.trained.iter().flat_map(|other| filter.take_near_copies(other)));
        let mut file = self.batch.create(TEST_FILE)?;
        for (number, draft) in tests.into_iter().enumerate() {
            if leaked.contains(&number) {
                self.reject(("phrased_as_in_training".into(), draft.conversation.requests().collect()));
            } else if let Some(line) = self.line(draft) {
                file.write(line.as_bytes())?;
                self.report.test_rows += 1;
            }
        }
        self.batch.add(self.train);
        if self.options.round.number == 0 {
            self.batch.add(file);
        }
        Ok(self.report)
    }

    /// The row in OpenAI's shape, or `None` for a repeat.
    fn line(
        &mut self,
        Draft { mut conversation, phrasing, contains, is_test, category, mut origin }: Draft,
    ) -> Option<String> {
        let requests = Vec::from_iter(conversation.requests()).join(" ");
        let said = Vec::from_iter(requests.to_lowercase().split_whitespace()).join(" ");
        if !self.said.insert(BuildHasherDefault::<DefaultHasher>::new().hash_one(said)) {
            self.reject(("repeat".into(), requests));
            return None;
        }
        let needed = std::mem::take(&mut conversation.tools);
        let is_result = |message: &Message| matches!(message, Message::ToolResult { .. });
        let messages = &mut conversation.messages;
        if is_test && contains.is_empty() && matches!(&messages[..], [.., last, _] if is_result(last)) {
            // Any text would pass as this reply to a result.
            messages.pop();
            while messages.pop_if(|last| is_result(last)).is_some() {}
        }
        let is_task = is_test && messages.iter().any(is_result);

        let mut row = Value::from(conversation.to_json(Dialect::OpenAi));
        origin["phrasing"] = phrasing.into();
        (row["category"], row["origin"]) = (category.into(), origin);
        if is_task {
            row["task"] = true.into();
        }
        if is_test && !contains.is_empty() {
            row["contains"] = contains.into();
        }
        let offered = self.tools.offer(&needed, self.options.max_tools, &mut self.random);
        let tools = Vec::from_iter(offered.into_iter().map(|place| self.listed[place].as_str())).join(",");
        let row = row.to_string();
        Some(format!("{},\"tools\":[{tools}]}}\n", &row[..row.len() - 1]))
    }
}
