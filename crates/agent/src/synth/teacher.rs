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
use super::teacher_request::{Kind, TeacherRequest};
use super::{Draft, SynthData, SynthOptions};
use crate::{AgentError, Result};

pub struct Teacher<'a> {
    pub model: &'a Served,
    /// The teacher's name in each row's `origin`.
    pub name: &'a str,
    /// The kinds of example to ask for; at least one.
    pub kinds: &'a [Kind],
    /// How many requests are in flight at a time.
    pub concurrency: usize,
    /// The file that keeps the answers, so that none is asked for twice.
    pub journal: &'a Path,
}

/// Makes examples with a teacher model. `progress` gets the number of answers so far, and the total.
pub fn from_teacher(
    teacher: &Teacher,
    options: &SynthOptions,
    progress: impl FnMut(usize, usize),
) -> Result<SynthData> {
    let tools = Vec::from_iter(options.tools.iter().map(Tool::definition));
    let asked = json!({"teacher": teacher.name, "kinds": teacher.kinds, "seed": options.seed, "max_tools": options.max_tools, "tools": tools});
    let mut journal = Journal::open(teacher.journal, asked)?;
    request_missing(teacher, options, &mut journal, progress)?;

    let (mut data, mut drafts) = (SynthData::default(), Vec::new());
    for (&number, text) in journal.answers.range(..options.count) {
        let request = TeacherRequest::numbered(number, teacher.kinds, options);
        let category = request.kind.name().to_owned();
        match request.read(text) {
            Ok((conversation, phrasing)) => {
                // Split by a hash of the phrasing, so that its rows are all in train or all in test.
                let stream = phrasing
                    .bytes()
                    .fold(0usize, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into()));
                let is_test = options.random(stream).random_bool(options.test_share);
                let origin = json!({"made_by": "model-written", "teacher": teacher.name, "number": number});
                drafts.push(Draft { conversation, phrasing, is_test, category, origin });
            }
            Err((reason, problem)) => data.reject(reason, format!("answer {number}: {problem}")),
        }
    }
    data.add(drafts);
    Ok(data)
}

/// Requests the answers that the journal lacks. A failure stops new requests; those in flight are still recorded.
fn request_missing(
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
