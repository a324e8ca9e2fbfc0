//! The base model's files, each fetched only when a command needs it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tooltune_chat::{Format, ModelFile, Server};
use tooltune_data::Encoder;
use tooltune_hub::Repo;
use tooltune_weights::{Architecture, BuiltIn, read_json, read_text, shard_files};

use crate::config::{Config, ModelSection, Resolved, pinned};
use crate::host::Host;

const BUILT_IN: &str = "builtin:";
const MAX_TOKENIZER_BYTES: u64 = 256 << 20;
const SINGLE_FILE: &str = "model.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";

/// A model whose config and tokenizer are at hand. Its weights may not be.
pub struct BaseModel {
    repo: Repo,
    host: Host,
    /// The hub id without a revision, the folder, or the built-in name.
    pub name: String,
    pub architecture: Architecture,
    /// The format that the run teaches.
    pub format: Format,
    /// The format that the model was published with.
    native_format: Format,
    pub tokenizer: PathBuf,
}

impl BaseModel {
    /// Fetches the config and the tokenizer, and no weights.
    pub(crate) fn open(spec: &str, section: Option<&ModelSection>, host: &Host) -> Result<Self> {
        let (repo, architecture) = open_config(spec, host)?;
        let tokenizer = repo.get("tokenizer.json")?;
        let mut native_format = Format::detect(architecture.prompt_format.parse()?, |file| match file {
            ModelFile::Tokenizer => Ok(read_text(&tokenizer, MAX_TOKENIZER_BYTES)?),
            ModelFile::ChatTemplate => chat_template(&repo),
        })?;
        let mut format = section.and_then(|section| section.format).unwrap_or(native_format);
        if section.is_some_and(|section| section.thinking) {
            format = format.with_thinking().with_context(|| {
                format!("{}'s format has no place for reasoning; remove model.thinking", format.title())
            })?;
            native_format = native_format.with_thinking().unwrap_or(native_format);
        }
        let name = if spec.starts_with(BUILT_IN) { spec } else { repo.name() }.to_owned();
        Ok(Self { tokenizer, repo, host: host.clone(), name, architecture, format, native_format })
    }

    /// The format to ask the untuned model in: its own, so that a gain is more than a change of format.
    pub(crate) fn untuned_format(&self) -> Format {
        let has_markers = |&native: &Format| Encoder::load(&self.tokenizer, native, Server::Ollama).is_ok();
        Some(self.native_format)
            .filter(|&native| native != self.format)
            .filter(has_markers)
            .unwrap_or(self.format)
    }

    /// The config's model, at the commit that `pins` has on record for it, if any.
    pub(crate) fn pinned(config: &Config, pins: &Resolved, host: &Host) -> Result<Self> {
        Self::open(&pinned(&config.model.id, &pins.model_revisions), Some(&config.model), host)
    }

    /// The very model that a run was trained on. `moved_to` may say where its folder is now.
    pub(crate) fn as_trained(config: &Config, moved_to: Option<&str>, host: &Host) -> Result<Self> {
        let resolved = &config.resolved;
        let spec = match (&resolved.model_folder, moved_to) {
            (None, _) => pinned(&config.model.id, &resolved.model_revisions),
            (Some(_), Some(folder)) => folder.to_owned(),
            (Some(folder), None) => {
                let found = [folder, Path::new(&config.model.id)].into_iter().find(|folder| folder.is_dir());
                let lost = || {
                    format!("the run's base model {} is gone; add --set model.id=FOLDER", folder.display())
                };
                found.with_context(lost)?.to_string_lossy().into_owned()
            }
        };
        let mut model = Self::open(&spec, Some(&config.model), host)?;
        if resolved.model_fingerprint.is_some() {
            ensure!(
                model.fingerprint()? == resolved.model_fingerprint,
                "{spec} is not the model that the run was trained on; name that one with --set model.id=FOLDER"
            );
            model.name.clone_from(&config.model.id);
        }
        Ok(model)
    }

    pub(crate) fn dir(&self) -> &Path {
        self.repo.dir()
    }

    pub(crate) fn revision(&self) -> Option<&str> {
        self.repo.revision()
    }

    /// Where a model that the user keeps in a folder is, whatever the working directory.
    pub(crate) fn own_folder(&self) -> Result<Option<PathBuf>> {
        let is_own = self.revision().is_none() && !self.name.starts_with(BUILT_IN);
        Ok(is_own.then(|| std::path::absolute(self.dir())).transpose()?)
    }

    /// Downloads the safetensors files and returns their paths.
    pub(crate) fn fetch_weights(&self) -> Result<Vec<PathBuf>> {
        if let Some(single) = self.repo.get_optional(SINGLE_FILE)? {
            return Ok(vec![single]);
        }
        let Some(index) = self.repo.get_optional(INDEX_FILE)? else {
            bail!(
                "{} has neither {SINGLE_FILE} nor {INDEX_FILE}; use a copy saved as safetensors",
                self.name
            );
        };
        shard_files(&index)?.iter().map(|shard| Ok(self.repo.get(shard)?)).collect()
    }

    /// Without a network, the licence notice is made from the files that the cache has.
    pub(crate) fn fetch_licence(&self) -> Result<()> {
        for name in tooltune_export::LICENCE_FILES {
            match self.repo.get_optional(name) {
                Err(error) if error.is_unreachable() => self.host.warn(format_args!(
                    "{name} of {} cannot be fetched, so the licence notice is made without it",
                    self.name
                )),
                fetched => drop(fetched?),
            }
        }
        Ok(())
    }

    /// A fingerprint of a local model folder, to detect a change before resuming; a hub model has its commit instead.
    /// It samples the weights, which tells models apart in milliseconds but is no check against damage.
    pub(crate) fn fingerprint(&self) -> Result<Option<String>> {
        if self.revision().is_some() {
            return Ok(None);
        }
        let mut hash = Sha256::new();
        for path in [vec![self.repo.get("config.json")?], self.fetch_weights()?].concat() {
            hash_samples(&path, &mut hash).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Some(hex::encode(&hash.finalize()[..8])))
    }
}

/// Fetches `config.json` and nothing else.
pub fn open_config(spec: &str, host: &Host) -> Result<(Repo, Architecture)> {
    let host = host.clone();
    let progress = Arc::new(move |download| host.download_progress(download));
    let repo = match spec.strip_prefix(BUILT_IN) {
        Some(name) => Repo::model(&write_built_in(name)?.to_string_lossy(), progress)?,
        None => Repo::model(spec, progress).context("model.id")?,
    };
    repo.get("config.json")?;
    let architecture = Architecture::from_dir(repo.dir())?;
    Ok((repo, architecture))
}

/// The model's own Jinja template, from either place where transformers saves one. Empty if it has none.
fn chat_template(repo: &Repo) -> Result<String> {
    if let Some(path) = repo.get_optional("chat_template.jinja")? {
        return Ok(read_text(&path, MAX_TOKENIZER_BYTES)?);
    }
    let config =
        repo.get_optional("tokenizer_config.json")?.map(|path| read_json::<Value>(&path)).transpose()?;
    Ok(config.unwrap_or_default()["chat_template"].as_str().unwrap_or_default().to_owned())
}

fn hash_samples(path: &Path, hash: &mut Sha256) -> io::Result<()> {
    const SAMPLES: u64 = 256;
    const SAMPLE_BYTES: u64 = 4096;

    let mut file = File::open(path)?;
    let len = file.metadata()?.len();
    hash.update(len.to_le_bytes());
    for start in (0..len).step_by((len / SAMPLES).max(SAMPLE_BYTES) as usize) {
        let mut sample = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        hash.update(sample);
    }
    Ok(())
}

/// Writing a built-in model takes milliseconds, so it is written each time and can never be stale.
fn write_built_in(name: &str) -> Result<PathBuf> {
    let Some(model) = BuiltIn::named(name) else {
        let known = Vec::from_iter(BuiltIn::all().map(|model| format!("{BUILT_IN}{}", model.name)));
        bail!("there is no model {BUILT_IN}{name}; built in are: {}", known.join(", "));
    };
    let dir = tooltune_files::cache_dir()?.join(model.name);
    model.write(&dir)?;
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_family_names_a_prompt_format() {
        for shape in tooltune_weights::shapes() {
            let name = Architecture::shape(shape).unwrap().prompt_format;
            assert!(name.parse::<Format>().is_ok(), "{shape} names {name}");
        }
    }
}
