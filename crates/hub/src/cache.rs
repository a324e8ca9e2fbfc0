//! One repository's folder in the Hugging Face cache.
//!
//! `blobs/`, `snapshots/`, `refs/` and the locks are as huggingface_hub lays them out. We add the commit's list of
//! files: without it, a data set whose download broke off would look complete when offline.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tooltune_files::{FileError, write_file};

use crate::spec::{is_commit, is_plain_path};
use crate::{HubError, Kind, folder};

/// A commit and the sorted names of its files.
pub(crate) struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

impl Listing {
    pub(crate) fn new<'a>(commit: &str, files: impl Iterator<Item = &'a str>) -> Self {
        let files = BTreeSet::from_iter(files.filter(|file| is_plain_path(file)));
        Self { commit: commit.to_owned(), files: files.into_iter().map(str::to_owned).collect() }
    }
}

pub(crate) struct RepoCache {
    dir: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub(crate) fn new(root: &Path, kind: Kind, id: &str) -> Self {
        let name = format!("{}--{}", kind.plural(), id.replace('/', "--"));
        Self { dir: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub(crate) fn snapshot(&self, commit: &str) -> PathBuf {
        self.dir.join("snapshots").join(commit)
    }

    /// The listing that was stored when the hub was last asked for this revision.
    pub(crate) fn cached_listing(&self, revision: &str) -> Option<Listing> {
        let commit = self.commit_of(revision)?;
        let files = fs::read_to_string(self.list_path(&commit)).ok()?.lines().map(str::to_owned).collect();
        Some(Listing { commit, files })
    }

    /// The listing in a cache that another tool filled: huggingface_hub's list of files, or else the files that are
    /// there and the shards that their names imply.
    pub(crate) fn foreign_listing(&self, revision: &str) -> Option<Listing> {
        let commit = self.commit_of(revision)?;
        let tree = fs::read(self.dir.join("trees").join(format!("{commit}.json"))).unwrap_or_default();
        if let Some(files) = serde_json::from_slice::<Value>(&tree).unwrap_or_default()["files"].as_object() {
            return Some(Listing::new(&commit, files.keys().map(String::as_str)));
        }
        let files = folder::list(&self.snapshot(&commit)).ok()?;
        Some(Listing::new(&commit, files.iter().chain(&missing_shards(&files)).map(String::as_str)))
    }

    pub(crate) fn store_listing(&self, revision: &str, listing: &Listing) -> Result<(), FileError> {
        write_file(&self.list_path(&listing.commit), listing.files.join("\n").as_bytes())?;
        if !is_commit(revision) {
            write_file(&self.dir.join("refs").join(revision), listing.commit.as_bytes())?;
        }
        // huggingface_hub's scan of the cache reports a commit with no folder as damage.
        let _ = fs::create_dir_all(self.snapshot(&listing.commit));
        Ok(())
    }

    pub(crate) fn blob(&self, etag: &str) -> PathBuf {
        self.dir.join("blobs").join(etag)
    }

    /// Locks a blob, waiting for any other program that is downloading it.
    pub(crate) fn lock_blob(&self, etag: &str) -> Result<File, HubError> {
        for dir in [&self.locks, &self.dir.join("blobs")] {
            fs::create_dir_all(dir).map_err(HubError::io(dir))?;
        }
        let path = self.locks.join(format!("{etag}.lock"));
        // Some network file systems have no locks.
        File::create(&path).inspect(|file| drop(file.lock())).map_err(HubError::io(&path))
    }

    /// Links a blob into the commit's snapshot, under the file's name.
    pub(crate) fn link(&self, commit: &str, file: &str, etag: &str) -> Result<(), HubError> {
        let link = self.snapshot(commit).join(file);
        link.parent().map_or(Ok(()), fs::create_dir_all).map_err(HubError::io(&link))?;
        #[cfg(unix)]
        let made = std::os::unix::fs::symlink(
            format!("{}../blobs/{etag}", "../".repeat(file.split('/').count())),
            &link,
        );
        #[cfg(not(unix))]
        let made = fs::hard_link(self.blob(etag), &link);
        made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
            .map_err(HubError::io(&link))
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

/// The first absent member of each set of files with names like `train-00000-of-00004.parquet`.
fn missing_shards(files: &[String]) -> Vec<String> {
    let mut sets = BTreeMap::<_, BTreeSet<usize>>::new();
    for file in files {
        let Some((start, end)) = file.rsplit_once("-of-") else { continue };
        let stem = start.trim_end_matches(|c: char| c.is_ascii_digit());
        let count = end.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        let ending = end.find('.').map_or("", |dot| &end[dot..]);
        sets.entry((stem, count, ending)).or_default().extend(start[stem.len()..].parse::<usize>());
    }
    let missing = |((stem, count, ending), numbers): ((&str, &str, &str), BTreeSet<usize>)| {
        let total = count.parse().ok().filter(|&total| (1..total).contains(&numbers.len()))?;
        // Data sets count from 0, and models from 1.
        let absent = (usize::from(numbers.contains(&total))..).find(|number| !numbers.contains(number))?;
        Some(format!("{stem}{absent:0width$}-of-{count}{ending}", width = count.len()))
    };
    sets.into_iter().filter_map(missing).collect()
}
