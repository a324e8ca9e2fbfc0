//! What `prepare`, and every command that prepares, says of the data.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;
use tooltune_data::{Overlap, Prepared, Summary};

use crate::base_model::BaseModel;
use crate::config::Config;
use crate::sharing::Sharing;
use crate::ui::{counted, printable};
use crate::{suites, training};

const MOST_SOURCES_SHOWN: usize = 12;
const BAR_WIDTH: usize = 30;

#[derive(Serialize)]
pub struct DataReport {
    #[serde(flatten)]
    pub summary: Summary,
    sharing: Sharing,
    /// By suite, its requests that are in the training data.
    overlap: BTreeMap<String, Vec<Overlap>>,
    fingerprint: String,
    dir: PathBuf,
    dropped_file: PathBuf,
    reused: bool,
    revisions: BTreeMap<String, String>,
    pub exported: Option<PathBuf>,
}

impl DataReport {
    pub fn new(config: &Config, model: &BaseModel, prepared: &Prepared) -> Result<Self> {
        let settings = training::settings(config, model, prepared);
        let (mut summary, sharing) = (prepared.summary.clone(), Sharing::of(prepared, &settings)?);
        summary.advice.extend(sharing.advice(prepared, settings)?);
        Ok(Self {
            summary,
            sharing,
            overlap: suites::overlap(config, prepared)?,
            fingerprint: prepared.fingerprint.clone(),
            dir: prepared.dir.clone(),
            dropped_file: prepared.dropped_file(),
            reused: prepared.reused,
            revisions: prepared.revisions.clone(),
            exported: None,
        })
    }

    fn sources(&self) -> Vec<String> {
        let sources = &self.summary.sources;
        let shown = if sources.len() > 1 { &sources[..sources.len().min(MOST_SOURCES_SHOWN)] } else { &[] };
        let mut lines = Vec::from_iter(shown.iter().map(|source| {
            let dropped = if source.dropped.is_empty() {
                String::new()
            } else {
                format!(" ({})", listed(&source.dropped))
            };
            format!(
                "{:>7} of {:<7} {}{dropped}",
                count(source.rows_kept),
                count(source.rows_read),
                source.source
            )
        }));
        let more = sources.len().saturating_sub(MOST_SOURCES_SHOWN);
        lines.extend((more > 0).then(|| format!("and {more} more files, which --json lists")));
        lines
    }

    fn changes(&self) -> Vec<String> {
        let Summary { dropped, samples, repaired, augmented, unseen_tools, .. } = &self.summary;
        let mut lines = Vec::new();
        for (reason, &rows) in dropped {
            let sample = samples.iter().find(|row| row.reason == *reason);
            lines.extend(
                sample.map(|sample| format!("dropped {} as {reason}, such as {sample}", count(rows))),
            );
        }
        lines.extend((!repaired.is_empty()).then(|| format!("repaired {}", listed(repaired))));
        lines.extend((!augmented.is_empty()).then(|| format!("augmented {}", listed(augmented))));
        lines.extend(
            (!unseen_tools.is_empty())
                .then(|| format!("kept {} out of training", counted(unseen_tools.len(), "tool"))),
        );
        lines
    }

    fn sizes(&self) -> Vec<String> {
        let summary = &self.summary;
        let mut lines = vec![format!(
            "{}, {} tokens, {} of them learned; {}, {:.1}% full",
            counted(summary.examples, "example"),
            count(summary.tokens),
            count(summary.labelled_tokens),
            counted(summary.packs, "pack"),
            100.0 * summary.fill
        )];
        let tallest = summary.lengths.iter().map(|bucket| bucket.examples).max().unwrap_or(1);
        lines.extend(summary.lengths.iter().map(|bucket| {
            let bar = "█".repeat((BAR_WIDTH * bucket.examples).div_ceil(tallest));
            format!("  up to {:>6} tokens {:>7} {bar}", count(bucket.up_to), count(bucket.examples))
        }));
        lines.push(self.sharing.to_string());
        lines.extend((summary.turns > 0).then(|| {
            let share = 100.0 * summary.turns_without_call as f64 / summary.turns as f64;
            format!(
                "{share:.0}% of the {} with tools on offer get no call",
                counted(summary.turns, "request")
            )
        }));
        lines
    }

    fn overlaps(&self) -> impl Iterator<Item = String> {
        self.overlap.iter().map(|(suite, found)| match found.first() {
            None => format!("no request of {suite} is in the training data"),
            Some(Overlap { source, row, .. }) => format!(
                "{} requests of {suite} are in the training data, as in {source}, row {row}: its score will flatter the model",
                count(found.len())
            ),
        })
    }
}

fn count(number: usize) -> String {
    HumanCount(number as u64).to_string()
}

fn listed(counts: &BTreeMap<impl fmt::Display, usize>) -> String {
    Vec::from_iter(counts.iter().map(|(name, &rows)| format!("{} {name}", count(rows)))).join(", ")
}

impl fmt::Display for DataReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = &self.summary;
        let [kept, read, held_out] = [summary.rows_kept, summary.rows_read, summary.rows_held_out].map(count);
        write!(f, "Data: kept {kept} of {read} rows, and held {held_out} of those out")?;
        let place =
            format!("{} {}", if self.reused { "reused from" } else { "stored in" }, self.dir.display());
        let lines =
            [self.sources(), self.changes(), self.sizes(), self.overlaps().collect(), vec![place]].concat();
        lines.iter().try_for_each(|line| write!(f, "\n  {}", printable(line)))?;
        summary.advice.iter().try_for_each(|advice| write!(f, "\nAdvice: {}", printable(advice)))
    }
}
