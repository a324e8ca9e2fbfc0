//! Tells a folder from a hub id, so that a mistyped path is not sent to the hub.

use std::path::Path;

use crate::{HubError, Kind};

const FILE_ENDINGS: [&str; 7] = [".json", ".jsonl", ".parquet", ".csv", ".gz", ".safetensors", ".gguf"];

#[derive(Debug, PartialEq)]
pub(crate) enum Spec<'a> {
    Folder(&'a Path),
    Hub { id: &'a str, revision: &'a str },
}

impl<'a> Spec<'a> {
    pub(crate) fn parse(kind: Kind, spec: &'a str) -> Result<Self, HubError> {
        let path = Path::new(spec);
        if path.is_dir() {
            return Ok(Self::Folder(path));
        }
        if path.exists() {
            return Err(HubError::NotAFolder { kind, spec: spec.to_owned() });
        }
        let (id, revision) = spec.split_once('@').unwrap_or((spec, "main"));
        if !is_hub_id(id) {
            return Err(HubError::NoSuchPath { spec: spec.to_owned() });
        }
        if !is_plain_path(revision) {
            return Err(HubError::NoSuchRevision { kind, id: id.to_owned(), revision: revision.to_owned() });
        }
        Ok(Self::Hub { id, revision })
    }
}

pub(crate) fn is_hub_id(id: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let names_a_file = FILE_ENDINGS.iter().any(|ending| id.to_ascii_lowercase().ends_with(ending));
    !names_a_file && id.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

/// Whether no part is empty, hidden or `..`. Revisions and file names become paths in the cache.
pub(crate) fn is_plain_path(name: &str) -> bool {
    // On Windows, a path that starts with `C:` replaces the one that it is joined to.
    let forbidden: &[char] = if cfg!(windows) { &['\\', '\n', ':'] } else { &['\\', '\n'] };
    !name.contains(forbidden) && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}

pub(crate) fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}
