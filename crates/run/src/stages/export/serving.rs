//! The commands that serve an export, and the memory that they need.

use std::path::Path;

use tooltune_export::{Exported, Serving, Variant};
use tooltune_weights::Architecture;

use crate::config::Config;
use crate::reports::GgufReport;
use crate::text::{shell_path, shell_word};

impl GgufReport {
    pub(super) fn new(
        Exported { files, modelfile_path, modelfile, stop_text }: Exported,
        config: &Config,
        model: &Architecture,
        variant: Variant,
    ) -> Self {
        let (first, context) = (files[0].clone(), modelfile.context());
        let name =
            ollama_name(&config.train.out) + &variant.tag().map_or(String::new(), |tag| format!("-{tag}"));
        let stop = stop_text.map_or(String::new(), |text| format!(" --reverse-prompt {}", shell_word(text)));
        Self {
            serving: Serving::plain(model, first.bytes, context),
            serving_in_24_gb: Serving::within_24_gb(model, first.bytes, context),
            ollama_create: modelfile_path
                .as_ref()
                .map(|file| format!("ollama create {name} -f {}", shell_path(file))),
            llama_server: format!(
                "llama-server --ctx-size {context}{stop} --model {}",
                shell_path(&first.gguf)
            ),
            first,
            files,
            modelfile: modelfile_path,
        }
    }
}

/// The run folder's name, in the characters that Ollama allows, and short enough to take a suffix within its 80.
fn ollama_name(run: &Path) -> String {
    let folder = run.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = ["tune"].into_iter().chain(words.filter(|&word| word != "tune")).collect::<Vec<_>>().join("-");
    name.chars().take(64).collect()
}
