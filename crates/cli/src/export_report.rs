//! What an export wrote, and how to serve it.

use std::fmt;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde::Serialize;
use tooltune_export::{CacheType, Exported, ExportedFile, Serving, Variant};
use tooltune_weights::ModelConfig;

use crate::config::Config;
use crate::ollama_check::Created;
use crate::ui::{printable, shell_path, shell_word};
use crate::verify::Verified;

#[derive(Default, Serialize)]
pub struct ExportReport {
    #[serde(flatten)]
    pub gguf: Option<GgufReport>,
    pub safetensors: Option<PathBuf>,
    pub verify: Vec<Verified>,
    pub ollama: Option<Created>,
}

#[derive(Serialize)]
pub struct GgufReport {
    /// The one that the Modelfile names.
    #[serde(flatten)]
    first: ExportedFile,
    files: Vec<ExportedFile>,
    modelfile: Option<PathBuf>,
    serving: Serving,
    serving_in_24_gb: Option<Serving>,
    ollama_create: Option<String>,
    llama_server: String,
}

impl GgufReport {
    pub fn new(
        Exported { files, modelfile, recipe, stop_text }: Exported,
        config: &Config,
        model: &ModelConfig,
        variant: Variant,
    ) -> Self {
        let (first, context) = (files[0].clone(), recipe.context());
        let name = ollama_name(&config.out) + &variant.tag().map_or(String::new(), |tag| format!("-{tag}"));
        let stop = stop_text.map_or(String::new(), |text| format!(" --reverse-prompt {}", shell_word(text)));
        Self {
            serving: Serving::plain(model, first.bytes, context),
            serving_in_24_gb: Serving::within_24_gb(model, first.bytes, context),
            ollama_create: modelfile
                .as_ref()
                .map(|file| format!("ollama create {name} -f {}", shell_path(file))),
            llama_server: format!(
                "llama-server --ctx-size {context}{stop} --model {}",
                shell_path(&first.gguf)
            ),
            first,
            files,
            modelfile,
        }
    }

    fn memory(&self) -> String {
        let Serving { context, bytes, .. } = self.serving;
        let advice = match self.serving_in_24_gb {
            Some(fitting) if fitting == self.serving => String::new(),
            Some(Serving { context: fitting, cache_type, bytes, .. }) => {
                let cache = match cache_type {
                    CacheType::F16 => "",
                    CacheType::Q8_0 => " OLLAMA_KV_CACHE_TYPE=q8_0",
                    CacheType::Q4_0 => " OLLAMA_KV_CACHE_TYPE=q4_0",
                };
                let shorter = if fitting < context {
                    format!(", and export with --set export.context={fitting}")
                } else {
                    String::new()
                };
                format!(
                    " To fit 24 GB, in {}, start Ollama with OLLAMA_FLASH_ATTENTION=1{cache}{shorter}.",
                    HumanBytes(bytes)
                )
            }
            None => " No setting fits that into 24 GB; try --quant q4_k_m.".to_owned(),
        };
        format!("Serving {context} tokens of context takes about {}.{advice}", HumanBytes(bytes))
    }
}

/// The run folder's name, in the characters that Ollama allows, and short enough to take a suffix within its 80.
fn ollama_name(run: &Path) -> String {
    let folder = run.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = ["tune"].into_iter().chain(words.filter(|&word| word != "tune")).collect::<Vec<_>>().join("-");
    name.chars().take(64).collect()
}

impl fmt::Display for ExportReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = self.gguf.iter().flat_map(|gguf| &gguf.files);
        let mut lines = Vec::from_iter(
            files.map(|file| format!("Wrote {} ({})", file.gguf.display(), HumanBytes(file.bytes))),
        );
        lines.extend(self.safetensors.iter().map(|dir| format!("Wrote {}, for transformers", dir.display())));
        lines.extend(self.verify.iter().map(ToString::to_string));
        if let Some(gguf) = &self.gguf {
            lines.push(gguf.memory());
            lines.push(match &self.ollama {
                Some(created) => printable(&created.to_string()),
                None => {
                    format!("To serve it:\n{}", gguf.ollama_create.as_ref().unwrap_or(&gguf.llama_server))
                }
            });
        }
        f.write_str(&lines.join("\n"))
    }
}
