//! Files of one folder that change together, and only where nothing of the user's is lost.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::folder::{self, unless_absent};
use crate::manifest::{Manifest, Stamp};
use crate::{FileError, FileState, Folder, PendingFile, Result};

/// Pending writes and deletions in one folder. Dropped without a commit, a batch changes nothing.
pub struct Batch {
    dir: PathBuf,
    force: bool,
    written: Vec<PendingFile>,
    removed: Vec<String>,
}

impl Batch {
    /// An empty batch. With `force` it may replace and delete users' files too.
    pub fn new(dir: &Path, force: bool) -> Self {
        Self { dir: dir.to_owned(), force, written: Vec::new(), removed: Vec::new() }
    }

    /// A batch for the folder of `path`, and the file's name. Fails as [`Self::check`] does.
    pub fn for_file(path: &Path, force: bool) -> Result<(Self, String)> {
        let name = path
            .file_name()
            .ok_or_else(|| FileError::NotAFile(path.to_owned()))?
            .to_string_lossy()
            .into_owned();
        let batch = Self::new(path.parent().unwrap_or(path), force);
        batch.check([&name])?;
        Ok((batch, name))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn state(&self, name: &str) -> Result<FileState> {
        Ok(Manifest::load(&self.dir).state(name)?.0)
    }

    /// The names of the files that `tune` has written in the folder.
    pub fn recorded(&self) -> Vec<String> {
        Manifest::load(&self.dir).names().map(str::to_owned).collect()
    }

    /// Fails if one of these files may not be replaced. Call it before the work starts.
    pub fn check(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let manifest = Manifest::load(&self.dir);
        names.into_iter().try_for_each(|name| self.admit(&manifest, name.as_ref()).map(drop))
    }

    /// A file to fill and hand to [`Self::add`].
    pub fn create(&self, name: &str) -> Result<PendingFile> {
        PendingFile::create(&self.dir.join(name))
    }

    pub fn add(&mut self, file: PendingFile) {
        self.written.push(file);
    }

    pub fn write(&mut self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        let mut file = self.create(name)?;
        file.write(bytes.as_ref())?;
        self.add(file);
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        self.removed.push(name.to_owned());
    }

    pub fn commit(self) -> Result<()> {
        let folder = Folder::lock(&self.dir)?;
        self.commit_in(&folder)
    }

    /// Commits under a folder lock that the caller holds. A kill may leave the later files missing, but never an old
    /// file beside a new one.
    pub fn commit_in(mut self, _lock: &Folder) -> Result<()> {
        let (mut manifest, mut changed) = (Manifest::load(&self.dir), Vec::new());
        for file in std::mem::take(&mut self.written) {
            let name = file.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
            let (new, old) = (file.stamp()?, self.admit(&manifest, &name)?);
            if !old.is_some_and(|old| old.has_content_of(&new)) {
                file.sync()?;
                manifest.record(&name, [new].into_iter().chain(old).collect());
                changed.push(file);
            }
        }
        self.removed.iter().try_for_each(|name| self.admit(&manifest, name).map(drop))?;
        if !changed.is_empty() {
            manifest.save()?;
        }

        let doomed = self.removed.iter().map(|name| self.dir.join(name));
        let doomed = Vec::from_iter(doomed.chain(changed.iter().skip(1).map(|file| file.path().to_owned())));
        // Hold the old files open: freeing gigabytes takes seconds, and is then put off until after the renames.
        // Not on Windows, where some file systems keep an open file's name taken.
        let old = doomed.iter().map(PathBuf::as_path).chain(changed.first().map(PendingFile::path));
        let _held_open = Vec::from_iter(old.filter(|_| cfg!(unix)).map(File::open));
        doomed.iter().try_for_each(|path| unless_absent(fs::remove_file(path), path))?;
        changed.into_iter().try_for_each(PendingFile::rename)?;

        if self.removed.iter().any(|name| manifest.has(name)) {
            self.removed.iter().for_each(|name| manifest.forget(name));
            manifest.save()?;
        }
        folder::sync(&self.dir)
    }

    /// Fails if the file may not be replaced. Returns its stamp if it is as `tune` wrote it.
    fn admit(&self, manifest: &Manifest, name: &str) -> Result<Option<Stamp>> {
        match manifest.state(name)? {
            (FileState::Changed, _) if !self.force => Err(FileError::Changed(self.dir.join(name))),
            (FileState::Foreign, _) if !self.force => Err(FileError::Foreign(self.dir.join(name))),
            (_, stamp) => Ok(stamp),
        }
    }
}
