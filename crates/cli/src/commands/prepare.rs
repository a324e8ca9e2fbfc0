use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;
use tooltune_data::{DroppedRow, Options, Prepared, Progress, Summary};

use crate::args::Common;
use crate::base_model::BaseModel;
use crate::config::{Config, Resolved, pinned};
use crate::ui::{self, Tasks};

const STORES: &str = "datasets/prepared";

pub fn main(common: &Common) -> Result<()> {
    let config = common.load_config()?;
    let (_, prepared) = prepare(&config, &config.resolved)?;
    ui::report(&Report::of(&prepared), common.json)
}

/// Prepares the config's data for its model, from the revisions in `pins` where it has any.
pub fn prepare(config: &Config, pins: &Resolved) -> Result<(BaseModel, Prepared)> {
    let model = BaseModel::open(&pinned(&config.model.id, &pins.model_revisions), config.model.format)?;
    let data = &config.data;
    let pin = |spec: &String| pinned(spec, &pins.data_revisions);
    let options = Options {
        sources: data.sources.iter().map(pin).collect(),
        eval_sources: data.eval_sources.iter().map(pin).collect(),
        format: model.format,
        tokenizer: model.tokenizer.clone(),
        max_len: data.max_len,
        max_example_len: data.max_example_len,
        holdout: data.holdout,
        dedupe: data.dedupe,
        seed: config.train.seed,
        root: STORES.into(),
    };
    let tasks = Tasks::default();
    let progress = move |progress| match progress {
        Progress::Download(download) => tasks.show_download(download),
        Progress::Rows { source, done, total } => tasks.show(&format!("Reading {source}"), done, total),
    };
    let mut prepared = tooltune_data::prepare(&options, Arc::new(progress))?;

    // Revisions go by the names in the config, so that the next run finds them.
    let revision = |spec: &String| Some((spec.clone(), prepared.revisions.get(&pin(spec))?.clone()));
    prepared.revisions = data.sources.iter().chain(&data.eval_sources).filter_map(revision).collect();
    Ok((model, prepared))
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    summary: Summary,
    fingerprint: String,
    dir: PathBuf,
    reused: bool,
    revisions: BTreeMap<String, String>,
    /// The first row dropped for each reason.
    #[serde(skip)]
    samples: Vec<DroppedRow>,
}

impl Report {
    pub fn of(prepared: &Prepared) -> Self {
        let first = |reason| prepared.dropped.iter().find(|row| row.reason == reason).cloned();
        Self {
            summary: prepared.summary.clone(),
            fingerprint: prepared.fingerprint.clone(),
            dir: prepared.dir.clone(),
            reused: prepared.reused,
            revisions: prepared.revisions.clone(),
            samples: prepared.summary.dropped.keys().copied().filter_map(first).collect(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (summary, count) = (&self.summary, |n: usize| HumanCount(n as u64));
        writeln!(
            f,
            "Data: kept {} of {} rows, and held {} of those out",
            count(summary.rows_kept),
            count(summary.rows_read),
            count(summary.rows_held_out)
        )?;
        for row in &self.samples {
            let sample = ui::printable(&row.to_string());
            writeln!(
                f,
                "  dropped {} as {}, such as {sample}",
                count(summary.dropped[&row.reason]),
                row.reason
            )?;
        }
        for (repair, &rows) in &summary.repaired {
            writeln!(f, "  repaired {}: {repair}", count(rows))?;
        }
        writeln!(
            f,
            "  {} tokens, {} of them learned; {} packs, {:.1}% full",
            count(summary.tokens),
            count(summary.labelled_tokens),
            count(summary.packs),
            100.0 * summary.fill
        )?;
        write!(f, "  {} {}", if self.reused { "reused from" } else { "stored in" }, self.dir.display())
    }
}
