//! A folder locked against other `tune` processes, and atomic writes and deletions of its subfolders.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::manifest::{Manifest, Stamp};
use crate::{FileError, Result, cache_dir, or_current, sha256};

/// A subfolder's temporary name while it is written or deleted.
const SCRATCH: &str = ".partial";

/// A folder that is locked until this is dropped or the process dies.
pub struct Folder {
    dir: PathBuf,
    /// `None` where the file system, as NFS, cannot lock a folder; writing there must still be possible.
    lock: Option<File>,
}

impl Folder {
    /// Locks a folder, creating it if it is missing and waiting for any other holder.
    pub fn lock(dir: &Path) -> Result<Self> {
        fs::create_dir_all(or_current(dir)).map_err(FileError::io("write", dir))?;
        let lock = lockable(or_current(dir)).filter(|file| file.lock().is_ok());
        Ok(Self { dir: dir.to_owned(), lock })
    }

    /// Adds a file that `tune` wrote by other means to the manifest, as it is now.
    pub fn record(&self, name: &str) -> Result<()> {
        let mut manifest = Manifest::load(&self.dir);
        manifest.record(name, vec![Stamp::of(&self.dir.join(name))?]);
        manifest.save()
    }

    /// As [`Self::record`], if the manifest lacks the file and `is_ours` recognises it.
    pub fn adopt(&self, name: &str, is_ours: impl FnOnce(&Path) -> bool) -> Result<()> {
        let path = self.dir.join(name);
        if path.is_file() && !Manifest::load(&self.dir).has(name) && is_ours(&path) {
            self.record(name)
        } else {
            Ok(())
        }
    }

    /// Replaces the folder `dest`, which lies in this one, with what `fill` writes into the folder that it is given.
    pub fn write_folder<E: From<FileError>>(
        &self,
        dest: &Path,
        fill: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<(), E> {
        self.remove_folder(dest)?;
        let (scratch, failed) = (self.scratch(), FileError::io("write", dest));
        fs::create_dir(&scratch).map_err(&failed)?;
        let written = fill(&scratch).and_then(|()| Ok(fs::rename(&scratch, dest).map_err(&failed)?));
        if written.is_err() {
            let _ = fs::remove_dir_all(&scratch);
        }
        written.and_then(|()| Ok(sync(&self.dir)?))
    }

    /// Deletes a subfolder atomically, and any leftovers of a killed writer.
    pub fn remove_folder(&self, dir: &Path) -> Result<()> {
        let scratch = self.scratch();
        unless_absent(fs::remove_dir_all(&scratch), &scratch)?;
        unless_absent(fs::rename(dir, &scratch).and_then(|()| fs::remove_dir_all(&scratch)), dir)
    }

    fn scratch(&self) -> PathBuf {
        self.dir.join(if self.lock.is_some() {
            SCRATCH.to_owned()
        } else {
            format!("{SCRATCH}-{}", std::process::id())
        })
    }
}

/// The folder itself. Windows cannot lock one, so there a file in the cache stands for it.
fn lockable(dir: &Path) -> Option<File> {
    if !cfg!(windows) {
        return File::open(dir).ok();
    }
    let name = sha256(dir.canonicalize().ok()?.as_os_str().as_encoded_bytes()).ok()?;
    let locks = cache_dir().ok()?.join("locks");
    fs::create_dir_all(&locks).ok()?;
    File::options().write(true).create(true).truncate(false).open(locks.join(name)).ok()
}

pub(crate) fn unless_absent(removal: io::Result<()>, path: &Path) -> Result<()> {
    match removal {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removal => removal.map_err(FileError::io("remove", path)),
    }
}

/// Makes a rename in `dir` durable, by fsync. Windows and some network and shared file systems cannot.
pub(crate) fn sync(dir: &Path) -> Result<()> {
    if !cfg!(unix) {
        return Ok(());
    }
    match File::open(or_current(dir)).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        synced => synced.map_err(FileError::io("write", dir)),
    }
}
