//! A Hugging Face hub on loopback that answers as the real one does, for the routes that we use:
//! `/api/{models,datasets}/ID/revision/REV`, `[/datasets]/ID/resolve/REV/FILE`, Xet's, and those of uploads.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Cursor, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde_json::json;
use tiny_http::{Header, Request, Response, Server};

use crate::uploads::{Uploads, WRITE_TOKEN};
use crate::xet;

pub(crate) type Files = BTreeMap<String, Vec<u8>>;
/// The commits of each `models/ID` or `datasets/ID`. The last is `main`.
pub(crate) type Repos = HashMap<String, Vec<(String, Files)>>;
pub(crate) type Reply = Response<Cursor<Vec<u8>>>;

/// A mock hub that serves until it is dropped. Point `HF_ENDPOINT` at [`StandInHub::url`].
pub struct StandInHub {
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy, Debug)]
pub enum HubFault {
    Status(u16),
    /// The status 429, with the seconds until the limit is lifted in the hub's `RateLimit` header.
    RateLimit(u64),
    /// The response never comes.
    Stall,
    /// Half of the response comes, and then bytes that break its framing.
    BreakOff,
}

#[derive(Default)]
struct State {
    repos: Repos,
    uploads: Uploads,
    /// For each gated id, the token of the one account that has accepted the licence.
    gates: HashMap<String, String>,
    /// The fault to inject, the prefix of the requests that get it, and how many more do.
    fault: Option<(HubFault, &'static str, usize)>,
    requests: Vec<String>,
    tokens: Vec<String>,
    url: String,
    /// The hub to which every request is redirected.
    mirrored: Option<String>,
    has_xet: bool,
}

impl StandInHub {
    pub fn start() -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").expect("a free port on loopback"));
        let state = Arc::new(Mutex::new(State {
            url: format!("http://{}", server.server_addr()),
            ..State::default()
        }));
        let thread = thread::spawn({
            let (server, state) = (server.clone(), state.clone());
            move || {
                let mut stalled = Vec::new();
                for mut request in server.incoming_requests() {
                    let mut body = Vec::new();
                    let _ = request.as_reader().read_to_end(&mut body);
                    let mut state = state.lock().unwrap();
                    let (reply, fault) = (state.answer(&request, &body), state.take_fault());
                    drop(state);
                    // A test may have killed the client.
                    let _ = match fault {
                        None => request.respond(reply.with_chunked_threshold(usize::MAX)),
                        Some(HubFault::Status(status)) => request.respond(refusal(status, "Fault")),
                        Some(HubFault::RateLimit(seconds)) => request.respond(
                            refusal(429, "Fault")
                                .with_header(header("RateLimit", &format!("\"api\";r=0;t={seconds}"))),
                        ),
                        Some(HubFault::BreakOff) => break_off(request, reply),
                        Some(HubFault::Stall) => {
                            stalled.push(request);
                            continue;
                        }
                    };
                }
            }
        });
        Self { server, state, thread: Some(thread) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Commits the files of a folder to a model's `main`, and returns the commit.
    pub fn add_model(&self, id: &str, dir: &Path) -> String {
        self.commit(format!("models/{id}"), None, dir)
    }

    /// Commits the files of a folder to a data set's `main`, and returns the commit.
    pub fn add_dataset(&self, id: &str, dir: &Path) -> String {
        self.commit(format!("datasets/{id}"), None, dir)
    }

    /// As [`StandInHub::add_dataset`], under the hash of a real commit.
    pub fn add_dataset_at(&self, id: &str, commit: &str, dir: &Path) {
        self.commit(format!("datasets/{id}"), Some(commit), dir);
    }

    /// The files of a model's `main`.
    pub fn files(&self, id: &str) -> BTreeMap<String, Vec<u8>> {
        self.state.lock().unwrap().repos[&format!("models/{id}")].last().unwrap().1.clone()
    }

    /// Makes the repository's files need this token. Its list of files stays public.
    pub fn gate(&self, id: &str, token: &str) {
        self.state.lock().unwrap().gates.insert(id.to_owned(), token.to_owned());
    }

    /// Offers safetensors files by Xet, and by a redirect to `/cdn`.
    pub fn offer_xet(&self) {
        self.state.lock().unwrap().has_xet = true;
    }

    /// Makes this hub a mirror that redirects every request to another.
    pub fn mirror(&self, of: &Self) {
        self.state.lock().unwrap().mirrored = Some(of.url());
    }

    /// The tokens that the hub has been sent. It treats the token `expired` as expired.
    pub fn tokens(&self) -> Vec<String> {
        self.state.lock().unwrap().tokens.clone()
    }

    /// Injects a fault into the next `times` requests with this prefix, such as `GET /owner/name/resolve`.
    pub fn fail(&self, start: &'static str, times: usize, fault: HubFault) {
        self.state.lock().unwrap().fault = Some((fault, start, times));
    }

    /// The requests since the last call, such as `GET /owner/name/resolve/COMMIT/config.json`, and then any range.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    fn commit(&self, key: String, hash: Option<&str>, dir: &Path) -> String {
        let mut files = Files::new();
        read_tree(dir, "", &mut files);
        let commit = hash.map_or_else(|| digest(&files), str::to_owned);
        self.state.lock().unwrap().repos.entry(key).or_default().push((commit.clone(), files));
        commit
    }
}

impl Drop for StandInHub {
    fn drop(&mut self) {
        self.server.unblock();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl State {
    /// The fault to inject into the request that was last answered, if any.
    fn take_fault(&mut self) -> Option<HubFault> {
        let (fault, _, times) =
            self.fault.as_mut().filter(|(_, start, _)| self.requests.last().unwrap().starts_with(start))?;
        *times = times.checked_sub(1)?;
        Some(*fault)
    }

    fn answer(&mut self, request: &Request, body: &[u8]) -> Reply {
        let sent = |name| {
            request
                .headers()
                .iter()
                .find(|header| header.field.equiv(name))
                .map(|header| header.value.as_str())
        };
        let (token, range) =
            (sent("Authorization").and_then(|value| value.strip_prefix("Bearer ")), sent("Range"));
        self.requests.push(
            format!("{} {} {}", request.method(), request.url(), range.unwrap_or_default())
                .trim_end()
                .to_owned(),
        );
        self.tokens.extend(token.map(str::to_owned));
        let from =
            range.map_or(0, |range| range["bytes=".len()..].split('-').next().unwrap().parse().unwrap());
        if let Some(hub) = &self.mirrored {
            return redirect(308, &format!("{hub}{}", request.url()));
        } else if token == Some("expired") {
            return Response::from_string("")
                .with_status_code(401)
                .with_header(header("X-Error-Message", "OAuth token has expired"));
        }
        let (is_cdn, path) =
            request.url().strip_prefix("/cdn").map_or((false, request.url()), |path| (true, path));
        let parts: Vec<_> = path.split('/').skip(1).collect();
        if let Some(reply) = self.uploads.answer(&mut self.repos, &self.url, &parts, token, body) {
            return reply;
        }
        let (section, owner, name, revision, file) = match parts[..] {
            ["api", _, _, _, "xet-read-token", _] => return xet::grant(&self.url),
            ["xet", ref route @ ..] => {
                let files = self.repos.values().flatten().flat_map(|(_, files)| files.values());
                return xet::answer(&self.url, route, from, files)
                    .unwrap_or_else(|| refusal(404, "NoSuchRoute"));
            }
            ["api", section, owner, name, "revision", revision] => (section, owner, name, revision, None),
            ["datasets", owner, name, "resolve", revision, ref file @ ..] => {
                ("datasets", owner, name, revision, Some(file.join("/")))
            }
            [owner, name, "resolve", revision, ref file @ ..] => {
                ("models", owner, name, revision, Some(file.join("/")))
            }
            _ => return refusal(404, "NoSuchRoute"),
        };
        let id = format!("{owner}/{name}");
        let is_private = self.uploads.private.contains(&id);
        let is_visible = !is_private || token == Some(WRITE_TOKEN);
        let Some(commits) = self.repos.get(&format!("{section}/{id}")).filter(|_| is_visible) else {
            return refusal(if token.is_some() { 404 } else { 401 }, "RepoNotFound");
        };
        let Some((commit, files)) = commits.iter().rfind(|(sha, _)| revision == "main" || revision == sha)
        else {
            return refusal(404, "RevisionNotFound");
        };
        let Some(file) = file else {
            let siblings: Vec<_> = files.keys().map(|name| json!({ "rfilename": name })).collect();
            return Response::from_string(
                json!({ "id": id, "sha": commit, "private": is_private, "siblings": siblings }).to_string(),
            );
        };
        if self.gates.get(&id).is_some_and(|accepted| token != Some(accepted)) {
            return refusal(if token.is_some() { 403 } else { 401 }, "GatedRepo");
        }
        let Some(bytes) = files.get(&file) else { return refusal(404, "EntryNotFound") };
        let etag = format!("\"{}\"", digest(bytes));
        let reply = if self.has_xet && !is_cdn && file.ends_with(".safetensors") {
            redirect(302, &format!("{}/cdn{path}", self.url))
                .with_header(header("X-Linked-Etag", &etag))
                .with_header(header("X-Linked-Size", &bytes.len().to_string()))
                .with_header(header("X-Xet-Hash", &xet::hash(bytes)))
        } else if range.is_some() {
            let rest = format!("bytes {from}-{}/{}", bytes.len() - 1, bytes.len());
            Response::from_data(&bytes[from..])
                .with_status_code(206)
                .with_header(header("Content-Range", &rest))
        } else {
            Response::from_data(bytes.clone()).with_header(header("ETag", &etag))
        };
        reply.with_header(header("X-Repo-Commit", commit))
    }
}

/// Sends half of a reply and breaks its framing, since tiny_http cannot close a connection.
fn break_off(request: Request, reply: Reply) -> io::Result<()> {
    let (status, headers) = (
        reply.status_code().0,
        String::from_iter(reply.headers().iter().map(|header| format!("{header}\r\n"))),
    );
    let (body, mut connection) = (reply.into_reader().into_inner(), request.into_writer());
    write!(
        connection,
        "HTTP/1.1 {status} OK\r\n{headers}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n",
        body.len() / 2
    )?;
    connection.write_all(&[&body[..body.len() / 2], b"\r\nbroken\r\n"].concat())?;
    connection.flush()
}

fn redirect(status: u16, to: &str) -> Reply {
    Response::from_string("").with_status_code(status).with_header(header("Location", to))
}

pub(crate) fn refusal(status: u16, code: &str) -> Reply {
    Response::from_string(json!({ "error": code }).to_string())
        .with_status_code(status)
        .with_header(header("X-Error-Code", code))
}

pub(crate) fn header(name: &str, value: &str) -> Header {
    Header::from_bytes(name, value).expect("an ASCII header")
}

/// A hash of forty hex digits, like git's.
pub(crate) fn digest(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish()).repeat(3)[..40].to_owned()
}

fn read_tree(dir: &Path, prefix: &str, files: &mut Files) {
    for entry in fs::read_dir(dir).unwrap_or_else(|error| panic!("{}: {error}", dir.display())) {
        let path = entry.unwrap().path();
        let name = format!("{prefix}{}", path.file_name().unwrap().to_string_lossy());
        if path.is_dir() {
            read_tree(&path, &format!("{name}/"), files);
        } else {
            files.insert(name, fs::read(&path).unwrap());
        }
    }
}
