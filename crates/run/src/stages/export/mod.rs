//! Merges an adapter into its base, and writes GGUF with a Modelfile, or safetensors.

mod card;
mod ollama;
mod serving;
pub(super) mod writer;

use std::path::PathBuf;

use anyhow::Result;
use tooltune_export::Variant;

use crate::reports::{ExportReport, GgufReport};
use crate::run::Run;
use ollama::Ollama;
pub use ollama::OllamaModel;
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
        }
    }
}

impl ExportOptions {
    pub fn writes_gguf(&self) -> bool {
        self.gguf || self.verify || self.ollama.is_some()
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
        writer.fetch()?;

        let mut report = ExportReport::default();
        if options.writes_gguf() {
            let exported = writer.gguf()?;
            if options.verify {
                let files = Vec::from_iter(exported.files.iter().map(|file| file.gguf.as_path()));
                report.verify = self.verify_files(writer.adapter_dir(), &files)?;
            }
            let prompting = writer.prompting();
            report.ollama = ollama.map(|ollama| ollama.create(&exported, prompting, host)).transpose()?;
            report.gguf = Some(GgufReport::new(exported, config, &base.architecture, options.variant));
        }
        report.safetensors = options.safetensors.then(|| writer.safetensors()).transpose()?;
        Ok(report)
    }

    /// Writes the model card of the default export again, with the scores that its adapter has earned since.
    pub fn refresh_model_card(&self) -> Result<()> {
        let writer = ExportWriter::new(&self.config, self.base()?, &self.host);
        let adapter = self.adapter(Variant::Final)?;
        ExportWriter { adapter: adapter.as_ref(), ..writer }.refresh_card()
    }
}
