//! The stand-in hub's routes that create a repository, store large files by Git LFS, and commit.

use std::collections::{BTreeMap, HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Deserializer, Value, json};
use sha2::{Digest, Sha256};
use tiny_http::Response;

use crate::hub::{Files, Reply, Repos, digest, header, refusal};

/// The one token that may write.
pub const WRITE_TOKEN: &str = "writer";
/// A larger file is sent in parts of this size.
const PART_BYTES: u64 = 100_000;

#[derive(Default)]
pub(crate) struct Uploads {
    pub private: HashSet<String>,
    /// By their SHA-256.
    objects: HashMap<String, Vec<u8>>,
    parts: HashMap<String, BTreeMap<u64, Vec<u8>>>,
}

impl Uploads {
    /// `None` for a route that is not one of these.
    pub fn answer(
        &mut self,
        repos: &mut Repos,
        url: &str,
        route: &[&str],
        token: Option<&str>,
        body: &[u8],
    ) -> Option<Reply> {
        let sent: Value = serde_json::from_slice(body).unwrap_or_default();
        // The storage is another origin, as the real one is, so it must get no token.
        let storage = url.replace("127.0.0.1", "localhost");
        let reply = match *route {
            ["storage", ..] if token.is_some() => return Some(refusal(400, "TwoKindsOfAuthorization")),
            ["storage", oid] => self.keep(oid, body.to_vec()),
            ["storage", oid, "join"] => self.join(oid, &sent),
            ["storage", oid, part] => {
                self.parts.entry(oid.to_owned()).or_default().insert(part.parse().ok()?, body.to_vec());
                return Some(Response::from_string("").with_header(header("ETag", &digest(&body))));
            }
            ["api", "validate-yaml"] => Some(json!({})),
            ["api", "repos", "create"]
            | ["api", "models", _, _, "preupload" | "commit", _]
            | [_, _, "info", "lfs", ..]
                if token != Some(WRITE_TOKEN) =>
            {
                return Some(refusal(403, "NoWriteAccess"));
            }
            ["api", "repos", "create"] => {
                let id = format!("{}/{}", sent["organization"].as_str()?, sent["name"].as_str()?);
                let is_new = !repos.contains_key(&format!("models/{id}"));
                if is_new {
                    repos.insert(format!("models/{id}"), vec![(digest(&id), Files::new())]);
                    self.private.extend((sent["visibility"] == "private").then(|| id.clone()));
                }
                let reply = Response::from_string(json!({"url": format!("{url}/{id}")}).to_string());
                return Some(reply.with_status_code(if is_new { 200 } else { 409 }));
            }
            ["api", "models", _, _, "preupload", "main"] => {
                let mode = |file: &Value| {
                    let is_binary = BASE64_STANDARD.decode(file["sample"].as_str()?).ok()?.contains(&0);
                    let mode = if is_binary { "lfs" } else { "regular" };
                    Some(json!({"path": file["path"], "uploadMode": mode, "shouldIgnore": false}))
                };
                Some(json!({"files": sent["files"].as_array()?.iter().map(mode).collect::<Option<Value>>()?}))
            }
            [owner, name, "info", "lfs", "objects", "batch"] if sent["operation"] == "upload" => {
                let verify = format!("{url}/{owner}/{name}/info/lfs/verify");
                let objects =
                    sent["objects"].as_array()?.iter().map(|object| self.actions(object, &storage, &verify));
                Some(json!({"objects": objects.collect::<Option<Value>>()?}))
            }
            [_, _, "info", "lfs", "verify"] => self
                .objects
                .get(sent["oid"].as_str()?)
                .filter(|bytes| sent["size"] == bytes.len())
                .map(|_| json!({})),
            ["api", "models", owner, name, "commit", "main"] => {
                let commits = repos.get_mut(&format!("models/{owner}/{name}"))?;
                self.changed(commits.last()?.1.clone(), body).map(|files| {
                    let commit = digest(&files);
                    commits.push((commit.clone(), files));
                    json!({"commitUrl": format!("{url}/{owner}/{name}/commit/{commit}"), "commitOid": commit})
                })
            }
            _ => return None,
        };
        Some(
            reply
                .map_or_else(|| refusal(400, "BadRequest"), |reply| Response::from_string(reply.to_string())),
        )
    }

    fn actions(&self, object: &Value, storage: &str, verify: &str) -> Option<Value> {
        let (oid, size, mut answer) = (object["oid"].as_str()?, object["size"].as_u64()?, object.clone());
        let mut upload = json!({"href": format!("{storage}/storage/{oid}")});
        if size > PART_BYTES {
            upload = json!({"href": format!("{storage}/storage/{oid}/join"), "header": {"chunk_size": PART_BYTES.to_string()}});
            for part in 1..=size.div_ceil(PART_BYTES) {
                upload["header"][format!("{part:05}")] = format!("{storage}/storage/{oid}/{part}").into();
            }
        }
        if !self.objects.contains_key(oid) {
            answer["actions"] = json!({"upload": upload, "verify": {"href": verify}});
        }
        Some(answer)
    }

    fn join(&mut self, oid: &str, sent: &Value) -> Option<Value> {
        let parts = self.parts.remove(oid)?;
        let listed = parts.iter().map(|(number, bytes)| json!({"partNumber": number, "etag": digest(bytes)}));
        (*sent == json!({"oid": oid, "parts": Value::from_iter(listed)})).then_some(())?;
        self.keep(oid, parts.into_values().flatten().collect())
    }

    fn keep(&mut self, oid: &str, bytes: Vec<u8>) -> Option<Value> {
        (hex::encode(Sha256::digest(&bytes)) == oid).then(|| {
            self.objects.insert(oid.to_owned(), bytes);
            json!({})
        })
    }

    /// `files` after the lines of a commit.
    fn changed(&self, mut files: Files, lines: &[u8]) -> Option<Files> {
        let mut lines = Deserializer::from_slice(lines).into_iter::<Value>();
        lines
            .next()?
            .ok()
            .filter(|first| first["key"] == "header" && first["value"]["summary"].is_string())?;
        for line in lines {
            let line = line.ok()?;
            let (value, path) = (&line["value"], line["value"]["path"].as_str()?.to_owned());
            match line["key"].as_str()? {
                "file" => files.insert(path, BASE64_STANDARD.decode(value["content"].as_str()?).ok()?),
                "lfsFile" => files.insert(path, self.objects.get(value["oid"].as_str()?)?.clone()),
                "deletedFile" => Some(files.remove(&path)?),
                _ => return None,
            };
        }
        Some(files)
    }
}
