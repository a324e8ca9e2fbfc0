//! A run's `report.html`, and `report.json`, which keeps what the page needs besides the metrics.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tooltune_data::Summary;
use tooltune_eval::{Curves, Evaluation, Report, Results};
use tooltune_train::Output;
use tooltune_weights::{read_json, write_file};

use crate::config::Config;

pub const PAGE: &str = "report.html";
pub const CONTENTS: &str = "report.json";
const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    version: u64,
    data: Option<Summary>,
    evaluations: Vec<Evaluation>,
}

pub struct RunReport<'a>(pub &'a Config);

impl RunReport<'_> {
    pub fn page(&self) -> PathBuf {
        self.0.out.join(PAGE)
    }

    /// Fails if what is there could not be added to.
    pub fn check(&self) -> Result<()> {
        self.load().map(drop)
    }

    pub fn results(&self) -> Result<Vec<Results>> {
        Ok(self.load()?.evaluations.into_iter().map(|evaluation| evaluation.results).collect())
    }

    /// The summary of the data that the run began with.
    pub fn data(&self) -> Result<Option<Summary>> {
        Ok(self.load()?.data)
    }

    pub fn set_data(&self, summary: &Summary) -> Result<()> {
        self.update(|contents| contents.data = Some(summary.clone()))
    }

    /// It takes the place of an earlier one of the same suite and models.
    pub fn add(&self, evaluation: Evaluation) -> Result<()> {
        self.update(|contents| {
            contents.evaluations.retain(|earlier| !earlier.results.is_repeated_by(&evaluation.results));
            contents.evaluations.push(evaluation);
        })
    }

    /// Draws the curves up to the last step on record.
    pub fn refresh(&self) -> Result<()> {
        self.write_page(self.load()?)
    }

    fn load(&self) -> Result<Contents> {
        let path = self.0.out.join(CONTENTS);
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
        serde_json::from_value(stored).with_context(damaged)
    }

    fn update(&self, change: impl FnOnce(&mut Contents)) -> Result<()> {
        let mut contents = self.load()?;
        change(&mut contents);
        write_file(&self.0.out.join(CONTENTS), &serde_json::to_vec(&contents)?)?;
        self.write_page(contents)
    }

    fn write_page(&self, Contents { data, evaluations, .. }: Contents) -> Result<()> {
        let Config { model, lora, train, values, out, .. } = self.0;
        let metrics = File::open(Output(out).metrics()).map(BufReader::new);
        let lines = metrics.into_iter().flat_map(|file| file.lines().map_while(Result::ok));
        let curves: Curves = lines.filter_map(|line| serde_json::from_str(&line).ok()).collect();
        let facts = [
            ("model", model.id.split('@').next().unwrap_or_default().to_owned()),
            ("base", values.text("model.base").unwrap_or_default().to_owned()),
            ("adapters", format!("rank {}, alpha {}", lora.r, lora.alpha)),
            ("learning rate", train.lr.map_or(String::new(), |lr| format!("{lr:e}"))),
            ("steps", curves.steps().to_string()),
        ];
        let facts = facts.map(|(name, value)| (name.to_owned(), value)).into();
        let title = out.file_name().map_or("run".into(), |name| name.to_string_lossy().into_owned());
        Ok(write_file(&self.page(), Report { title, facts, curves, data, evaluations }.to_html().as_bytes())?)
    }
}

/// A page of one evaluation that belongs to no run.
pub fn write_alone(path: &Path, evaluation: Evaluation) -> Result<()> {
    let report = Report { title: "Tool calling".into(), evaluations: vec![evaluation], ..Report::default() };
    Ok(write_file(path, report.to_html().as_bytes())?)
}
