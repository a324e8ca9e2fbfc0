//! Merges an adapter into its base, and writes GGUF with a Modelfile, or safetensors.

mod card;
mod ollama;
mod push;
mod serving;
pub(super) mod writer;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tooltune_export::Variant;

use crate::reports::{ExportReport, GgufReport};
use crate::run::Run;
use ollama::Ollama;
pub use ollama::OllamaModel;
pub use push::HubRepo;
use push::Push;
use writer::ExportWriter;

/// The default writes the final model as GGUF, in the types of `export.quant`, into the run's `export/`.
pub struct ExportOptions {
    pub variant: Variant,
    pub dir: Option<PathBuf>,
    pub gguf: bool,
    /// Write a folder that transformers loads.
    pub safetensors: bool,
    /// Write GGUF, and [verify](Run::verify) each file.
    pub verify: bool,
    /// Write GGUF, create this model from it, and check the prompt that it gets there.
    pub ollama: Option<OllamaModel>,
    /// Write GGUF and push that, or else push the adapter.
    pub push: Option<HubRepo>,
}

impl Default for ExportOptions {
    fn default() -> Self {
        Self {
            variant: Variant::Final,
            dir: None,
            gguf: true,
            safetensors: false,
            verify: false,
            ollama: None,
            push: None,
        }
    }
}

impl ExportOptions {
    pub fn writes_gguf(&self) -> bool {
        self.gguf
            || self.verify
            || self.ollama.is_some()
            || self.push.as_ref().is_some_and(|repo| !repo.takes_adapter)
    }
}

impl Run {
    /// Fails before any work if a file of the user's would be lost.
    pub fn export(&self, options: &ExportOptions) -> Result<ExportReport> {
        let (config, host) = (&self.config, &self.host);
        host.check_stop()?;
        let adapter = self.adapter(options.variant)?;
        let ollama =
            options.ollama.as_ref().map(|model| Ollama::connect(model, config.model.server)).transpose()?;
        let base = self.base()?;
        let dir = options.dir.clone().unwrap_or(self.dir().export_dir());
        let writer = ExportWriter { adapter: adapter.as_ref(), dir, ..ExportWriter::new(config, base, host) };
        options.writes_gguf().then(|| writer.claim_gguf(options.variant)).transpose()?;
        options.safetensors.then(|| writer.claim_safetensors()).transpose()?;
        ensure!(
            options.push.is_none() || adapter.is_some(),
            "only a tuned model is pushed, and not its base"
        );
        let push = options.push.as_ref().map(|repo| Push::open(repo, host)).transpose()?;
        if options.writes_gguf() || options.safetensors {
            writer.fetch()?
        } else {
            base.fetch_licence()?
        }

        let mut report = ExportReport::default();
        let pushed_adapter =
            writer.adapter_dir().filter(|_| options.push.as_ref().is_some_and(|repo| repo.takes_adapter));
        if options.writes_gguf() {
            let exported = writer.gguf()?;
            if options.verify {
                let files = Vec::from_iter(exported.files.iter().map(|file| file.gguf.as_path()));
                report.verify = self.verify_files(writer.adapter_dir(), &files)?;
            }
            let prompting = writer.prompting();
            report.ollama = ollama.map(|ollama| ollama.create(&exported, prompting, host)).transpose()?;
            let push = push.as_ref().filter(|_| pushed_adapter.is_none());
            report.push = push.map(|push| push.gguf(&writer, &exported)).transpose()?;
            report.gguf = Some(GgufReport::new(exported, config, &base.architecture, options.variant));
        }
        report.safetensors = options.safetensors.then(|| writer.safetensors()).transpose()?;
        if let Some((push, dir)) = push.zip(pushed_adapter) {
            report.push = Some(push.adapter(&writer, dir)?);
        }
        Ok(report)
    }

    /// Writes the model card of the default export again, with the scores that its adapter has earned since.
    pub fn refresh_model_card(&self) -> Result<()> {
        let writer = ExportWriter::new(&self.config, self.base()?, &self.host);
        let adapter = self.adapter(Variant::Final)?;
        ExportWriter { adapter: adapter.as_ref(), ..writer }.refresh_card()
    }
}
