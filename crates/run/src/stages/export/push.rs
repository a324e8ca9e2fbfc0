//! Pushes an export, or an adapter, to the Hugging Face hub.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use tooltune_export::Exported;
use tooltune_hub::{Content, Destination};
use tooltune_weights::{ADAPTER_FILES, read_json};

use super::writer::ExportWriter;
use crate::folder::local_paths::last_part;
use crate::host::Host;
use crate::reports::PushReport;

const CARD: &str = "README.md";

/// A repository on the hub to push to.
pub struct HubRepo {
    /// `owner/name`.
    pub id: String,
    /// Without this, a new repository is private and a public one is refused.
    pub is_public: bool,
    /// Push the adapter as PEFT loads it, and no merged model.
    pub takes_adapter: bool,
}

pub struct Push<'a> {
    repo: &'a HubRepo,
    destination: Destination,
}

impl<'a> Push<'a> {
    pub fn open(repo: &'a HubRepo, host: &Host) -> Result<Self> {
        let (pausing, sending) = (host.clone(), host.clone());
        let destination = Destination::open(
            &repo.id,
            repo.is_public,
            Arc::new(move |pause| pausing.download_progress(pause)),
            Arc::new(move |file, done, total| {
                sending.byte_progress(&format!("Uploading {file}"), done, total)
            }),
        )?;
        Ok(Self { repo, destination })
    }

    pub fn gguf(&self, writer: &ExportWriter, exported: &Exported) -> Result<PushReport> {
        let mut files = Vec::from_iter(exported.files.iter().map(|file| named(&file.gguf)));
        let is_for_ollama = exported.modelfile_path.is_some();
        let modelfile = ("Modelfile", Some(exported.modelfile.text(&files[0].0)));
        let served = exported.modelfile.hub_files();
        let has_template = is_for_ollama && served[0].1.is_some();
        let ollama_run = has_template.then(|| format!("ollama run hf.co/{}:{}", self.repo.id, files[0].0));
        for (name, text) in served.into_iter().chain([modelfile]) {
            files.push((
                name.to_owned(),
                text.filter(|_| is_for_ollama).map_or(Content::Absent, Content::Text),
            ));
        }
        Ok(PushReport { ollama_run, ..self.commit(writer, files)? })
    }

    pub fn adapter(&self, writer: &ExportWriter, dir: &Path) -> Result<PushReport> {
        let [config_file, weights_file] = ADAPTER_FILES;
        let mut config: Value = read_json(&dir.join(config_file))?;
        // A base in a folder would give away this machine's path.
        if let Some(Value::String(base)) = config.get_mut("base_model_name_or_path") {
            *base = last_part(base);
        }
        let config = (config_file.to_owned(), Content::Text(format!("{config:#}\n")));
        self.commit(writer, vec![config, named(&dir.join(weights_file))])
    }

    /// The card is made anew: a README beside the export may be the user's own, and not meant for others.
    fn commit(&self, writer: &ExportWriter, mut files: Vec<(String, Content)>) -> Result<PushReport> {
        files.extend(
            writer.card(!self.repo.takes_adapter)?.map(|card| (CARD.to_owned(), Content::Text(card))),
        );
        let commit = self.destination.commit("Upload with tune", &files)?;
        let sent = files.into_iter().filter(|(_, content)| !matches!(content, Content::Absent));
        Ok(PushReport {
            repo: self.repo.id.clone(),
            commit,
            private: self.destination.is_private(),
            files: sent.map(|(name, _)| name).collect(),
            ollama_run: None,
        })
    }
}

fn named(path: &Path) -> (String, Content) {
    (path.file_name().unwrap_or_default().display().to_string(), Content::File(path.to_owned()))
}
