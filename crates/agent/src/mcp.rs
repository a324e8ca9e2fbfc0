//! A running MCP server.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, ClientConfig, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Map, Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};

use crate::Environment;
use crate::catalog::ListedTool;
use crate::import::listing;

/// How much of a server's standard error is kept, to explain a failure.
const LOG_BYTES: usize = 2000;

#[derive(Clone)]
pub enum McpAddress {
    /// A program and its arguments, for the stdio transport.
    Command(String, Vec<String>),
    Url {
        url: String,
        token: Option<String>,
    },
}

pub(crate) struct McpServer {
    client: RunningService<RoleClient, ClientConfig>,
    address: McpAddress,
    child: Option<Child>,
}

/// The end of a server's standard error. Servers log every request there, so it is shown only if they fail to start.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    async fn follow(self, mut stderr: ChildStderr) {
        let mut block = [0; 4096];
        while let Ok(len @ 1..) = stderr.read(&mut block).await {
            let mut tail = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            tail.extend(&block[..len]);
            let excess = tail.len().saturating_sub(LOG_BYTES);
            tail.drain(..excess);
        }
    }

    pub async fn tail(&self) -> String {
        // A server's output may close before its error stream has been read.
        tokio::time::sleep(Duration::from_millis(100)).await;
        String::from_utf8_lossy(&self.0.lock().unwrap_or_else(PoisonError::into_inner)).trim().to_owned()
    }
}

impl McpServer {
    /// Connects with `initialize` first: older servers crash on its successor, `server/discover`.
    pub async fn connect(address: &McpAddress, environment: &Environment, log: &Log) -> Result<Self, String> {
        let explain = |error| match error {
            // A transport error's own message is mostly the name of a Rust type.
            ClientInitializeError::TransportError { error, .. } => address.redact(&error.error.to_string()),
            other => address.redact(&other.to_string()),
        };
        let first = match Self::start(address, environment, log, ClientLifecycleMode::Initialize).await? {
            Err(
                error @ (ClientInitializeError::JsonRpcError(_)
                | ClientInitializeError::TransportError { .. }),
            ) => error,
            started => return started.map_err(explain),
        };
        let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        Self::start(address, environment, &Log::default(), discover).await?.map_err(|_| explain(first))
    }

    /// Starts a session. The outer error means that the program could not be spawned.
    async fn start(
        address: &McpAddress,
        environment: &Environment,
        log: &Log,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Result<Self, ClientInitializeError>, String> {
        let mut config = ClientConfig::default();
        if matches!(lifecycle, ClientLifecycleMode::Initialize) {
            config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        }
        let (client, child) = match address {
            McpAddress::Command(program, arguments) => {
                let spawned = environment.command(program).args(arguments).spawn();
                let mut child = spawned.map_err(|error| format!("it cannot be started: {error}"))?;
                tokio::spawn(log.clone().follow(child.stderr.take().expect("it is piped")));
                let pipes = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
                (config.serve_with_lifecycle(pipes, lifecycle).await, Some(child))
            }
            McpAddress::Url { url, token } => {
                let mut transport = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                transport.auth_header.clone_from(token);
                (
                    config
                        .serve_with_lifecycle(
                            StreamableHttpClientTransport::from_config(transport),
                            lifecycle,
                        )
                        .await,
                    None,
                )
            }
        };
        Ok(client.map(|client| Self { client, address: address.clone(), child }))
    }

    /// The server's tools, from all pages.
    pub async fn list(&self) -> Result<Vec<ListedTool>, String> {
        self.client
            .list_all_tools()
            .await
            .map_err(|error| self.explain(error))?
            .iter()
            .map(|tool| listing::listed(&json!(tool)))
            .collect()
    }

    pub async fn call(&self, name: &str, arguments: &Map<String, Value>) -> Result<String, String> {
        let request = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments.clone());
        let result = self.client.call_tool(request).await.map_err(|error| self.explain(error))?;
        let as_text = |part: Value| match part["text"]
            .as_str()
            .or(part["resource"]["text"].as_str())
            .or(part["uri"].as_str())
        {
            Some(text) => text.to_owned(),
            None => format!("[{}]", part["type"].as_str().unwrap_or_default()),
        };
        let text = match (&result.content[..], result.structured_content) {
            ([], Some(structured)) => structured.to_string(),
            (parts, _) => Vec::from_iter(parts.iter().map(|part| as_text(json!(part)))).join("\n"),
        };
        if result.is_error == Some(true) { Err(text) } else { Ok(text) }
    }

    /// Ends the session, or closes the program's input and waits for it to end.
    pub async fn close(&mut self) {
        // A server that fails here is gone, which is all that was wanted.
        let _ = self.client.close().await;
        if let Some(child) = &mut self.child {
            let _ = child.wait().await;
        }
    }

    fn explain(&self, error: ServiceError) -> String {
        match error {
            // Over HTTP, a send error also covers a refused token, a rate limit and any other bad status.
            ServiceError::TransportSend(cause) if matches!(self.address, McpAddress::Url { .. }) => {
                self.address.redact(&format!("the request to its server failed: {}", cause.error))
            }
            ServiceError::TransportClosed | ServiceError::TransportSend(_) => "its server has stopped".into(),
            ServiceError::McpError(error) => error.message.into_owned(),
            other => other.to_string(),
        }
    }
}

impl McpAddress {
    /// Redacts the token and the URL from an error, which may spell the URL differently than it was typed.
    fn redact(&self, error: &str) -> String {
        let Self::Url { url, token } = self else { return error.to_owned() };
        let without_url = |word: &str| match word.find("http://").or(word.find("https://")) {
            Some(start) => {
                format!("{}{self}{}", &word[..start], &word[word.trim_end_matches([')', ',', ':']).len()..])
            }
            None => word.to_owned(),
        };
        let error = Vec::from_iter(error.split(' ').map(without_url)).join(" ");
        let error = token.iter().fold(error, |error, token| error.replace(token.as_str(), "[the token]"));
        // A short part is no key, and may be part of any word.
        let parts = url
            .split(['/', '?', '&', '=', '@', ':'])
            .filter(|part| part.len() >= 8 && !self.to_string().contains(part));
        parts.fold(error, |error, part| error.replace(part, "[hidden]"))
    }
}

/// Shows only the program or the host: an argument, a password, a path or a query may be a key.
impl fmt::Display for McpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Command(program, _) => program,
            Self::Url { url, .. } => {
                let authority = url.split(['/', '?', '#']).nth(2).unwrap_or_default();
                authority.rsplit('@').next().unwrap_or_default()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_no_key_however_it_spells_the_url() {
        let address =
            McpAddress::Url { url: "http://me:pw@box/def?key=abc".into(), token: Some("xyz".into()) };
        assert_eq!(address.redact("(http://box/def?key=abc) refused xyz"), "(box) refused [the token]");
    }
}
