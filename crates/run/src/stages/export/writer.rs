//! Writes one model of a run into a folder of exports, without losing a file of the user's.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tooltune_export::{
    Exported, MERGED_FILES, Options, Prompting, Tuning, Variant, check_exportable, export_gguf,
    export_safetensors,
};
use tooltune_files::{Batch, FileState};
use tooltune_weights::Base;

use super::card;
use crate::config::{Config, MergeInto, key};
use crate::folder::adapter::StoredAdapter;
use crate::folder::dir::RunDir;
use crate::folder::migration;
use crate::host::Host;
use crate::hyperparameters;
use crate::model::base::BaseModel;

/// The least default context. Ollama drops the oldest messages of a chat that outgrows its context, without a word.
const LEAST_CONTEXT: usize = 8192;

pub struct ExportWriter<'a> {
    pub config: &'a Config,
    pub model: &'a BaseModel,
    /// `None` for the base alone.
    pub adapter: Option<&'a StoredAdapter>,
    pub dir: PathBuf,
    pub host: &'a Host,
}

impl<'a> ExportWriter<'a> {
    /// A writer of the base alone, into the run's own folder.
    pub fn new(config: &'a Config, model: &'a BaseModel, host: &'a Host) -> Self {
        Self { config, model, adapter: None, dir: RunDir::of(config).export_dir(), host }
    }

    /// Puts what version 0.1 exported into the folder on record.
    pub fn adopt_old_files(&self) -> Result<()> {
        migration::adopt_export(&self.dir, self.options(), self.config, &self.model.architecture)
    }

    /// Fails if a GGUF export of `variant` would lose something of the user's.
    pub fn claim_gguf(&self, variant: Variant) -> Result<()> {
        self.adopt_old_files()?;
        let files = self.config.export.quant.iter().map(|&quant| variant.gguf(quant));
        self.claim(
            &self.dir,
            files.chain([variant.modelfile()]),
            (variant != Variant::Base).then(|| variant.card()),
        )
    }

    pub fn claim_safetensors(&self) -> Result<()> {
        let dir = self.safetensors_dir();
        let is_source = dir
            .canonicalize()
            .is_ok_and(|dir| self.model.dir().canonicalize().is_ok_and(|model| model == dir));
        ensure!(!is_source, "{} holds the base model; name another folder with --out", dir.display());
        self.claim(&dir, MERGED_FILES.map(str::to_owned), self.adapter.map(|_| Variant::Final.card()))
    }

    fn claim(&self, dir: &Path, names: impl IntoIterator<Item = String>, card: Option<String>) -> Result<()> {
        let batch = Batch::new(dir, self.host.force);
        batch.check(names)?;
        match card {
            Some(card) if self.is_left_alone(&batch, &card)? => {
                self.host.warn(format_args!(
                    "{} is not tune's, so it stays, and no model card is written",
                    dir.join(card).display()
                ));
                Ok(())
            }
            card => Ok(batch.check(card)?),
        }
    }

    /// A user's own README stays: an export is whole without a card.
    fn is_left_alone(&self, batch: &Batch, card: &str) -> Result<bool> {
        Ok(!self.host.force && batch.state(card)? == FileState::Foreign)
    }

    /// Downloads the weights and the licence, unless the model cannot be exported.
    pub fn fetch(&self) -> Result<()> {
        check_exportable(self.model.dir(), self.prompting())?;
        self.model.fetch_weights()?;
        self.model.fetch_licence()
    }

    pub fn gguf(&self) -> Result<Exported> {
        let quants = self.config.values.text(key::export::quant).unwrap_or_default();
        let mut batch = Batch::new(&self.dir, self.host.force);
        let exported = export_gguf(&self.options(), &mut batch, self.progress(quants))?;
        for file in exported.files.iter().filter(|file| file.fallback_tensors > 0) {
            self.host.note(format_args!(
                "{} cannot hold the width of {} of the matrices, which take more bits",
                file.quant, file.fallback_tensors
            ));
        }
        self.commit_with_card(batch, &self.variant().card()).map(|()| exported)
    }

    pub fn safetensors(&self) -> Result<PathBuf> {
        let dir = self.safetensors_dir();
        let mut batch = Batch::new(&dir, self.host.force);
        export_safetensors(&self.options(), &mut batch, self.progress("safetensors"))?;
        self.commit_with_card(batch, &Variant::Final.card()).map(|()| dir)
    }

    /// Writes the GGUF export's card again, with the scores that there are now.
    pub fn refresh_card(&self) -> Result<()> {
        self.commit_with_card(Batch::new(&self.dir, self.host.force), &self.variant().card())
    }

    fn commit_with_card(&self, mut batch: Batch, card: &str) -> Result<()> {
        if let Some(adapter) = self.adapter {
            ensure!(
                !adapter.is_replaced(),
                "{} was replaced during its export; export again",
                adapter.dir.display()
            );
            if !self.is_left_alone(&batch, card)? {
                self.card(true)?.map_or(Ok(()), |text| batch.write(card, text))?;
            }
        }
        Ok(batch.commit()?)
    }

    /// The card of the merged model, or else of its adapter. The base has none.
    pub fn card(&self, is_merged: bool) -> Result<Option<String>> {
        let Some(adapter) = self.adapter else { return Ok(None) };
        let licence = self.options().licence_notice(&self.model.architecture)?;
        card::text(self.config, self.model, adapter, is_merged, &licence).map(Some)
    }

    pub fn variant(&self) -> Variant {
        self.options().variant()
    }

    pub fn adapter_dir(&self) -> Option<&Path> {
        self.adapter.map(|adapter| adapter.dir.as_path())
    }

    fn safetensors_dir(&self) -> PathBuf {
        self.dir.join(self.variant().folder())
    }

    /// The base alone is served in its own format.
    pub fn prompting(&self) -> Prompting<'_> {
        self.config.prompting(self.adapter.map_or_else(|| self.model.untuned_format(), |_| self.model.format))
    }

    fn options(&self) -> Options<'_> {
        let Config { data, export, .. } = self.config;
        let trained = hyperparameters::base(self.config, &self.model.architecture);
        let base = if export.merge_into == MergeInto::Trained { trained } else { Base::Bf16 };
        Options {
            model_dir: self.model.dir(),
            model_id: &self.model.name,
            tuning: self.adapter.map(|adapter| Tuning {
                adapter_dir: &adapter.dir,
                base,
                step: adapter.step(),
                id: &adapter.id,
            }),
            prompting: self.prompting(),
            quants: &export.quant,
            num_ctx: export.context.unwrap_or(data.longest_example().max(LEAST_CONTEXT)),
            temperature: export.temperature,
        }
    }

    fn progress(&self, kind: &str) -> impl FnMut(u64, u64) {
        let what = self.adapter_dir().unwrap_or(self.model.name.as_ref());
        let title = format!("Exporting {} as {kind}", what.display());
        move |done, total| self.host.byte_progress(&title, done, total)
    }
}
