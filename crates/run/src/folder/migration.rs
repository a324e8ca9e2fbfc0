//! Takes over what version 0.1 stored. It kept no record of the files that it wrote, nor of what had earned a score.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use tooltune_eval::{Results, Scores};
use tooltune_export::{Modelfile, Options, Prompting, Quant, Variant, is_intact_gguf};
use tooltune_files::Folder;
use tooltune_weights::Architecture;

use super::dir::RunDir;
use crate::config::Config;

/// How each line of a 0.1 model card begins, if it is not blank.
const CARD_LINES: [&str; 19] = [
    "---",
    "base_model: ",
    "pipeline_tag: text-generation",
    "tags: [function-calling, lora]",
    "# A model that calls tools",
    "LoRA adapters merged into `",
    "The adapters were not trained by `tune`",
    "This is the checkpoint of step ",
    "## Data",
    "- `",
    "## Settings",
    "    ",
    "## Scores",
    "None yet: run `tune eval`",
    "Right answers by `tune eval`",
    "| Suite | Asked | Base | Tuned |",
    "|---|",
    "| `",
    "## Licence",
];

/// Puts a file on record if it is not, and its content shows that it is as `tune` wrote it.
fn adopt(dir: &Path, name: &str, is_untouched: impl FnOnce(&Path) -> bool) -> Result<()> {
    // In a folder that cannot be written, nothing will be replaced either.
    if dir.join(name).is_file() {
        let _ = Folder::lock(dir)?.adopt(name, is_untouched);
    }
    Ok(())
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// Pages and cards are known by their outline alone, so an edit inside one must outlive it in a copy.
fn keep_copy(text: &str, copy: &Path) -> bool {
    File::create_new(copy)
        .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .is_ok()
        || fs::read_to_string(copy).is_ok_and(|kept| kept == text)
}

pub fn adopt_page(dir: &Path, name: &str) -> Result<()> {
    adopt(dir, name, |path| {
        let page = text(path);
        page.starts_with("<!doctype html>")
            && page.contains(" · tune</title>")
            && page.ends_with("</html>")
            && keep_copy(&page, &dir.join(format!("0.1-{name}")))
    })
}

/// Adopts the GGUF files, the card and the Modelfile in `dir`, which `options` would write today.
pub fn adopt_export(dir: &Path, options: Options, config: &Config, model: &Architecture) -> Result<()> {
    for variant in [Variant::Final, Variant::Base] {
        Quant::ALL.into_iter().try_for_each(|quant| adopt(dir, &variant.gguf(quant), is_intact_gguf))?;
    }
    adopt(dir, "README.md", |path| {
        let card = text(path);
        let is_ours = |line: &str| line.is_empty() || CARD_LINES.iter().any(|start| line.starts_with(start));
        card.contains(CARD_LINES[3])
            && card.lines().all(is_ours)
            && keep_copy(&card, &config.train.out.join("0.1-README.md"))
    })?;
    adopt(dir, "Modelfile", |path| {
        let system = config.export.system.as_deref().unwrap_or_default();
        let options = Options { prompting: Prompting { system, ..options.prompting }, ..options };
        let Ok(modelfile) = Modelfile::new(&options, model) else { return false };
        let is_newer = |line: &&str| {
            ["# As `tune eval`", "PARAMETER temperature", "PARAMETER top_"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        // These two lines name the model, which may have been the base.
        let is_common = |line: &&str| {
            !["FROM ./", "LICENSE \"\"\"This model is "].iter().any(|start| line.starts_with(start))
        };
        text(path).lines().filter(is_common).eq(modelfile
            .text("")
            .lines()
            .filter(is_common)
            .filter(|line| !is_newer(line)))
    })
}

/// Works out from the models' names what earned an evaluation's scores, and drops the servers' URLs.
pub fn attribute(results: &mut Results, run: &RunDir) {
    if !results.suite_id.is_empty() {
        return;
    }
    for Scores { model, source, .. } in results.base.iter_mut().chain(&mut results.tuned) {
        let path = Path::new(&*model);
        if let Some((name, _)) = model.rsplit_once(" at http") {
            (*model, source.served) = (name.to_owned(), Some(String::new()));
        } else if path.ends_with("adapter") && source.adapter.is_none() {
            let step =
                path.parent().and_then(|dir| dir.file_name()?.to_str()?.strip_prefix("step-")?.parse().ok());
            source.adapter = run.adapter(step).ok().map(|adapter| adapter.id);
        }
    }
}
