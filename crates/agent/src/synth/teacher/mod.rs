//! Examples that a model helps to write. The program draws the calls and checks the words, so that the teacher may be small.

mod draw;
mod interview;
mod journal;
mod paraphrase;
mod prompts;
mod written;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tooltune_chat::{Answerer, Tool, ToolRunner};
use tooltune_client::{ClientError, Served};

use super::{Draft, Rejection, Rows, SynthOptions};
use crate::{AgentError, Result};
use interview::Interview;
use journal::Journal;
use paraphrase::Paraphrase;
use written::{Assignment, Written};

const JOURNAL: &str = ".teacher.jsonl";
const PARAPHRASE_JOURNAL: &str = ".paraphrases.jsonl";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Explicit,
    Natural,
    NoTool,
    CloseChoice,
    Parallel,
    MultiTurn,
    MissingValue,
    Refusal,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Explicit,
        Self::Natural,
        Self::NoTool,
        Self::CloseChoice,
        Self::Parallel,
        Self::MultiTurn,
        Self::MissingValue,
        Self::Refusal,
    ];

    pub fn name(self) -> &'static str {
        [
            "explicit",
            "natural",
            "no-tool",
            "close-choice",
            "parallel",
            "multi-turn",
            "missing-value",
            "refusal",
        ][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Teacher<'a> {
    pub model: &'a Served,
    /// The kinds of example to write. If empty, those that the folder's answers were written for, or else all.
    pub kinds: &'a [Kind],
    /// How many requests are in flight at a time.
    pub concurrency: usize,
    /// The folder that keeps the answers, so that none is asked for twice.
    pub folder: &'a Path,
    /// Gives the results of the tools that it may run.
    pub runner: Option<&'a dyn ToolRunner>,
    /// Stop after this many new answers, as to time them.
    pub most_new_answers: usize,
}

/// Examples for a teacher to say in other words.
pub(super) trait Originals: Sync {
    const GET_NEW_VALUES: bool;

    /// All that [`Self::original`] depends on, besides the tools and the seed.
    fn identity(&self) -> Value;

    fn original(&self, number: usize) -> Result<Draft>;
}

/// Why an example was not finished.
enum Failure {
    Rejected(Rejection),
    Unanswered(ClientError),
    Invalid(AgentError),
}

/// What the journal has of an example that the teacher failed.
#[derive(Serialize, Deserialize)]
struct Rejected {
    rejected: Rejection,
}

impl Teacher<'_> {
    /// Each tool gets each kind in turn, whatever the count, so a longer run extends a shorter.
    pub(super) fn write(&self, rows: &mut Rows, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        let (options, tools, path) = (rows.options, rows.tools, self.folder.join(JOURNAL));
        let earlier = || serde_json::from_value::<Vec<Kind>>(Journal::asked(&path)["kinds"].clone()).ok();
        let kinds = Some(self.kinds.to_vec()).into_iter().chain(earlier()).find(|kinds| !kinds.is_empty());
        let kinds = kinds.unwrap_or(Kind::ALL.into());
        let assignment = |number| Assignment::numbered(number, &kinds, tools);
        let is_wanted = |&number: &usize| {
            options.random(!number).random_bool(options.round.weight(&assignment(number).called()))
        };
        let numbers = Vec::from_iter((options.round.start()..).filter(is_wanted).take(options.count));
        let interview = Interview::new(self, options, tools, kinds.len());
        let journal = Journal::open(&path, self.asked(options, "kinds", json!(kinds)))?;
        let ask = |number| interview.write(number, &assignment(number)).map(|written| json!(written));
        let read = |number, text: &str| {
            Ok(prompts::read_json::<Written>(text)
                .and_then(|written| written.draft(&assignment(number), options, tools)))
        };
        self.collect(journal, &numbers, &ask, read, rows, progress)
    }

    pub(super) fn paraphrase<O: Originals>(
        &self,
        originals: &O,
        count: usize,
        rows: &mut Rows,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<()> {
        let (options, tools) = (rows.options, rows.tools);
        let numbers = Vec::from_iter((options.round.start()..).take(count));
        let interview = Interview::new(self, options, tools, Kind::ALL.len());
        let asked = self.asked(options, "originals", originals.identity());
        let journal = Journal::open(&self.folder.join(PARAPHRASE_JOURNAL), asked)?;
        let ask = |number| {
            let original = originals.original(number).map_err(Failure::Invalid)?;
            Paraphrase::ask(&interview, number, original, O::GET_NEW_VALUES)
                .map(|paraphrase| json!(paraphrase))
        };
        let read = |number, text: &str| {
            let original = originals.original(number)?;
            Ok(prompts::read_json::<Paraphrase>(text)
                .and_then(|paraphrase| paraphrase.draft(original, tools)))
        };
        self.collect(journal, &numbers, &ask, read, rows, progress)
    }

    /// A journal's header: all that its answers depend on.
    fn asked(&self, options: &SynthOptions, key: &str, value: Value) -> Value {
        let tools = Vec::from_iter(options.tools.iter().map(Tool::definition));
        json!({"teacher": self.model.name(), key: value, "seed": options.seed, "max_tools": options.max_tools, "tools": tools})
    }

    /// Asks for the answers that the journal lacks, and adds the examples of all.
    fn collect(
        &self,
        mut journal: Journal,
        numbers: &[usize],
        ask: &(dyn Fn(usize) -> Result<Value, Failure> + Sync),
        read: impl Fn(usize, &str) -> Result<Result<Draft, Rejection>>,
        rows: &mut Rows,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<()> {
        let mut open =
            Vec::from_iter(numbers.iter().copied().filter(|number| !journal.answers.contains_key(number)));
        let earlier = numbers.len() - open.len();
        open.truncate(self.most_new_answers);
        self.ask_all(&open, ask, &mut journal, &mut |done| progress(earlier + done, earlier + open.len()))?;
        let report = &mut rows.report;
        (report.answers_wanted, report.answers, report.new_answers) =
            (numbers.len(), earlier + open.len(), open.len());

        for (&number, text) in numbers.iter().filter_map(|number| journal.answers.get_key_value(number)) {
            let rejected = serde_json::from_str(text).map(|Rejected { rejected }| Err(rejected));
            match rejected.or_else(|_| read(number, text))? {
                Ok(draft) => {
                    let origin =
                        json!({"made_by": "model-written", "teacher": self.model.name(), "number": number});
                    rows.add(Draft { origin, ..draft })?;
                }
                Err((reason, problem)) => rows.reject((reason, format!("answer {number}: {problem}"))),
            }
        }
        Ok(())
    }

    /// A failure stops new requests; those in flight are still recorded.
    fn ask_all(
        &self,
        numbers: &[usize],
        ask: &(dyn Fn(usize) -> Result<Value, Failure> + Sync),
        journal: &mut Journal,
        progress: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let (next, (sender, answers)) = (AtomicUsize::new(0), mpsc::channel());
        let answer = |number| match ask(number) {
            Ok(answer) => Ok(answer),
            Err(Failure::Rejected(rejected)) => Ok(json!(Rejected { rejected })),
            Err(Failure::Invalid(error)) => Err(error),
            Err(Failure::Unanswered(error)) => {
                let cause =
                    format!("{error}. Its answers so far are kept, and the same command goes on from them");
                Err(AgentError::Unanswered { model: self.model.name(), cause })
            }
        };
        thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, self.concurrency) {
                let (next, answer) = (&next, &answer);
                scope.spawn(move || {
                    while let Some(&number) = numbers.get(next.fetch_add(1, Relaxed)) {
                        let answer = answer(number);
                        let has_failed = answer.is_err();
                        if sender.send((number, answer)).is_err() || has_failed {
                            next.store(numbers.len(), Relaxed);
                        }
                    }
                });
            }
            let (mut done, mut ending) = (0, Ok(()));
            for (number, answer) in answers {
                match answer {
                    Ok(answer) => {
                        journal.record(number, answer.to_string())?;
                        done += 1;
                        progress(done);
                    }
                    Err(error) => ending = Err(error),
                }
            }
            ending
        })
    }
}

fn rejection(reason: &str, detail: impl ToString) -> Rejection {
    (reason.to_owned(), detail.to_string())
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}
