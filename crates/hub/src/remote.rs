//! One commit of a repository on the hub: one request for its list of files, then a download for each.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::Value;

use crate::access::Access;
use crate::cache::{Listing, RepoCache};
use crate::download::download;
use crate::http::{Hub, Request};
use crate::spec::is_commit;
use crate::{HubError, Kind, OnDownload};

pub(crate) struct Remote {
    hub: Hub,
    cache: RepoCache,
    listing: Listing,
}

impl Remote {
    pub(crate) fn open(
        kind: Kind,
        id: &str,
        revision: &str,
        access: Access,
        progress: OnDownload,
    ) -> Result<Self, HubError> {
        let cache = RepoCache::new(&access.cache, kind, id);
        let hub = Hub::new(kind, id, access, progress);
        let listing = match cache.cached_listing(revision) {
            // A commit never changes, so its cached listing needs no request.
            Some(listing) if is_commit(revision) => listing,
            cached => match list(&hub, revision) {
                Ok(listing) => {
                    // A read-only cache works as long as it holds the files; if it does not, the download reports it.
                    let _ = cache.store_listing(revision, &listing);
                    listing
                }
                Err(error) if error.is_unreachable() => {
                    cached.or_else(|| cache.foreign_listing(revision)).ok_or(error)?
                }
                Err(error) => return Err(error),
            },
        };
        Ok(Self { hub, cache, listing })
    }

    pub(crate) fn commit(&self) -> &str {
        &self.listing.commit
    }

    pub(crate) fn files(&self) -> &[String] {
        &self.listing.files
    }

    pub(crate) fn snapshot(&self) -> PathBuf {
        self.cache.snapshot(self.commit())
    }

    pub(crate) fn fetch(&self, file: &str) -> Result<Option<PathBuf>, HubError> {
        if !self.files().iter().any(|listed| listed == file) {
            return Ok(None);
        }
        let path = self.snapshot().join(file);
        if !path.is_file() {
            download(&self.hub, &self.cache, self.commit(), file)?;
        }
        Ok(Some(path))
    }
}

fn list(hub: &Hub, revision: &str) -> Result<Listing, HubError> {
    let what = &format!("the {} `{}`", hub.kind, hub.id);
    let (owner, name) = hub.id.split_once('/').unwrap_or_default();
    let path = &["api", hub.kind.plural(), owner, name, "revision", revision];
    let response = hub.send(&Request { method: Method::GET, path, from: 0, what })?;
    let info: Value = response.json().map_err(|error| hub.unavailable(what, hub.cause(&error)))?;
    match (info["sha"].as_str(), info["siblings"].as_array()) {
        (Some(commit), Some(siblings)) if is_commit(commit) => {
            Ok(Listing::new(commit, siblings.iter().filter_map(|sibling| sibling["rfilename"].as_str())))
        }
        _ => Err(hub.unavailable(what, "its answer names no commit or no files".into())),
    }
}
