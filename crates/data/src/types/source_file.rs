//! One file of a source, ready to be read.

use std::fs::{self, File};
use std::path::PathBuf;

use tooltune_chat::Tool;
use tooltune_files::sha256;

use crate::source::builtin;
use crate::{DataError, Split};

pub(crate) struct SourceFile {
    pub name: String,
    /// The index of the file's source, among `sources` and then `eval_sources`.
    pub source: usize,
    /// `Holdout` for a file of `eval_sources`, and for the test file of a folder that has one.
    pub split: Split,
    /// Whether the file's source is a folder whose own test file is its holdout.
    pub is_presplit: bool,
    pub content: Content,
    /// The tools of rows that list none.
    pub tools: Vec<Tool>,
}

pub(crate) enum Content {
    Builtin(&'static [u8]),
    File(PathBuf),
}

impl SourceFile {
    pub fn is_folders_test(&self) -> bool {
        self.is_presplit && self.split == Split::Holdout
    }

    pub fn len(&self) -> Result<u64, DataError> {
        match &self.content {
            Content::Builtin(bytes) => Ok(bytes.len() as u64),
            Content::File(path) => Ok(fs::metadata(path).map_err(DataError::io("read", path))?.len()),
        }
    }

    /// The hash of the content, as version `pipeline` would find it.
    pub fn sha256(&self, pipeline: u32) -> Result<String, DataError> {
        let hash = match &self.content {
            Content::Builtin(bytes) => sha256(builtin::as_of(pipeline, bytes)),
            Content::File(path) => File::open(path).and_then(sha256),
        };
        hash.map_err(DataError::io("read", self.name.as_ref()))
    }
}
