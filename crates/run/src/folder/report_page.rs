//! A run's `report.html`, and `report.json`, which keeps what the page needs besides the metrics.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tooltune_data::Summary;
use tooltune_eval::{Evaluation, Report};
use tooltune_files::{Batch, Folder, write_file};
use tooltune_weights::read_json;

use super::adapter::StoredAdapter;
use super::dir::RunDir;
use super::local_paths::LocalPaths;
use super::migration;
use crate::config::{Config, key};

pub const PAGE: &str = "report.html";
pub const CONTENTS: &str = "report.json";
const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    version: u64,
    data: Option<Summary>,
    evaluations: Vec<Evaluation>,
}

pub struct ReportPage<'a>(pub &'a Config);

impl ReportPage<'_> {
    pub fn path(&self) -> PathBuf {
        self.0.train.out.join(PAGE)
    }

    /// Fails if `report.json` cannot be read, or the page is the user's.
    pub fn check(&self, force: bool) -> Result<()> {
        self.load()?;
        migration::adopt_page(&self.0.train.out, PAGE)?;
        Ok(Batch::new(&self.0.train.out, force).check([PAGE])?)
    }

    /// The evaluations that this very adapter has earned, in our engine or served.
    pub fn evaluations_of(&self, adapter: &StoredAdapter) -> Result<Vec<Evaluation>> {
        let mut all = self.load()?.evaluations;
        all.retain(|one| {
            one.results.tuned.iter().any(|tuned| tuned.source.adapter.as_ref() == Some(&adapter.id))
        });
        Ok(all)
    }

    /// The summary of the data that the run began with.
    pub fn data(&self) -> Result<Option<Summary>> {
        Ok(self.load()?.data)
    }

    pub fn set_data(&self, summary: &Summary, force: bool) -> Result<()> {
        self.update(&Folder::lock(&self.0.train.out)?, force, |contents| {
            contents.data = Some(summary.clone())
        })
    }

    /// The evaluation replaces an earlier one of the same questions and models. `run` is the run's locked folder.
    pub fn add(&self, run: &Folder, evaluation: Evaluation, force: bool) -> Result<()> {
        let evaluation = without_local_paths(self.0, &evaluation)?;
        self.update(run, force, |contents| {
            contents.evaluations.retain(|earlier| !earlier.results.is_repeated_by(&evaluation.results));
            contents.evaluations.push(evaluation);
        })
    }

    /// Draws the curves up to the last step on record.
    pub fn refresh(&self) -> Result<()> {
        let run = Folder::lock(&self.0.train.out)?;
        self.write_page(&run, without_local_paths(self.0, &self.load()?)?, false)
    }

    fn load(&self) -> Result<Contents> {
        let path = self.0.train.out.join(CONTENTS);
        if !path.exists() {
            return Ok(Contents { version: VERSION, ..Contents::default() });
        }
        let damaged = || format!("{} is damaged; delete it to start the report afresh", path.display());
        let stored: Value = read_json(&path).with_context(damaged)?;
        let version = stored["version"].as_u64().unwrap_or(VERSION);
        ensure!(
            version == VERSION,
            "{} has version {version}, and this tune reads version {VERSION}; use a newer tune",
            path.display()
        );
        let mut contents: Contents = serde_json::from_value(stored).with_context(damaged)?;
        let run = RunDir::of(self.0);
        contents
            .evaluations
            .iter_mut()
            .for_each(|evaluation| migration::attribute(&mut evaluation.results, &run));
        Ok(contents)
    }

    fn update(&self, run: &Folder, force: bool, change: impl FnOnce(&mut Contents)) -> Result<()> {
        let mut contents = self.load()?;
        change(&mut contents);
        let contents = without_local_paths(self.0, &contents)?;
        write_file(&self.0.train.out.join(CONTENTS), &serde_json::to_vec(&contents)?)?;
        self.write_page(run, contents, force)
    }

    fn write_page(
        &self,
        run: &Folder,
        Contents { data, evaluations, .. }: Contents,
        force: bool,
    ) -> Result<()> {
        let Config { model, lora, train, values, .. } = self.0;
        let out = &train.out;
        let curves = RunDir::of(self.0).curves();
        let facts = [
            (
                "model",
                LocalPaths::of(self.0).shorten(&model.id).split('@').next().unwrap_or_default().to_owned(),
            ),
            ("base", values.text(key::model::base).unwrap_or_default().to_owned()),
            ("adapters", format!("rank {}, alpha {}", lora.r, lora.alpha)),
            ("learning rate", train.lr.map_or(String::new(), |lr| format!("{lr:e}"))),
            ("steps", curves.steps().to_string()),
        ];
        let facts = facts.map(|(name, value)| (name.to_owned(), value)).into();
        let title = out.file_name().map_or("run".into(), |name| name.to_string_lossy().into_owned());
        let mut batch = Batch::new(out, force);
        batch.write(PAGE, Report { title, facts, curves, data, evaluations }.to_html())?;
        Ok(batch.commit_in(run)?)
    }
}

/// A page of one evaluation that belongs to no run.
pub fn page_alone(config: &Config, evaluation: &Evaluation) -> Result<String> {
    let evaluations = vec![without_local_paths(config, evaluation)?];
    Ok(Report { title: "Tool calling".into(), evaluations, ..Report::default() }.to_html())
}

fn without_local_paths<T: Serialize + DeserializeOwned>(config: &Config, part: &T) -> Result<T> {
    let mut value = serde_json::to_value(part)?;
    LocalPaths::of(config).shorten_in_report(&mut value);
    Ok(serde_json::from_value(value)?)
}
