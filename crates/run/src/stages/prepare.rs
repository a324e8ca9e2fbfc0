//! Downloads, checks, renders, tokenizes and packs the data.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tooltune_data::{Prepared, Split};

use crate::config::Config;
use crate::data::{store, suites};
use crate::hyperparameters;
use crate::model::base::BaseModel;
use crate::output_file::OutputFile;
use crate::reports::{DataReport, Sharing};
use crate::run::Run;
use crate::text::counted;

#[derive(Clone, Debug, Default)]
pub struct PrepareOptions {
    /// Also write the cleaned examples to this file, as OpenAI JSONL.
    pub export: Option<PathBuf>,
    /// Write only this split.
    pub split: Option<Split>,
}

impl Run {
    /// Prepares the data, or reuses an earlier store of the same inputs. Fetches no weights.
    pub fn prepare(&self, options: &PrepareOptions) -> Result<DataReport> {
        let (config, host) = (&self.config, &self.host);
        host.check_stop()?;
        if let Some(path) = &options.export {
            OutputFile::claim(path, host.force, config.data.inputs())?;
        }
        let (model, prepared) = store::for_training(config, host)?;
        let mut report = DataReport::new(config, &model, &prepared)?;
        if let Some(path) = &options.export {
            // Claimed again, since only now are the files of a folder known.
            let inputs = prepared.summary.sources.iter().map(|file| Path::new(&file.source));
            let file = OutputFile::claim(path, host.force, inputs)?;
            let rows = file.write_with(|file| Ok(prepared.export(file, options.split)?))?;
            host.note(format_args!("Wrote {} to {}", counted(rows, "row"), path.display()));
            report.exported = Some(path.clone());
        }
        Ok(report)
    }

    /// The store that training would take, with its examples and dropped rows. It is prepared if need be.
    pub fn data(&self) -> Result<Prepared> {
        Ok(store::for_training(&self.config, &self.host)?.1)
    }
}

impl DataReport {
    pub(super) fn new(config: &Config, model: &BaseModel, prepared: &Prepared) -> Result<Self> {
        let settings = hyperparameters::settings(config, model, prepared);
        let sharing = Sharing::of(prepared, &settings)?;
        let mut summary = prepared.summary.clone();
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
}
