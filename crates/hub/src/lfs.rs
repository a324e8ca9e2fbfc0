//! Upload of one large file by Git LFS, whole or in the parts that the hub asks for.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, Url};
use serde_json::{Value, json};
use tooltune_files::sha256;

use crate::http::header;
use crate::{Destination, HubError, OnUpload};

const LFS_JSON: &str = "application/vnd.git-lfs+json";
/// A request's time limit covers its body, so it grows by a second for this many bytes.
const SLOWEST_BYTES_A_SECOND: u64 = 20_000;

/// A part of a file, which reports how far it has been read.
struct Part {
    name: String,
    bytes: Take<File>,
    end: u64,
    size: u64,
    progress: OnUpload,
}

impl Destination {
    /// Returns the file's SHA-256. A file that the hub has is not sent again.
    pub(crate) fn store(&self, name: &str, path: &Path, size: u64) -> Result<String, HubError> {
        let oid = File::open(path).and_then(sha256).map_err(HubError::io(path))?;
        let object = json!({"oid": oid, "size": size});

        let route = format!("{}.git/info/lfs/objects/batch", self.hub.id);
        let wish = json!({"operation": "upload", "transfers": ["basic", "multipart"], "objects": [object],
            "hash_algo": "sha256", "ref": {"name": "main"}});
        let batch = self.json(self.post(&self.url(&Vec::from_iter(route.split('/')))?, &wish)?)?;
        let answer = &batch["objects"][0];
        if answer["oid"] != oid || !answer["error"].is_null() {
            return Err(self.failure(format!(
                "the hub refused {name} ({:.300})",
                answer["error"]["message"].to_string()
            )));
        }
        let (upload, verify) = (&answer["actions"]["upload"], &answer["actions"]["verify"]);
        let put = |to: &Value, range| self.put(&self.address(to)?, name, path, range, size);
        let part_bytes = &upload["header"]["chunk_size"];
        let part_bytes = part_bytes.as_u64().or_else(|| part_bytes.as_str()?.parse().ok());
        if let Some(part_bytes) = part_bytes.filter(|&bytes| bytes > 0) {
            let mut parts = Vec::new();
            for (number, start) in (1u64..).zip((0..size).step_by(part_bytes as usize)) {
                // The numbers may have leading zeros.
                let mut addresses = upload["header"].as_object().into_iter().flatten();
                let to =
                    addresses.find(|(key, _)| key.parse() == Ok(number)).map_or(&Value::Null, |(_, to)| to);
                let stored = put(to, start..size.min(start.saturating_add(part_bytes)))?;
                parts.push(json!({"partNumber": number, "etag": header(&stored, "etag")}));
            }
            self.post(&self.address(&upload["href"])?, &json!({"oid": oid, "parts": parts}))?;
        } else if !upload.is_null() {
            put(&upload["href"], 0..size)?;
        }
        if !verify.is_null() {
            self.post(&self.address(&verify["href"])?, &object)?;
        }
        (self.progress)(name, size, size);
        Ok(oid)
    }

    fn address(&self, url: &Value) -> Result<Url, HubError> {
        url.as_str()
            .and_then(|url| url.parse().ok())
            .ok_or_else(|| self.failure("the hub gave no address to upload to"))
    }

    fn post(&self, url: &Url, body: &Value) -> Result<Response, HubError> {
        let typed = |request: RequestBuilder| request.header(ACCEPT, LFS_JSON).header(CONTENT_TYPE, LFS_JSON);
        self.send(Method::POST, url, |request| Ok(typed(request).body(body.to_string())))
    }

    fn put(
        &self,
        url: &Url,
        name: &str,
        path: &Path,
        range: Range<u64>,
        size: u64,
    ) -> Result<Response, HubError> {
        let len = range.end - range.start;
        self.send(Method::PUT, url, |request| {
            let mut file = File::open(path).map_err(HubError::io(path))?;
            file.seek(SeekFrom::Start(range.start)).map_err(HubError::io(path))?;
            let (name, progress) = (name.to_owned(), self.progress.clone());
            let part = Part { name, bytes: file.take(len), end: range.end, size, progress };
            let limit =
                self.hub.access.timeout.saturating_add(Duration::from_secs(len / SLOWEST_BYTES_A_SECOND));
            Ok(request.timeout(limit).body(Body::sized(part, len)))
        })
    }
}

impl Read for Part {
    fn read(&mut self, block: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(block)?;
        // The last report waits until the hub has the file.
        (self.progress)(&self.name, (self.end - self.bytes.limit()).min(self.size - 1), self.size);
        Ok(len)
    }
}
