//! Examples that a larger model writes.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;

use rand::RngExt;
use serde_json::json;
use tooltune_chat::{Answerer, Tool};
use tooltune_client::Served;

use super::journal::Journal;
use super::lesson::{Kind, TeacherRequest};
use super::{Draft, SynthData, SynthOptions};
use crate::{AgentError, Result};

pub struct Teacher<'a> {
    pub model: &'a Served,
    /// What the rows call it.
    pub name: &'a str,
    /// At least one.
    pub kinds: &'a [Kind],
    /// Requests at a time.
    pub concurrency: usize,
    /// Keeps the answers, so that none is asked for twice.
    pub journal: &'a Path,
}

/// `progress` gets the answers that there are, and how many are wanted.
pub fn from_teacher(
    teacher: &Teacher,
    options: &SynthOptions,
    progress: impl FnMut(usize, usize),
) -> Result<SynthData> {
    let tools = Vec::from_iter(options.tools.iter().map(Tool::definition));
    let asked = json!({"teacher": teacher.name, "kinds": teacher.kinds, "seed": options.seed, "max_tools": options.max_tools, "tools": tools});
    let mut journal = Journal::open(teacher.journal, asked)?;
    ask_for_the_rest(teacher, options, &mut journal, progress)?;

    let (mut made, mut drafts) = (SynthData::default(), Vec::new());
    for (&number, text) in journal.answers.range(..options.count) {
        let lesson = TeacherRequest::numbered(number, teacher.kinds, options);
        let category = lesson.kind.name().to_owned();
        match lesson.read(text) {
            Ok((conversation, phrasing)) => {
                // By the phrasing, so that its rows are all on one side.
                let stream = phrasing
                    .bytes()
                    .fold(0usize, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into()));
                let is_test = options.random(stream).random_bool(options.test_share);
                let origin = json!({"made_by": "model-written", "teacher": teacher.name, "number": number});
                drafts.push(Draft { conversation, phrasing, is_test, category, origin });
            }
            Err((reason, problem)) => made.reject(reason, format!("answer {number}: {problem}")),
        }
    }
    made.take(drafts);
    Ok(made)
}

/// After a failure nothing more is asked, but what is on its way is still kept.
fn ask_for_the_rest(
    teacher: &Teacher,
    options: &SynthOptions,
    journal: &mut Journal,
    mut progress: impl FnMut(usize, usize),
) -> Result<()> {
    let open = Vec::from_iter((0..options.count).filter(|number| !journal.answers.contains_key(number)));
    let (next, (sender, answers)) = (AtomicUsize::new(0), mpsc::channel());
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, teacher.concurrency) {
            let (open, next) = (&open, &next);
            scope.spawn(move || {
                while let Some(&number) = open.get(next.fetch_add(1, Relaxed)) {
                    let prompt = TeacherRequest::numbered(number, teacher.kinds, options).prompt();
                    let answer =
                        teacher.model.ask_with_seed(&prompt, options.random(number).random_range(0..1 << 31));
                    let has_failed = answer.is_err();
                    if sender.send((number, answer)).is_err() || has_failed {
                        next.store(open.len(), Relaxed);
                    }
                }
            });
        }
        let (mut done, mut ending) = (options.count - open.len(), Ok(()));
        for (number, answer) in answers {
            match answer {
                Ok(answer) => {
                    journal.record(number, answer.text)?;
                    done += 1;
                    progress(done, options.count);
                }
                Err(error) => {
                    let cause = format!(
                        "{error}. Its answers so far are kept, and the same command goes on from them"
                    );
                    ending = Err(AgentError::Unanswered { model: teacher.model.name(), cause });
                }
            }
        }
        ending
    })
}
