//! Requests about one repository: redirects, the token, pauses, and what a refusal means.
//!
//! hf-hub is not used here: it has no time-outs, follows no redirect to another host, resumes nothing, and can neither
//! leave out a token nor show a rate limit's headers.

use std::error::Error;
use std::io::Read;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use reqwest::blocking::{Client, Response};
use reqwest::header::RANGE;
use reqwest::{Method, Url, redirect};

use crate::access::Access;
use crate::{Download, HubError, Kind, OnDownload};

const RETRIES: u32 = 5;
/// The pause before the first retry. It doubles after each failure.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest wait for a rate limit: twice the hub's window.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const MOST_REDIRECTS: usize = 10;
const MOST_ERROR_BYTES: u64 = 1 << 16;

pub(crate) struct Hub {
    pub kind: Kind,
    pub id: String,
    pub access: Access,
    pub progress: OnDownload,
    /// Whether the hub refused the token and then answered without it.
    is_anonymous: AtomicBool,
    client: OnceLock<reqwest::Result<Client>>,
}

pub(crate) struct Request<'a> {
    pub method: Method,
    /// The path's segments below the endpoint.
    pub path: &'a [&'a str],
    /// The first byte wanted.
    pub from: u64,
    /// The resource's name in errors.
    pub what: &'a str,
}

impl Hub {
    pub fn new(kind: Kind, id: &str, access: Access, progress: OnDownload) -> Self {
        Self {
            kind,
            id: id.to_owned(),
            access,
            progress,
            is_anonymous: false.into(),
            client: OnceLock::new(),
        }
    }

    pub fn is_anonymous(&self) -> bool {
        self.is_anonymous.load(Relaxed)
    }

    pub fn is_own(&self, url: &Url) -> bool {
        Url::parse(&self.access.endpoint).is_ok_and(|endpoint| endpoint.origin() == url.origin())
    }

    /// Sends a request, with retries. Returns a success or, for `HEAD`, the redirect that describes a large file.
    pub fn send(&self, request: &Request) -> Result<Response, HubError> {
        let Access { offline, cache, token, .. } = &self.access;
        if *offline {
            return Err(HubError::Offline { what: request.what.to_owned(), cache: cache.clone() });
        }
        let token = token.as_deref().filter(|_| !self.is_anonymous());
        let response = self.send_with_retries(request, token)?;
        if response.status().as_u16() < 400 {
            return Ok(response);
        }
        // An expired token is refused even where none is needed.
        let blames_token =
            token.is_some() && matches!(response.status().as_u16(), 401 | 403) && self.is_own(response.url());
        if blames_token
            && let Ok(public) = self.send_with_retries(request, None)
            && public.status().as_u16() < 400
        {
            self.is_anonymous.store(true, Relaxed);
            return Ok(public);
        }
        Err(self.explain(response, request, blames_token))
    }

    fn send_with_retries(&self, request: &Request, token: Option<&str>) -> Result<Response, HubError> {
        let url = self.url(request.path, request.what)?;
        self.retry(request.what, |client| Ok(self.follow(client, url.clone(), request, token)))
    }

    /// `path` is the segments below the endpoint.
    pub fn url(&self, path: &[&str], what: &str) -> Result<Url, HubError> {
        let unavailable = |cause| self.unavailable(what, cause);
        let mut url = Url::parse(&self.access.endpoint).map_err(|error| unavailable(error.to_string()))?;
        url.path_segments_mut()
            .map_err(|()| unavailable("that is no URL".into()))?
            .pop_if_empty()
            .extend(path);
        Ok(url)
    }

    /// Repeats `attempt` while its failure may pass. The client follows no redirect.
    pub fn retry(
        &self,
        what: &str,
        attempt: impl Fn(&Client) -> Result<reqwest::Result<Response>, HubError>,
    ) -> Result<Response, HubError> {
        let unavailable = |cause| self.unavailable(what, cause);
        let client = self.client.get_or_init(|| {
            let client = Client::builder().redirect(redirect::Policy::none()).timeout(self.access.timeout);
            client.user_agent(concat!("tooltune/", env!("CARGO_PKG_VERSION"))).build()
        });
        let client = client.as_ref().map_err(|error| unavailable(self.cause(error)))?;
        let (mut waited, mut failures) = (Duration::ZERO, 0);
        loop {
            let sent = attempt(client)?;
            let may_pass = match &sent {
                Ok(response) => matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504),
                Err(error) => !error.is_timeout() && !error.is_builder(),
            };
            let asked = sent.as_ref().ok().filter(|response| response.status() == 429).and_then(asked_pause);
            waited = waited.saturating_add(asked.unwrap_or_default());
            if !may_pass || failures == RETRIES || waited > LONGEST_WAIT {
                return sent.map_err(|error| unavailable(self.cause(&error)));
            }
            asked.into_iter().for_each(|pause| (self.progress)(Download::RateLimited(pause)));
            sleep(asked.unwrap_or_default() + FIRST_PAUSE * 2u32.pow(failures));
            failures += 1;
        }
    }

    /// Follows redirects, sending the token only to the endpoint's own origin.
    fn follow(
        &self,
        client: &Client,
        mut url: Url,
        request: &Request,
        token: Option<&str>,
    ) -> reqwest::Result<Response> {
        let mut redirects = 0;
        loop {
            let mut builder = client.request(request.method.clone(), url.clone());
            if let Some(token) = token.filter(|_| self.is_own(&url)) {
                builder = builder.bearer_auth(token);
            }
            if request.from > 0 {
                builder = builder.header(RANGE, format!("bytes={}-", request.from));
            }
            let response = builder.send()?;
            let describes_file =
                request.method == Method::HEAD && header(&response, "x-linked-size").is_some();
            let next = header(&response, "location").and_then(|location| url.join(location).ok());
            match next.filter(|_| {
                response.status().is_redirection() && !describes_file && redirects < MOST_REDIRECTS
            }) {
                Some(next) => (url, redirects) = (next, redirects + 1),
                None => return Ok(response),
            }
        }
    }

    fn explain(&self, response: Response, request: &Request, blames_token: bool) -> HubError {
        let (kind, id, what) = (self.kind, self.id.clone(), request.what.to_owned());
        let (status, is_own) = (response.status().as_u16(), self.is_own(response.url()));
        let code = header(&response, "x-error-code").unwrap_or_default().to_owned();
        let (page, message) = (response.url().origin().ascii_serialization(), self.message(response));
        match (status, code.as_str()) {
            (_, "GatedRepo") => {
                let section = if kind == Kind::Dataset { "datasets/" } else { "" };
                HubError::Gated { kind, page: format!("{page}/{section}{id}"), id, message }
            }
            (_, "RevisionNotFound") => HubError::NoSuchRevision {
                kind,
                id,
                revision: request.path.last().copied().unwrap_or_default().to_owned(),
            },
            _ if blames_token => HubError::TokenRefused { what, message },
            // The hub answers 401 for a name that does not exist, to keep private names secret.
            (401 | 404, _) if request.path[0] == "api" => HubError::NoSuchRepo { kind, id },
            (401, _) if is_own => HubError::NoSuchRepo { kind, id },
            (429, _) => HubError::RateLimited { what },
            _ => self.unavailable(&what, format!("status {status}: {message}")),
        }
    }

    /// The server's message in a refusal.
    pub fn message(&self, response: Response) -> String {
        let in_header = header(&response, "x-error-message").map(str::to_owned);
        let reason = response.status().canonical_reason().unwrap_or_default();
        let in_body = || {
            let body: serde_json::Value = serde_json::from_reader(response.take(MOST_ERROR_BYTES)).ok()?;
            Some(body["error"].as_str()?.to_owned())
        };
        let message = in_header.or_else(in_body).unwrap_or(reason.to_owned());
        let message =
            self.access.token.iter().fold(message, |message, token| message.replace(token, "[the token]"));
        message.chars().take(300).collect()
    }

    /// The innermost cause, which unlike the outer ones quotes no URL.
    pub fn cause(&self, error: &(dyn Error + 'static)) -> String {
        let innermost =
            std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string();
        if innermost.contains("timed out") {
            format!("it sent nothing for HF_HUB_DOWNLOAD_TIMEOUT = {} seconds", self.access.timeout.as_secs())
        } else {
            innermost
        }
    }

    pub fn unavailable(&self, what: &str, cause: String) -> HubError {
        // A mirror's URL may hold a password or a key.
        let host = Url::parse(&self.access.endpoint).ok().and_then(|url| Some(url.host_str()?.to_owned()));
        HubError::Unavailable { what: what.to_owned(), host: host.unwrap_or("HF_ENDPOINT".into()), cause }
    }
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The pause that a response asks for, in `Retry-After: 12` or the hub's `RateLimit: "api";r=0;t=12`.
fn asked_pause(response: &Response) -> Option<Duration> {
    let until_reset = || {
        header(response, "ratelimit")?
            .split([';', ','])
            .find_map(|part| part.trim().strip_prefix("t=")?.parse().ok())
    };
    header(response, "retry-after")
        .and_then(|seconds| seconds.trim().parse().ok())
        .or_else(until_reset)
        .map(Duration::from_secs)
}
