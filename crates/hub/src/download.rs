//! Resumable download of one file from the hub into the cache.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use reqwest::Method;

use crate::cache::RepoCache;
use crate::http::{Hub, Request, header};
use crate::spec::is_plain_path;
use crate::{Download, HubError, Kind};

/// How many attempts in a row may bring no new byte before the download fails.
const MAX_STALLED_ATTEMPTS: usize = 3;
const BLOCK_BYTES: usize = 1 << 20;
const NOT_THE_FILE: &str = "the answer was not the file";

struct Transfer<'a> {
    hub: &'a Hub,
    file: &'a str,
    path: Vec<&'a str>,
    what: String,
}

struct Metadata {
    etag: String,
    /// The file's size, which some mirrors do not give.
    size: Option<u64>,
    is_in_xet: bool,
}

pub(crate) fn download(hub: &Hub, cache: &RepoCache, commit: &str, file: &str) -> Result<(), HubError> {
    let section = (hub.kind == Kind::Dataset).then_some("datasets");
    let path = section
        .into_iter()
        .chain(hub.id.split('/'))
        .chain(["resolve", commit])
        .chain(file.split('/'))
        .collect();
    let transfer = Transfer { hub, file, path, what: format!("`{file}` of `{}`", hub.id) };
    let Metadata { etag, size, is_in_xet } = transfer.metadata()?;
    let blob = cache.blob(&etag);
    let incomplete = blob.with_added_extension("incomplete");

    // Xet cannot resume, and hf-hub would send a refused token. Xet writes in order, so plain HTTP can resume after it.
    if is_in_xet && hub.access.use_xet && !hub.is_anonymous() && !blob.exists() && !incomplete.exists() {
        #[cfg(feature = "xet")]
        crate::xet::try_download(hub, commit, file, size.unwrap_or_default());
    }
    let _lock = cache.lock_blob(&etag)?;
    if !blob.exists() {
        transfer.complete(&incomplete, size)?;
        fs::rename(&incomplete, &blob).map_err(HubError::io(&blob))?;
    }
    let size = fs::metadata(&blob).map_err(HubError::io(&blob))?.len();
    cache.link(commit, file, &etag)?;
    transfer.report(size, size);
    Ok(())
}

impl Transfer<'_> {
    fn metadata(&self) -> Result<Metadata, HubError> {
        let response =
            self.hub.send(&Request { method: Method::HEAD, path: &self.path, from: 0, what: &self.what })?;
        let either = |linked, own| {
            header(&response, linked).or(header(&response, own).filter(|_| response.status().is_success()))
        };
        let etag =
            either("x-linked-etag", "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let etag = etag.filter(|etag| is_plain_path(etag) && !etag.contains('/'));
        Ok(Metadata {
            etag: etag
                .ok_or_else(|| self.hub.unavailable(&self.what, "its answer has no ETag".into()))?
                .to_owned(),
            size: either("x-linked-size", "content-length").and_then(|size| size.parse().ok()),
            is_in_xet: header(&response, "x-xet-hash").is_some() && self.hub.is_own(response.url()),
        })
    }

    fn complete(&self, incomplete: &Path, size: Option<u64>) -> Result<(), HubError> {
        let failed = || HubError::io(incomplete);
        let mut out =
            File::options().write(true).create(true).truncate(false).open(incomplete).map_err(failed())?;
        let (mut most, mut stalled) = (0, 0);
        loop {
            let have = out.metadata().map_err(failed())?.len();
            let from = if size.is_some_and(|size| have <= size) { have } else { 0 };
            let broke_off =
                if Some(from) == size { None } else { self.fetch(&mut out, incomplete, from, size)? };
            let have = out.metadata().map_err(failed())?.len();
            let Some(cause) = broke_off else { return out.sync_all().map_err(failed()) };
            stalled = if have > most { 0 } else { stalled + 1 };
            most = most.max(have);
            if stalled == MAX_STALLED_ATTEMPTS {
                return Err(HubError::BrokeOff { what: self.what.clone(), cause });
            }
        }
    }

    /// Writes the file from byte `from` on, and returns why its body broke off, if it did.
    fn fetch(
        &self,
        out: &mut File,
        path: &Path,
        from: u64,
        size: Option<u64>,
    ) -> Result<Option<String>, HubError> {
        let mut response =
            self.hub.send(&Request { method: Method::GET, path: &self.path, from, what: &self.what })?;
        let is_rest = header(&response, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {from}-")));
        // A server that ignores `Range` sends the whole file.
        let mut done = if is_rest { from } else { 0 };
        let is_another_body =
            response.content_length().zip(size).is_some_and(|(rest, size)| done + rest != size);
        if !response.status().is_success() || is_another_body {
            return Ok(Some(NOT_THE_FILE.into()));
        }
        out.set_len(done).and_then(|()| out.seek(SeekFrom::Start(done))).map_err(HubError::io(path))?;
        let (start, mut block) = (done, vec![0; BLOCK_BYTES]);
        loop {
            size.filter(|&size| done < size).into_iter().for_each(|size| self.report(done, size));
            match response.read(&mut block) {
                Ok(0) if size.is_none_or(|size| done == size) => return Ok(None),
                // A body that ends cleanly at the wrong size is not the file, but a proxy's page or the like.
                Ok(0) => {
                    return out
                        .set_len(start)
                        .map(|()| Some(NOT_THE_FILE.into()))
                        .map_err(HubError::io(path));
                }
                Ok(len) => {
                    out.write_all(&block[..len]).map_err(HubError::io(path))?;
                    done += len as u64;
                }
                Err(error) => return Ok(Some(self.hub.cause(&error))),
            }
        }
    }

    fn report(&self, done: u64, total: u64) {
        (self.hub.progress)(Download::Bytes { file: self.file.to_owned(), done, total });
    }
}
