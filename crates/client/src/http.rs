//! HTTP requests with a time-out, and retries with exponential backoff.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::RETRY_AFTER;
use reqwest::{Url, redirect};
use serde_json::Value;
use tooltune_chat::Dialect;

use crate::{ClientError, Settings, unfinished};

const OLLAMA_PORT: u16 = 11434;
const MAX_BODY_BYTES: u64 = 64 << 20;
/// The pause before the first retry. It doubles after each failure.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The shortest key to redact. A shorter one is a placeholder, such as `x`, and may be part of any word.
const SHORTEST_SECRET: usize = 8;
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// The time-out for an upload: enough for 27B in q8_0 over a slow network.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(4 * 3600);

pub(crate) struct Http {
    client: Client,
    base: Url,
    settings: Settings,
}

/// A failure that a retry might not repeat.
struct RetryableError {
    problem: String,
    retry_after: Option<Duration>,
}

impl From<String> for RetryableError {
    fn from(problem: String) -> Self {
        Self { problem, retry_after: None }
    }
}

impl Http {
    pub fn new(url: &str, settings: &Settings) -> Result<Self, ClientError> {
        let bad = |problem: String| ClientError::BadUrl { problem };
        let base = parse(url.trim(), settings.dialect).map_err(bad)?;
        let mut client = Client::builder().redirect(redirect::Policy::none()).timeout(settings.timeout);
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "0.0.0.0" | "[::1]")) {
            client = client.no_proxy();
        }
        Ok(Self {
            client: client.build().map_err(|error| bad(causes(&error)))?,
            base,
            settings: settings.clone(),
        })
    }

    pub fn base(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// The host and the port, for errors. Any other part of a URL may be a credential.
    pub fn host(&self) -> String {
        format!(
            "{}:{}",
            self.base.host_str().unwrap_or_default(),
            self.base.port_or_known_default().unwrap_or_default()
        )
    }

    /// The host and the path, which tell one server from another.
    pub fn address(&self) -> String {
        self.host() + self.base.path().trim_end_matches('/')
    }

    /// GETs JSON in one short attempt. `None` on any failure.
    pub fn probe(&self, path: &str) -> Option<Value> {
        let request = self
            .client
            .get(format!("{}{path}", self.base()))
            .timeout(PROBE_TIMEOUT.min(self.settings.timeout));
        self.send(request).ok().filter(|(status, _)| *status == 200)?.1.parse().ok()
    }

    /// Uploads a file to `path`, unless the server has it already.
    pub fn upload(&self, path: &str, file: File) -> Result<(), ClientError> {
        let (target, host) = (format!("{}{path}", self.base()), self.host());
        if matches!(self.send(self.client.head(&target)), Ok((200, _))) {
            return Ok(());
        }
        match self.send(self.client.post(target).body(file).timeout(UPLOAD_TIMEOUT)) {
            Ok((200..300, _)) => Ok(()),
            Ok((status, text)) => Err(ClientError::Refused { host, status, message: message(&text) }),
            Err(RetryableError { problem, .. }) => Err(ClientError::Failed { host, attempts: 1, problem }),
        }
    }

    /// POSTs with retries. `read` parses the whole body; a body that it rejects, cut short or garbled, is retried too.
    pub fn post<T>(
        &self,
        path: &str,
        body: &Value,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, ClientError> {
        let (host, mut attempts) = (self.host(), 0);
        loop {
            attempts += 1;
            let request =
                self.client.post(format!("{}{path}", self.base())).json(body).timeout(self.settings.timeout);
            let failure = match self.send(request) {
                Ok((200..300, text)) => match read(&text) {
                    Ok(answer) => return Ok(answer),
                    Err(problem) => problem.into(),
                },
                Ok((status, text)) => {
                    return Err(ClientError::Refused { host, status, message: message(&text) });
                }
                Err(failure) => failure,
            };
            if is_about_context(&failure.problem) {
                return Err(too_long(body, failure.problem));
            }
            if attempts > self.settings.retries || unfinished::is_about_repeats(&failure.problem) {
                return Err(ClientError::Failed { host, attempts, problem: failure.problem });
            }
            sleep(
                failure
                    .retry_after
                    .unwrap_or(FIRST_PAUSE * 2u32.pow(attempts.min(10) - 1))
                    .min(LONGEST_PAUSE),
            );
        }
    }

    /// Redacts secrets from an error's body: some servers quote a refused key, or a path that they did not find.
    fn redact(&self, text: String) -> String {
        let in_url = self.base.path_segments().into_iter().flatten().chain(self.base.password());
        let secrets =
            in_url.chain(self.settings.api_key.as_deref()).filter(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.fold(text, |text, secret| text.replace(secret, "[hidden]"))
    }

    /// One attempt's status and body. A transient status, or an error about the context length, is an `Err`.
    fn send(&self, mut request: RequestBuilder) -> Result<(u16, String), RetryableError> {
        if let Some(key) = &self.settings.api_key {
            request = request.bearer_auth(key);
        }
        let response = request.send().map_err(|error| {
            let advice =
                if error.is_connect() { "; start the server, or name another with --url" } else { "" };
            causes(&error.without_url()) + advice
        })?;
        let status = response.status().as_u16();
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let mut text = String::new();
        response.take(MAX_BODY_BYTES).read_to_string(&mut text).map_err(|error| causes(&error))?;
        if status >= 400 {
            text = self.redact(text);
        }
        if matches!(status, 408 | 429 | 500..) || status >= 400 && is_about_context(&text) {
            let problem = format!("status {status}: {}", message(&text));
            return Err(RetryableError { problem, retry_after: retry_after.map(Duration::from_secs) });
        }
        Ok((status, text))
    }
}

/// Parses an address as `OLLAMA_HOST` is read: a bare host gets Ollama's port, and a bare `:port` is on loopback.
fn parse(url: &str, dialect: Dialect) -> Result<Url, String> {
    let is_bare = !url.contains("://");
    let host = if url.starts_with(':') { "127.0.0.1" } else { "" };
    let spelled = if is_bare { format!("http://{host}{url}") } else { url.to_owned() };
    let mut parsed =
        Url::parse(spelled.trim_end_matches("/chat/completions")).map_err(|error| error.to_string())?;
    if !["http", "https"].contains(&parsed.scheme()) || parsed.query().is_some() {
        return Err("it must start with http:// or https://, and have no query".into());
    }
    if is_bare && parsed.port().is_none() && !url.ends_with(":80") && dialect == Dialect::Ollama {
        parsed.set_port(Some(OLLAMA_PORT)).map_err(|()| "it has no host")?;
    }
    Ok(parsed)
}

fn too_long(request: &Value, message: String) -> ClientError {
    ClientError::TooLong { model: request["model"].as_str().unwrap_or_default().to_owned(), message }
}

/// Whether an error says that the context is exceeded, in the words of Ollama, llama.cpp, vLLM or OpenAI.
fn is_about_context(message: &str) -> bool {
    ["context length", "context size", "context window"].iter().any(|words| message.contains(words))
}

/// The message in an error's body, truncated.
pub(crate) fn message(body: &str) -> String {
    let json: Value = body.parse().unwrap_or_default();
    let message = json["error"].as_str().or(json["error"]["message"].as_str()).unwrap_or(body);
    message.trim().chars().take(300).collect()
}

fn causes(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string))
        .join(": ")
}

/// Parses one JSON chunk of an answer. A chunk that reports an error is an `Err`.
pub(crate) fn parse_chunk(text: &str) -> Result<Value, String> {
    let chunk: Value = text.parse().map_err(|_| format!("its answer is not JSON: {}", message(text)))?;
    if chunk["error"].is_null() { Ok(chunk) } else { Err(message(text)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_taken_as_people_write_them() {
        for (typed, dialect, meant) in [
            ("box", Dialect::Ollama, "http://box:11434/"),
            ("box:8080/", Dialect::Ollama, "http://box:8080/"),
            (":8080", Dialect::Ollama, "http://127.0.0.1:8080/"),
            ("https://box", Dialect::Ollama, "https://box/"),
            ("http://box/v1/chat/completions", Dialect::OpenAi, "http://box/v1"),
        ] {
            assert_eq!(parse(typed, dialect).unwrap().as_str(), meant);
        }
        assert!(parse("file:///models", Dialect::Ollama).is_err());
    }
}
