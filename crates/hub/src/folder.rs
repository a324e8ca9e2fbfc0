use std::fs;
use std::path::Path;

use crate::HubError;

const MAX_DEPTH: usize = 16;

/// The files below `root` that are not hidden, as sorted relative paths. Links are followed.
pub(crate) fn list(root: &Path) -> Result<Vec<String>, HubError> {
    let mut files = Vec::new();
    let mut pending = vec![(root.to_owned(), String::new(), 0)];
    while let Some((dir, prefix, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return Err(HubError::TooDeep { path: root.to_owned(), limit: MAX_DEPTH });
        }
        for entry in fs::read_dir(&dir).map_err(HubError::io(&dir))? {
            let entry = entry.map_err(HubError::io(&dir))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') {
                continue;
            }
            if entry.path().is_dir() {
                pending.push((entry.path(), format!("{prefix}{name}/"), depth + 1));
            } else {
                files.push(format!("{prefix}{name}"));
            }
        }
    }
    files.sort();
    Ok(files)
}
