//! Reading and writing the text files of a model's folder.

use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Result, WeightsError};

/// The largest real file of this kind, a `tokenizer.json` of 262,144 tokens, has 33 MB.
const MAX_JSON_BYTES: u64 = 256 << 20;

/// Reads UTF-8 text, less any byte-order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    if fs::metadata(path).map_err(WeightsError::reading(path))?.len() > max_bytes {
        return Err(WeightsError::invalid(path, format!("it is over the limit of {} MiB", max_bytes >> 20)));
    }
    let text = fs::read_to_string(path).map_err(WeightsError::reading(path))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// Parses one of a model folder's JSON files.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path, MAX_JSON_BYTES)?).map_err(|e| WeightsError::invalid(path, e))
}

pub(crate) fn write_json(path: &Path, value: &serde_json::Value) -> Result<()> {
    Ok(tooltune_files::write_file(path, format!("{value:#}\n").as_bytes())?)
}
