//! How `tune` writes: a file or folder appears whole or not at all, and what users see is replaced or deleted only if
//! `tune` wrote it and nobody has changed it since.
//!
//! [`PendingFile`] and [`Folder::write_folder`] are for caches and checkpoints. A [`Batch`] is for users' files.

mod batch;
mod checksum;
mod folder;
mod manifest;
mod pending;
mod truncate;

use std::io;
use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, Xdg};

pub use batch::Batch;
pub use checksum::sha256;
pub use folder::Folder;
pub use manifest::{FileState, MANIFEST};
pub use pending::{PendingFile, write_file};
pub use truncate::truncate_appended;

pub type Result<T, E = FileError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("{0} is not one that tune wrote, and would be lost; move it, write elsewhere, or add --force")]
    Foreign(PathBuf),

    #[error(
        "{0} has changed since tune wrote it, and would be lost; move it, write elsewhere, or add --force"
    )]
    Changed(PathBuf),

    #[error("{0} is a folder or a device; name a file")]
    NotAFile(PathBuf),

    #[error("there is no home folder to keep a cache in; set HOME")]
    NoHome,
}

impl FileError {
    fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}

/// The folder for what `tune` can make again: `$XDG_CACHE_HOME/tooltune`, or `~/.cache/tooltune`.
pub fn cache_dir() -> Result<PathBuf> {
    let folders = Xdg::new().map_err(|_| FileError::NoHome)?;
    Ok(folders.cache_dir().join("tooltune"))
}

/// `dir`, or `.` if it is empty, as the parent of a bare name is.
fn or_current(dir: &Path) -> &Path {
    if dir.as_os_str().is_empty() { Path::new(".") } else { dir }
}

fn folder_of(path: &Path) -> &Path {
    or_current(path.parent().unwrap_or(path))
}
