//! Rounds of data and training. Between two, new examples of training's side show what the model misses: the test set is
//! asked only at the end.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use tooltune_agent::{Round, SynthOptions, SynthReport, TEST_FILE, TRAIN_FILE, Teacher};
use tooltune_client::Served;
use tooltune_data::read_json_rows;
use tooltune_eval::{Answers, Role, read_suite};
use tooltune_run::config::key;
use tooltune_run::reports::TrainReport;
use tooltune_run::{OutputFile, Progress, Run, TrainOptions, Unit, Variant};

use super::{Course, text};
use crate::commands::synth::{self, Report};
use crate::view::{progress, terminal, training};

/// The examples of each round after the first, and of the probe before it, as shares of `--count`.
pub(super) const FURTHER_EXAMPLES: f64 = 0.5;
const PROBE_EXAMPLES: f64 = 0.15;
const MISSES_FILE: &str = "misses.json";

#[derive(Serialize)]
pub(super) struct RoundReport {
    /// The share of misses that the data was made for, by tool.
    misses: BTreeMap<String, f64>,
    pub data: Report,
    train: TrainReport,
}

impl Course<'_> {
    /// Leaves the last round's model in Ollama, and returns its run.
    pub(super) fn train_all_rounds(&self) -> Result<(Run, Vec<RoundReport>)> {
        let (mut rounds, mut options) = (Vec::<RoundReport>::new(), self.options.clone());
        loop {
            let number = rounds.len() + 1;
            let dir =
                if number == 1 { self.data.to_owned() } else { self.data.join(format!("round-{number}")) };
            let data = Report::of(self.synthesize(&options, self.teacher.as_ref(), &dir)?, &dir)?;
            terminal::note(data.text());
            let has_test = rounds.first().map_or(&data, |first| &first.data).test.rows > 0;
            let mut run =
                self.open_run(number, &dir, rounds.last().map(|last| &*last.train.adapter), has_test)?;
            let train = run.train(TrainOptions { restart: self.args.restart, claims_later_files: true })?;
            terminal::note(training::text(&train));
            let was_finished = train.already_finished;
            rounds.push(RoundReport { misses: options.round.misses.clone(), data, train });
            if number == self.args.rounds {
                self.serve(&run, Variant::Final, &self.args.model)?;
                return Ok((run, rounds));
            }

            let tests = if has_test { read_json_rows(&self.data.join(TEST_FILE))? } else { Vec::new() };
            let held_out = tests.iter().filter_map(|row| row.value["origin"]["phrasing"].as_str());
            let probe = Round {
                number: 2 * number - 1,
                misses: BTreeMap::new(),
                held_out: held_out.map(str::to_owned).collect(),
            };
            let misses = self.misses(&run, &probe, was_finished)?;
            options = self.share(FURTHER_EXAMPLES, Round { number: 2 * number, misses, ..probe });
        }
    }

    pub(super) fn synthesize(
        &self,
        options: &SynthOptions,
        teacher: Option<&Teacher>,
        dir: &Path,
    ) -> Result<SynthReport> {
        let material =
            synth::material(self.args.templates.as_deref(), self.args.examples.as_deref(), teacher);
        synth::write(material, options, dir, self.host.force)
    }

    /// The run of round `number` on the data in `dir`, which goes on from the `earlier` adapter.
    pub(super) fn open_run(
        &self,
        number: usize,
        dir: &Path,
        earlier: Option<&Path>,
        has_test: bool,
    ) -> Result<Run> {
        let mut source = self.source.clone();
        let out =
            if number == 1 { text(&self.run) } else { format!("{}-round-{number}", self.run.display()) };
        source.overrides.set(key::train::out, out)?;
        source.overrides.set(key::data::sources, text(&dir.join(TRAIN_FILE)))?;
        earlier.map_or(Ok(()), |adapter| source.overrides.set(key::lora::init, text(adapter)))?;
        let test = has_test.then(|| text(&self.data.join(TEST_FILE)));
        let suites = Vec::from_iter(test.into_iter().chain(self.args.suite.iter().cloned()));
        (!suites.is_empty()).then(|| source.overrides.set(key::eval::suites, suites)).transpose()?;
        Run::open(&source, self.host.clone())
    }

    fn share(&self, share: f64, round: Round) -> SynthOptions {
        SynthOptions {
            count: (self.options.count as f64 * share).ceil() as usize,
            round,
            ..self.options.clone()
        }
    }

    /// The share of misses, by the tool to call. It is saved, so that a resumed round gets the data that it began with.
    fn misses(&self, run: &Run, probe: &Round, was_finished: bool) -> Result<BTreeMap<String, f64>> {
        let dir = self.data.join(format!("probe-{}", probe.number.div_ceil(2)));
        let saved =
            fs::read(dir.join(MISSES_FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if let Some(misses) = saved.filter(|_| was_finished) {
            return Ok(misses);
        }
        let file = OutputFile::claim(&dir.join(MISSES_FILE), self.host.force, [])?;
        let made =
            self.synthesize(&self.share(PROBE_EXAMPLES, probe.clone()), self.teacher.as_ref(), &dir)?;
        let questions = read_suite(&text(&Report::of(made, &dir)?.train.file), None, &[])?.questions;
        self.serve(run, Variant::Final, &self.args.model)?;
        let model = Served::connect(&self.args.model, &self.ollama.settings(run.config().eval.max_tokens))?;
        let (title, total) = ("Finding what the model misses", questions.len() as u64);
        let mut show = |done| progress::show(Progress { title, unit: Unit::Items, done: done as u64, total });
        let answers = Answers::collect(Role::Tuned, &model, &questions, None, &mut show)?;

        let mut verdicts = BTreeMap::<String, Vec<bool>>::new();
        // Any text is right after a result, which shows nothing.
        for (question, is_right) in
            questions.iter().zip(answers.are_right()).filter(|(one, _)| one.expected.kind().is_some())
        {
            let tool = question.expected.calls().first().map(|call| call.name.clone());
            verdicts.entry(tool.unwrap_or_default()).or_default().push(is_right);
        }
        let missed =
            |all: Vec<bool>| all.iter().filter(|&is_right| !is_right).count() as f64 / all.len() as f64;
        let misses = BTreeMap::from_iter(verdicts.into_iter().map(|(tool, all)| (tool, missed(all))));
        file.write(serde_json::to_string_pretty(&misses)?)?;
        Ok(misses)
    }
}
