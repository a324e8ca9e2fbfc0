//! Turns a base model and an adapter into what servers load: GGUF files and a Modelfile, or a folder for transformers.

mod encoding;
mod error;
mod gguf;
mod layout;
mod licence;
mod merge;
mod modelfile;
mod names;
mod quant;
mod read_back;
mod serving;
mod to_gguf;
mod to_safetensors;
mod vocabulary;

use std::path::Path;

use tooltune_chat::{Format, Server};
use tooltune_weights::{Architecture, Base};

pub use error::{ExportError, Result};
pub use licence::LICENCE_FILES;
pub use modelfile::Modelfile;
pub use names::Variant;
pub use quant::Quant;
pub use read_back::{is_intact_gguf, read_gguf};
pub use serving::{CacheType, Serving};
pub use to_gguf::{Exported, ExportedFile, export_gguf};
pub use to_safetensors::{MERGED_FILES, export_safetensors};

use gguf::Metadata;
use vocabulary::Specials;

pub const ADAPTER_KEY: &str = "tooltune.adapter";

#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The base model's `config.json`, safetensors, `tokenizer.json` and any of [`LICENCE_FILES`].
    pub model_dir: &'a Path,
    /// What the licence notice calls the base model. Of an absolute path it gives only the last part.
    pub model_id: &'a str,
    /// The adapter to merge. `None` exports the base model as it was published.
    pub tuning: Option<Tuning<'a>>,
    pub prompting: Prompting<'a>,
    /// The types to write; at least one. The Modelfile names the first.
    pub quants: &'a [Quant],
    /// The context that Ollama allots. It is cut to the model's own limit.
    pub num_ctx: usize,
    /// The temperature for a client that names none. At 0 the likeliest token is taken.
    pub temperature: f32,
}

impl Options<'_> {
    pub fn variant(&self) -> Variant {
        self.tuning.map_or(Variant::Base, |tuning| tuning.step.map_or(Variant::Final, Variant::Step))
    }

    /// Says what the exported model was made from, and under which terms.
    pub fn licence_notice(&self, architecture: &Architecture) -> Result<String> {
        licence::notice(self, architecture.required_notice)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tuning<'a> {
    pub adapter_dir: &'a Path,
    /// What the adapter is merged into.
    pub base: Base,
    /// The step, if the adapter is a checkpoint's.
    pub step: Option<usize>,
    /// An id that tells the adapter from others. The GGUF file has it under [`ADAPTER_KEY`], which Ollama shows.
    pub id: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub struct Prompting<'a> {
    pub format: Format,
    pub server: Server,
    /// The system prompt for chats that bring none. It may be empty.
    pub system: &'a str,
}

impl From<Format> for Prompting<'_> {
    fn from(format: Format) -> Self {
        Self { format, server: Server::Ollama, system: "" }
    }
}

/// Tells whether servers could run this model, from `config.json` and `tokenizer.json` alone. It takes under
/// a second, so ask before downloading weights or training.
pub fn check_exportable(model_dir: &Path, prompting: Prompting) -> Result<()> {
    modelfile::prompt_and_system(prompting)?;
    describe(model_dir, &Architecture::from_dir(model_dir)?, prompting).map(drop)
}

fn describe(
    model_dir: &Path,
    architecture: &Architecture,
    prompting: Prompting,
) -> Result<(Metadata, Specials)> {
    let mut metadata = Metadata::default();
    layout::describe(architecture, &mut metadata)
        .map_err(|reason| ExportError::Unservable { path: model_dir.join("config.json"), reason })?;
    let specials =
        vocabulary::describe(&model_dir.join("tokenizer.json"), architecture, prompting, &mut metadata)?;
    Ok((metadata, specials))
}

fn require_room(dir: &Path, bytes: u64) -> Result<()> {
    match fs4::available_space(dir) {
        Ok(free) if free < bytes => Err(ExportError::NoRoom { dir: dir.to_owned(), needed: bytes, free }),
        // Some network file systems do not report their free space.
        _ => Ok(()),
    }
}
