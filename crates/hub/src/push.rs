//! One commit of files to a model's repository.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use crate::access::Access;
use crate::http::{Hub, Request};
use crate::spec::is_hub_id;
use crate::{HubError, Kind, OnDownload};

const BRANCH: &str = "main";
/// The hub tells text from binary data by a file's first bytes.
const SAMPLE_BYTES: u64 = 512;

/// Gets a file's name, its bytes that have been sent, and its size.
pub type OnUpload = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

pub enum Content {
    File(PathBuf),
    Text(String),
    /// The repository is to have no such file.
    Absent,
}

/// A repository that exists, and that is no more public than was asked.
pub struct Destination {
    pub(crate) hub: Hub,
    pub(crate) progress: OnUpload,
    is_private: bool,
    files: Vec<String>,
}

impl Destination {
    /// Creates the repository, unless it is there. `pauses` hears of rate limits.
    pub fn open(id: &str, is_public: bool, pauses: OnDownload, progress: OnUpload) -> Result<Self, HubError> {
        let hub = Hub::new(Kind::Model, id, Access::from_env(), pauses);
        let mut destination = Self { hub, progress, is_private: true, files: Vec::new() };
        let Some((owner, name)) = id.split_once('/').filter(|_| is_hub_id(id)) else {
            return Err(destination.failure("a repository's name reads `owner/name`"));
        };
        if destination.hub.access.offline {
            return Err(destination.failure("HF_HUB_OFFLINE is set"));
        } else if destination.hub.access.token.is_none() {
            return Err(destination.failure("set HF_TOKEN to a token that may write, or run `hf auth login`"));
        }

        let (what, url) = (&format!("`{id}`"), destination.url(&["api", "repos", "create"])?);
        let visibility = if is_public { "public" } else { "private" };
        let wish =
            json!({"name": name, "organization": owner, "visibility": visibility, "private": !is_public});
        let created = destination.attempt(Method::POST, &url, |request| Ok(request.json(&wish)))?;
        // A token may write to a repository that it may not create.
        let path = &["api", "models", owner, name, "revision", BRANCH];
        let found = destination.hub.send(&Request { method: Method::GET, path, from: 0, what });
        if created.status() == StatusCode::UNAUTHORIZED || found.is_err() {
            destination.accepted(created)?;
        }
        let info = destination.json(found?)?;

        destination.is_private = info["private"] == true;
        if !destination.is_private && !is_public {
            return Err(
                destination.failure("it is public; add --public to publish there, or choose another name")
            );
        }
        let names =
            info["siblings"].as_array().into_iter().flatten().filter_map(|file| file["rfilename"].as_str());
        destination.files = names.map(str::to_owned).collect();
        Ok(destination)
    }

    pub fn is_private(&self) -> bool {
        self.is_private
    }

    /// Uploads the large files, changes all at once, and returns the commit.
    pub fn commit(&self, summary: &str, files: &[(String, Content)]) -> Result<String, HubError> {
        let (absent, present): (Vec<_>, Vec<_>) =
            files.iter().partition(|(_, content)| matches!(content, Content::Absent));
        let describe = |(name, content): &&(String, Content)| {
            let sample = BASE64_STANDARD.encode(content.first(SAMPLE_BYTES)?);
            Ok(json!({"path": name, "size": content.len()?, "sample": sample}))
        };
        let described = json!({"files": present.iter().map(describe).collect::<Result<Value, HubError>>()?});
        let modes =
            self.json(self.send(Method::POST, &self.route("preupload")?, |ask| Ok(ask.json(&described)))?)?;

        let mut lines = vec![json!({"key": "header", "value": {"summary": summary, "description": ""}})];
        for (name, content) in present {
            let mode = modes["files"].as_array().into_iter().flatten().find(|file| file["path"] == **name);
            let mode = mode.ok_or_else(|| self.failure(format!("the hub did not say how to send {name}")))?;
            lines.push(if mode["shouldIgnore"] == true {
                return Err(self.failure(format!("its .gitignore leaves out {name}")));
            } else if let (Some("lfs"), Content::File(path)) = (mode["uploadMode"].as_str(), content) {
                let size = content.len()?;
                let oid = self.store(name, path, size)?;
                json!({"key": "lfsFile", "value": {"path": name, "algo": "sha256", "oid": oid, "size": size}})
            } else {
                let whole = BASE64_STANDARD.encode(content.first(u64::MAX)?);
                json!({"key": "file", "value": {"path": name, "content": whole, "encoding": "base64"}})
            });
        }
        let stale = absent.into_iter().filter(|(name, _)| self.files.contains(name));
        lines.extend(stale.map(|(name, _)| json!({"key": "deletedFile", "value": {"path": name}})));

        let body = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
        let with_body = |request: RequestBuilder| {
            Ok(request.header(CONTENT_TYPE, "application/x-ndjson").body(body.clone()))
        };
        let done = self.json(self.send(Method::POST, &self.route("commit")?, with_body)?)?;
        Ok(done["commitOid"].as_str().unwrap_or_default().to_owned())
    }

    fn route(&self, action: &str) -> Result<Url, HubError> {
        self.url(&Vec::from_iter(
            ["api", "models"].into_iter().chain(self.hub.id.split('/')).chain([action, BRANCH]),
        ))
    }

    pub(crate) fn url(&self, path: &[&str]) -> Result<Url, HubError> {
        self.hub.url(path, &format!("`{}`", self.hub.id))
    }

    /// Sends a request, which must succeed.
    pub(crate) fn send(
        &self,
        method: Method,
        url: &Url,
        complete: impl Fn(RequestBuilder) -> Result<RequestBuilder, HubError>,
    ) -> Result<Response, HubError> {
        self.accepted(self.attempt(method, url, complete)?)
    }

    /// Only the hub gets the token. The addresses of its storage are signed.
    fn attempt(
        &self,
        method: Method,
        url: &Url,
        complete: impl Fn(RequestBuilder) -> Result<RequestBuilder, HubError>,
    ) -> Result<Response, HubError> {
        let token = self.hub.access.token.iter().filter(|_| self.hub.is_own(url));
        let once = |client: &Client| {
            let request =
                token.clone().fold(client.request(method.clone(), url.clone()), RequestBuilder::bearer_auth);
            Ok(complete(request)?.send())
        };
        self.hub.retry("", once).map_err(|error| match error {
            HubError::Unavailable { host, cause, .. } => {
                self.failure(format!("the hub at {host} could not be reached ({cause})"))
            }
            other => other,
        })
    }

    fn accepted(&self, response: Response) -> Result<Response, HubError> {
        let status = response.status().as_u16();
        if response.status().is_success() {
            return Ok(response);
        }
        let advice =
            if matches!(status, 401 | 403) { "; HF_TOKEN must be a token that may write there" } else { "" };
        Err(self.failure(format!("the hub answered {status} ({}){advice}", self.hub.message(response))))
    }

    pub(crate) fn json(&self, response: Response) -> Result<Value, HubError> {
        response.json().map_err(|error| {
            self.failure(format!("the hub's answer is no JSON ({})", self.hub.cause(&error)))
        })
    }

    pub(crate) fn failure(&self, cause: impl Into<String>) -> HubError {
        HubError::NotPushed { id: self.hub.id.clone(), cause: cause.into() }
    }
}

impl Content {
    fn len(&self) -> Result<u64, HubError> {
        match self {
            Self::File(path) => path.metadata().map(|file| file.len()).map_err(HubError::io(path)),
            Self::Text(text) => Ok(text.len() as u64),
            Self::Absent => Ok(0),
        }
    }

    fn first(&self, most: u64) -> Result<Vec<u8>, HubError> {
        let mut bytes = Vec::new();
        match self {
            Self::File(path) => {
                File::open(path)
                    .and_then(|file| file.take(most).read_to_end(&mut bytes))
                    .map_err(HubError::io(path))?;
            }
            Self::Text(text) => bytes.extend(text.bytes().take(most as usize)),
            Self::Absent => {}
        }
        Ok(bytes)
    }
}
