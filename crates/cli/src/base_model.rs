//! The base model's files, each fetched only when a command needs it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use tooltune_chat::Format;
use tooltune_hub::Repo;
use tooltune_weights::{Family, ModelConfig, read_text, shard_files, write_tiny_gemma3};

use crate::ui::{self, Tasks};

const TINY: &str = "builtin:tiny-gemma3";
const SINGLE_FILE: &str = "model.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";

pub struct BaseModel {
    repo: Repo,
    /// The hub id without a revision, the folder, or the built-in name.
    pub name: String,
    pub config: ModelConfig,
    pub format: Format,
    pub tokenizer: PathBuf,
}

impl BaseModel {
    /// Fetches the config and the tokenizer, and no weights.
    pub fn open(spec: &str, format: Option<Format>) -> Result<Self> {
        let (repo, config) = open_config(spec)?;
        let tokenizer = repo.get("tokenizer.json")?;
        let format = format.map_or_else(|| native_format(config.family, &tokenizer), Ok)?;
        let name = if spec == TINY { TINY } else { repo.name() }.to_owned();
        Ok(Self { tokenizer, repo, name, config, format })
    }

    pub fn dir(&self) -> &Path {
        self.repo.dir()
    }

    pub fn revision(&self) -> Option<&str> {
        self.repo.revision()
    }

    /// Where a model that the user keeps in a folder is, whatever the working directory.
    pub fn own_folder(&self) -> Result<Option<PathBuf>> {
        let is_own = self.revision().is_none() && self.name != TINY;
        Ok(is_own.then(|| std::path::absolute(self.dir())).transpose()?)
    }

    /// Downloads the safetensors files and returns their paths.
    pub fn fetch_weights(&self) -> Result<Vec<PathBuf>> {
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

    /// Without a network, the notice is made from the files that the cache has.
    pub fn fetch_licence(&self) -> Result<()> {
        for name in tooltune_export::LICENCE_FILES {
            match self.repo.get_optional(name) {
                Err(error) if error.is_unreachable() => ui::warn(format_args!(
                    "{name} of {} cannot be fetched, so the licence notice is made without it",
                    self.name
                )),
                fetched => drop(fetched?),
            }
        }
        Ok(())
    }

    /// Does for a folder what the commit does for a hub model. It reads samples from all over the weights,
    /// which tells one model from another in milliseconds; it is no check against damage.
    pub fn fingerprint(&self) -> Result<Option<String>> {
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

/// Only its tokenizer tells FunctionGemma from Gemma.
fn native_format(family: Family, tokenizer: &Path) -> Result<Format> {
    if family == Family::Llama {
        return Ok(Format::ChatMl);
    }
    let text = read_text(tokenizer, 256 << 20)?;
    let has_markers = Format::FunctionGemma.call_markers().iter().all(|marker| text.contains(marker));
    Ok(if has_markers { Format::FunctionGemma } else { Format::Gemma })
}

/// Fetches `config.json` and nothing else.
pub fn open_config(spec: &str) -> Result<(Repo, ModelConfig)> {
    let tasks = Tasks::default();
    let progress = Arc::new(move |download| tasks.show_download(download));
    let repo = match spec {
        TINY => Repo::model(&write_tiny_model()?.to_string_lossy(), progress)?,
        _ if spec.starts_with("builtin:") => bail!("there is no model {spec}; the one built in is {TINY}"),
        _ => Repo::model(spec, progress).context("model.id")?,
    };
    repo.get("config.json")?;
    let config = ModelConfig::from_dir(repo.dir())?;
    Ok((repo, config))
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

/// Writing it takes milliseconds, so it is written each time and can never be stale.
fn write_tiny_model() -> Result<PathBuf> {
    let dir = tooltune_files::cache_dir()?.join("tiny-gemma3");
    write_tiny_gemma3(&dir)?;
    Ok(dir)
}
