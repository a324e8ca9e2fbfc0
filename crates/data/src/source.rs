//! From the sources that a user names to files on this machine.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tooltune_hub::Repo;

use crate::{DataError, OnProgress, Options, Progress, Split};

const BUILTIN: [(&str, &[u8]); 2] = [
    ("quickstart", include_bytes!("../../../datasets/quickstart.jsonl")),
    ("smoke", include_bytes!("../../../datasets/smoke.jsonl")),
];

const HERMES: &str = "NousResearch/hermes-function-calling-v1";
const HERMES_REVISION: &str = "dae3e1d28cfbcf4b915c04ea1e072030529b4bda";
const HERMES_FILES: [&str; 5] = [
    "func-calling-singleturn.json",
    "func-calling.json",
    "glaive-function-calling-5k.json",
    "json-mode-agentic.json",
    "json-mode-singleturn.json",
];

/// What the `datasets` library writes beside the rows.
const METADATA_FILES: [&str; 4] =
    ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"];
const EVALUATION_SPLITS: [&str; 6] = ["test", "validation", "valid", "val", "dev", "eval"];

pub(crate) struct SourceFile {
    pub name: String,
    /// `Holdout` for a file of `eval_sources`.
    pub split: Split,
    pub content: Content,
}

pub(crate) enum Content {
    Builtin(&'static [u8]),
    File(PathBuf),
}

impl SourceFile {
    pub fn bytes(&self) -> Result<Cow<'static, [u8]>, DataError> {
        match &self.content {
            Content::Builtin(bytes) => Ok(Cow::Borrowed(bytes)),
            Content::File(path) => fs::read(path).map(Cow::Owned).map_err(DataError::io("read", path)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Sources {
    pub files: Vec<SourceFile>,
    pub revisions: BTreeMap<String, String>,
}

impl Sources {
    /// Lists the files of every source, downloading those that are on the hub.
    pub fn fetch(options: &Options, progress: &OnProgress) -> Result<Self, DataError> {
        let mut sources = Self::default();
        for (specs, split) in [(&options.sources, Split::Train), (&options.eval_sources, Split::Holdout)] {
            for spec in specs {
                let found = sources.find(spec, split, &options.root, progress)?;
                sources.files.extend(found.into_iter().map(|(name, content)| SourceFile {
                    name,
                    split,
                    content,
                }));
            }
        }
        Ok(sources)
    }

    fn find(
        &mut self,
        spec: &str,
        split: Split,
        stores: &Path,
        progress: &OnProgress,
    ) -> Result<Vec<(String, Content)>, DataError> {
        if let Some(name) = spec.strip_prefix("builtin:") {
            let builtin = BUILTIN.iter().find(|(known, _)| *known == name);
            let (_, bytes) = builtin.ok_or_else(|| DataError::UnknownBuiltin(spec.to_owned()))?;
            return Ok(vec![(spec.to_owned(), Content::Builtin(bytes))]);
        }
        let path = Path::new(spec);
        if path.is_file() {
            return Ok(vec![(spec.to_owned(), Content::File(path.to_owned()))]);
        }

        let progress = Arc::clone(progress);
        let repo =
            Repo::dataset(&pinned(spec), Arc::new(move |download| progress(Progress::Download(download))))?;
        let mut names = repo.files()?;
        names.retain(|name| is_data_file(name));
        if let Some(commit) = repo.revision() {
            self.revisions.insert(spec.to_owned(), commit.to_owned());
            names = hub_files(repo.name(), names, split);
        } else if let (Ok(folder), Ok(stores)) = (repo.dir().canonicalize(), stores.canonicalize()) {
            // `datasets/` is a likely source, and holds what was prepared from it.
            names.retain(|name| !is_in_store(&folder.join(name), &stores));
        }
        if names.is_empty() {
            return Err(DataError::NoDataFiles(spec.to_owned()));
        }
        let prefix = repo.name().trim_end_matches('/');
        names.iter().map(|name| Ok((format!("{prefix}/{name}"), Content::File(repo.get(name)?)))).collect()
    }
}

fn pinned(spec: &str) -> String {
    if spec.eq_ignore_ascii_case(HERMES) && !Path::new(spec).exists() {
        format!("{HERMES}@{HERMES_REVISION}")
    } else {
        spec.to_owned()
    }
}

fn is_data_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    [".json", ".jsonl", ".parquet"].iter().any(|ending| name.ends_with(ending))
        && !METADATA_FILES.contains(&name.as_str())
}

fn is_in_store(file: &Path, stores: &Path) -> bool {
    file.parent().is_some_and(|dir| dir.parent() == Some(stores) && crate::store::is_store(dir))
}

/// A published set's evaluation splits are never trained on, and are what `eval_sources` takes from it.
fn hub_files(id: &str, names: Vec<String>, split: Split) -> Vec<String> {
    if id.eq_ignore_ascii_case(HERMES) {
        return HERMES_FILES.map(str::to_owned).into();
    }
    let (evaluation, training): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| {
        let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| EVALUATION_SPLITS.contains(&word.to_ascii_lowercase().as_str()))
    });
    if split == Split::Holdout && !evaluation.is_empty() { evaluation } else { training }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hermes_is_its_five_files_at_the_pinned_revision_unless_another_is_named() {
        assert_eq!(pinned(HERMES), format!("{HERMES}@{HERMES_REVISION}"));
        assert_eq!(pinned(&format!("{HERMES}@main")), format!("{HERMES}@main"));
        assert_eq!(hub_files(HERMES, vec!["other.json".into()], Split::Train), HERMES_FILES);
    }

    #[test]
    fn evaluation_splits_of_a_hub_set_are_not_trained_on() {
        let names =
            ["data/test-00000-of-00001.parquet", "data/train-0.parquet", "contest.jsonl"].map(String::from);
        assert_eq!(hub_files("a/b", names.to_vec(), Split::Train), names[1..]);
        assert_eq!(hub_files("a/b", names.to_vec(), Split::Holdout), names[..1]);
        assert_eq!(hub_files("a/b", names[1..].to_vec(), Split::Holdout), names[1..]);
    }
}
