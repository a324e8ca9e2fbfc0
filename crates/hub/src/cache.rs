//! One repository's folder in the Hugging Face cache.
//!
//! hf-hub fills `blobs/` and `snapshots/`. We add the branch's entry in `refs/`, which it skips when asked
//! for a commit, and the commit's list of files: without that list, a data set whose download broke off
//! would look complete when offline.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::spec::is_commit;
use crate::{HubError, Kind, folder};

/// A commit and the names of its files.
pub(crate) struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

pub(crate) struct RepoCache {
    dir: PathBuf,
}

impl RepoCache {
    pub(crate) fn new(root: &Path, kind: Kind, id: &str) -> Self {
        let plural = match kind {
            Kind::Model => "models",
            Kind::Dataset => "datasets",
        };
        Self { dir: root.join(format!("{plural}--{}", id.replace('/', "--"))) }
    }

    pub(crate) fn snapshot(&self, commit: &str) -> PathBuf {
        self.dir.join("snapshots").join(commit)
    }

    /// What the hub said when it was last asked for this revision.
    pub(crate) fn remembered(&self, revision: &str) -> Option<Listing> {
        let commit = self.commit_of(revision)?;
        let files = fs::read_to_string(self.list_path(&commit)).ok()?.lines().map(str::to_owned).collect();
        Some(Listing { commit, files })
    }

    /// The files that are there, for a cache that another tool filled.
    pub(crate) fn present(&self, revision: &str) -> Option<Listing> {
        let commit = self.commit_of(revision)?;
        let files = folder::list(&self.snapshot(&commit)).ok()?;
        Some(Listing { commit, files })
    }

    pub(crate) fn remember(&self, revision: &str, listing: &Listing) -> std::io::Result<()> {
        fs::create_dir_all(self.snapshot(&listing.commit))?;
        replace(&self.list_path(&listing.commit), &listing.files.join("\n"))?;
        if !is_commit(revision) {
            replace(&self.dir.join("refs").join(revision), &listing.commit)?;
        }
        Ok(())
    }

    /// Removes a downloaded file: the snapshot's link and the blob behind it.
    pub(crate) fn discard(link: &Path) -> Result<(), HubError> {
        let blob = fs::canonicalize(link).map_err(HubError::io(link))?;
        fs::remove_file(&blob).map_err(HubError::io(&blob))?;
        if link.is_symlink() {
            fs::remove_file(link).map_err(HubError::io(link))?;
        }
        Ok(())
    }

    fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_owned());
        }
        let commit = fs::read_to_string(self.dir.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    fn list_path(&self, commit: &str) -> PathBuf {
        self.dir.join(".tooltune-files-v1").join(commit)
    }
}

fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let dir = path.parent().expect("cache paths have a parent");
    fs::create_dir_all(dir)?;
    // `File::create_new` gives ordinary permissions, which a cache shared between users needs.
    let mut file = tempfile::Builder::new().make_in(dir, |path| fs::File::create_new(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
