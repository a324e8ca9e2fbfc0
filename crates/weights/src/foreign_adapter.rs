//! Names what other trainers save that is not a LoRA adapter of the projections in PEFT's layout.

use std::path::Path;

use crate::{ADAPTER_FILES, Result, WeightsError};

/// A file that marks a layout, what the layout is, and what to do.
const LAYOUTS: [(&str, &str, &str); 3] = [
    ("adapters.safetensors", "an adapter in mlx-lm's layout", FUSE),
    ("adapters.npz", "an adapter in mlx-lm's older layout", FUSE),
    (
        "adapter_model.bin",
        "an adapter in PEFT's older .bin format, a Python pickle",
        "load it with PEFT and call save_pretrained(safe_serialization=True)",
    ),
];
const FUSE: &str = "merge it with `mlx_lm.fuse`, and export the result with --base --set model.id=FOLDER";

pub(crate) fn refuse_layout(dir: &Path) -> Result<()> {
    let has_peft_weights = dir.join(ADAPTER_FILES[1]).exists();
    match LAYOUTS.into_iter().find(|(file, ..)| !has_peft_weights && dir.join(file).exists()) {
        Some((_, what, advice)) => {
            Err(WeightsError::ForeignAdapter { dir: dir.to_owned(), what: what.to_owned(), advice })
        }
        None => Ok(()),
    }
}

/// Refuses a tensor of the head or the embedding.
pub(crate) fn refuse_tensor(dir: &Path, name: &str) -> Result<()> {
    let modules = [(".lm_head.", "head"), (".embed_tokens.", "embedding")];
    let Some((_, module)) = modules.into_iter().find(|(part, _)| name.contains(part)) else { return Ok(()) };
    let kind = if name.contains(".lora_") { "an adapted" } else { "a saved" };
    Err(WeightsError::ForeignAdapter {
        dir: dir.to_owned(),
        what: format!("{kind} {module} ({name})"),
        advice: "merge it with PEFT's merge_and_unload, and export the result with --base --set model.id=FOLDER",
    })
}
