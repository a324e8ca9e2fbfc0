//! How long `tune teach` will take, from the teacher's first answers and the plan of a run on them.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::HumanDuration;
use tooltune_agent::Teacher;

use super::Course;
use super::rounds::FURTHER_EXAMPLES;

/// The answers that are timed. They are kept, like any others.
const TIMED_ANSWERS: usize = 16;

impl Course<'_> {
    pub(super) fn estimate(&self) -> Result<String> {
        let (started, teacher) = (
            Instant::now(),
            self.teacher.map(|teacher| Teacher { most_new_answers: TIMED_ANSWERS, ..teacher }),
        );
        let sample = self.synthesize(&self.options, teacher.as_ref(), self.data)?;
        let an_answer = started.elapsed().as_secs_f64() / sample.new_answers.max(1) as f64;
        let further = FURTHER_EXAMPLES * (self.args.rounds - 1) as f64;
        let answers =
            (sample.answers_wanted - sample.answers) as f64 + further * sample.answers_wanted as f64;
        let mut parts = Vec::from_iter(
            (sample.new_answers > 0 && answers > 0.0).then_some((answers * an_answer, "for the teacher")),
        );

        let planned =
            (sample.train_rows > 0).then(|| self.open_run(1, self.data, None, false)?.plan()).transpose()?;
        let growth = if self.args.templates.is_some() {
            1.0
        } else {
            sample.answers_wanted as f64 / sample.answers as f64
        };
        let training = planned.and_then(|plan| plan.data?.seconds);
        parts.extend(training.map(|seconds| (seconds * growth * (1.0 + further), "to train")));

        let shown = |seconds| HumanDuration(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        let mut parts = Vec::from_iter(
            parts.into_iter().map(|(seconds, work)| format!("about {} {work}", shown(seconds))),
        );
        parts.extend(training.is_none().then(|| "a time to train that cannot be told yet".to_owned()));
        Ok(format!(
            "This will take {}, and then Ollama's time to answer the test. The same command resumes.",
            parts.join(" and ")
        ))
    }
}
