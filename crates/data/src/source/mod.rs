//! Resolves the sources that a user names to local files.

pub(crate) mod builtin;
mod select;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tooltune_hub::Repo;

use crate::types::source_file::{Content, SourceFile};
use crate::{DataError, OnProgress, Options, Progress, Source, Split, read_text, read_tools_file, store};
use builtin::BUILTIN;

const HERMES: &str = "NousResearch/hermes-function-calling-v1";
const HERMES_REVISION: &str = "dae3e1d28cfbcf4b915c04ea1e072030529b4bda";
const HERMES_FILES: [&str; 5] = [
    "func-calling-singleturn.json",
    "func-calling.json",
    "glaive-function-calling-5k.json",
    "json-mode-agentic.json",
    "json-mode-singleturn.json",
];

/// The file beside a table of requests that holds its tools, unless the config names another.
const TOOLS_FILE: &str = "tools.json";
/// Files that hold no rows: the tools file, and the metadata that the `datasets` library writes.
const NOT_ROWS: [&str; 5] =
    [TOOLS_FILE, "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"];
const ENDINGS: [&str; 8] = [".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".arrow", ".feather"];

#[derive(Default)]
pub(crate) struct Sources {
    pub files: Vec<SourceFile>,
    pub revisions: BTreeMap<String, String>,
}

impl Sources {
    /// Lists the files of every source, downloading those that are on the hub.
    pub fn fetch(options: &Options, progress: &OnProgress) -> Result<Self, DataError> {
        let mut sources = Self::default();
        for (index, source) in options.sources.iter().chain(&options.eval_sources).enumerate() {
            let split = if index < options.sources.len() { Split::Train } else { Split::Holdout };
            let files = sources.find(source, split, options, progress)?;
            let is_presplit = files.iter().any(|&(_, of_file, _)| of_file != split);
            for (name, split, content) in files {
                let named = source.tools.as_ref().or(options.tools.as_ref()).map(PathBuf::from);
                let tools =
                    named.or_else(|| tools_beside(&name)).map(|path| read_tools_file(&path)).transpose()?;
                sources.files.push(SourceFile {
                    name,
                    source: index,
                    split,
                    is_presplit,
                    content,
                    tools: tools.unwrap_or_default(),
                });
            }
        }
        Ok(sources)
    }

    fn find(
        &mut self,
        source: &Source,
        split: Split,
        options: &Options,
        progress: &OnProgress,
    ) -> Result<Vec<(String, Split, Content)>, DataError> {
        let spec = source.spec();
        let bad = |problem: &str| DataError::BadSource { spec: spec.clone(), problem: problem.to_owned() };
        let single = if let Some(name) = spec.strip_prefix("builtin:") {
            let builtin = BUILTIN.iter().find(|(known, _)| *known == name);
            Some(Content::Builtin(
                builtin.ok_or_else(|| DataError::UnknownBuiltin(spec.clone()))?.1.as_bytes(),
            ))
        } else {
            Path::new(&spec).is_file().then(|| Content::File(spec.clone().into()))
        };
        if let Some(content) = single {
            if source.config.is_some() || source.split.is_some() {
                return Err(bad("is one file, so it has no configs or splits to choose from"));
            }
            return Ok(vec![(spec, split, content)]);
        }

        let progress = Arc::clone(progress);
        let repo =
            Repo::dataset(&pinned(&spec), Arc::new(move |download| progress(Progress::Download(download))))?;
        let mut names = repo.files()?;
        names.retain(|name| is_data_file(name));
        if let Some(commit) = repo.revision() {
            self.revisions.insert(spec.clone(), commit.to_owned());
        } else if let (Ok(folder), Ok(stores)) = (repo.dir().canonicalize(), options.root.canonicalize()) {
            // `datasets/` is a likely source, and holds what was prepared from it.
            names.retain(|name| !is_in_store(&folder.join(name), &stores));
        }
        let is_published = repo.revision().is_some();
        let mut tests = Vec::new();
        if is_published
            && repo.name().eq_ignore_ascii_case(HERMES)
            && source.config.is_none()
            && source.split.is_none()
        {
            names = HERMES_FILES.map(str::to_owned).into();
        } else {
            let card =
                repo.get_optional("README.md")?.and_then(|path| read_text(&path).ok()).unwrap_or_default();
            let select = |split| {
                select::select(names.clone(), &card, source, split, is_published)
                    .map_err(|problem| bad(&problem))
            };
            if !is_published && options.takes_test_files() {
                tests = select(Split::Holdout)?;
            }
            names = select(split)?;
            tests.retain(|name| !names.contains(name));
        }
        if names.is_empty() {
            return Err(bad(
                "has no JSON, JSONL, CSV, Parquet or Arrow file to read; name a source that has",
            ));
        }
        let prefix = repo.name().trim_end_matches('/');
        let files =
            names.iter().map(|name| (name, split)).chain(tests.iter().map(|name| (name, Split::Holdout)));
        files
            .map(|(name, split)| Ok((format!("{prefix}/{name}"), split, Content::File(repo.get(name)?))))
            .collect()
    }
}

fn pinned(spec: &str) -> String {
    if spec.eq_ignore_ascii_case(HERMES) && !Path::new(spec).exists() {
        format!("{HERMES}@{HERMES_REVISION}")
    } else {
        spec.to_owned()
    }
}

/// A file's name in lower case, as it would be without compression.
fn plain_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase().trim_end_matches(".gz").to_owned()
}

fn is_data_file(path: &str) -> bool {
    let name = plain_name(path);
    ENDINGS.iter().any(|ending| name.ends_with(ending)) && !NOT_ROWS.contains(&name.as_str())
}

/// The tools file beside a CSV file, if there is one.
pub fn tools_beside(table: &str) -> Option<PathBuf> {
    let is_table = [".csv", ".tsv"].iter().any(|ending| plain_name(table).ends_with(ending));
    Some(Path::new(table).with_file_name(TOOLS_FILE)).filter(|path| is_table && path.is_file())
}

fn is_in_store(file: &Path, stores: &Path) -> bool {
    file.parent().is_some_and(|dir| dir.parent() == Some(stores) && store::is_store(dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hermes_is_at_the_pinned_revision_unless_another_is_named() {
        assert_eq!(pinned(HERMES), format!("{HERMES}@{HERMES_REVISION}"));
        assert_eq!(pinned(&format!("{HERMES}@main")), format!("{HERMES}@main"));
    }
}
