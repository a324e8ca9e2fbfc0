//! Turns a folder or a Hugging Face id into local files, and pushes files to the hub.
//!
//! A branch or tag is resolved to a commit once, when the [`Repo`] is opened, and every file comes from
//! that commit. Files lie in the cache that all Hugging Face tools share.

mod access;
mod cache;
mod download;
mod error;
mod folder;
mod http;
mod lfs;
mod push;
mod remote;
mod spec;
#[cfg(test)]
mod tests;
#[cfg(feature = "xet")]
mod xet;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use access::Access;
pub use error::HubError;
pub use push::{Content, Destination, OnUpload};
use remote::Remote;
use spec::Spec;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Download {
    /// One file's progress. The last report of a file has `done == total`.
    Bytes { file: String, done: u64, total: u64 },
    /// The hub has had too many requests, and asks for this pause.
    RateLimited(Duration),
}

pub type OnDownload = Arc<dyn Fn(Download) + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Model,
    Dataset,
}

impl Kind {
    /// The kind as the hub's routes and its cache spell it.
    fn plural(self) -> &'static str {
        match self {
            Kind::Model => "models",
            Kind::Dataset => "datasets",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Model => "model",
            Kind::Dataset => "data set",
        })
    }
}

/// A folder, or one commit of a repository on the hub.
pub struct Repo {
    name: String,
    dir: PathBuf,
    remote: Option<Remote>,
}

impl Repo {
    /// Opens a folder, `owner/name` or `owner/name@revision`. No file is downloaded yet.
    pub fn model(spec: &str, progress: OnDownload) -> Result<Self, HubError> {
        Self::open(Kind::Model, spec, Access::from_env(), progress)
    }

    /// As [`Repo::model`], for a data set.
    pub fn dataset(spec: &str, progress: OnDownload) -> Result<Self, HubError> {
        Self::open(Kind::Dataset, spec, Access::from_env(), progress)
    }

    fn open(kind: Kind, spec: &str, access: Access, progress: OnDownload) -> Result<Self, HubError> {
        match Spec::parse(kind, spec)? {
            Spec::Folder(dir) => Ok(Self { name: spec.to_owned(), dir: dir.to_owned(), remote: None }),
            Spec::Hub { id, revision } => {
                let remote = Remote::open(kind, id, revision, access, progress)?;
                Ok(Self { name: id.to_owned(), dir: remote.snapshot(), remote: Some(remote) })
            }
        }
    }

    /// The hub id without its revision, or the folder as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The commit that files come from; a folder has none.
    pub fn revision(&self) -> Option<&str> {
        self.remote.as_ref().map(Remote::commit)
    }

    /// The folder in which fetched files lie.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Every file that is not hidden, fetched or not: sorted relative paths with `/` between their parts.
    pub fn files(&self) -> Result<Vec<String>, HubError> {
        match &self.remote {
            Some(remote) => Ok(remote.files().to_vec()),
            None => folder::list(&self.dir),
        }
    }

    /// The path of a file, which is downloaded first if the cache lacks it.
    pub fn get(&self, name: &str) -> Result<PathBuf, HubError> {
        self.get_optional(name)?
            .ok_or_else(|| HubError::NoSuchFile { repo: self.name.clone(), file: name.to_owned() })
    }

    /// As [`Repo::get`], with `None` if there is no such file.
    pub fn get_optional(&self, name: &str) -> Result<Option<PathBuf>, HubError> {
        match &self.remote {
            Some(remote) => remote.fetch(name),
            None => Ok(Some(self.dir.join(name)).filter(|path| path.is_file())),
        }
    }
}
