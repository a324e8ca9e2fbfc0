//! Tools that can be run: those of MCP servers and of Nushell.

use std::time::Duration;

use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tooltune_chat::{Call, Format};

use crate::catalog::{Origin, count_namesakes};
use crate::mcp::{Log, McpServer};
use crate::nushell::Nushell;
use crate::process::with_timeout;
use crate::{AgentError, Catalog, Entry, Environment, Filter, McpAddress, Result};

/// How long a source may take to start: `npx` and `uvx` may have to download a server first.
const STARTUP: Duration = Duration::from_secs(120);
/// How long a server has to end by itself before it is killed.
const SHUTDOWN: Duration = Duration::from_secs(2);
/// Markers to escape besides the formats' own: call and result tags, and the prefix of most other control tokens.
pub(crate) const MARKERS: [&str; 5] =
    ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<|"];

#[derive(Default)]
pub struct Sources {
    pub mcp: Vec<McpAddress>,
    /// The Nushell executable.
    pub nushell: Option<String>,
    pub environment: Environment,
    /// Patterns for the Nushell commands, or `command.parameter`s, whose paths are globs.
    pub globs: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    /// The most bytes of a result that the model gets.
    pub output_bytes: usize,
}

/// What a tool returned.
pub(crate) struct ToolOutput {
    /// The result as the model sees it.
    pub shown: String,
    /// The result as NUON, for the next call's pipeline. A JSON string is valid NUON.
    pub kept: String,
}

enum Runner {
    Mcp(Box<McpServer>),
    Nushell(Nushell),
}

pub struct Toolbox {
    pub catalog: Catalog,
    runners: Vec<Runner>,
    /// Each listed tool, with the index of its runner.
    routes: Vec<(Origin, usize)>,
    /// The runtime comes last, so that it is dropped after the runners that use it.
    runtime: Runtime,
}

impl Toolbox {
    /// Starts the sources, and lists their tools.
    pub fn open(sources: &Sources, filter: &Filter) -> Result<Self> {
        let unlisted = |source_name: String| move |problem| AgentError::Unlisted { source_name, problem };
        // A worker thread answers a server's pings while the user types or the model writes.
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(|error| unlisted("the system".into())(error.to_string()))?;
        let mut started = Vec::new();
        for address in &sources.mcp {
            let log = Log::default();
            let start = async {
                let server = McpServer::connect(address, &sources.environment, &log).await?;
                Ok((server.list().await?, Runner::Mcp(Box::new(server))))
            };
            let with_log = |problem| match runtime.block_on(log.tail()) {
                words if words.is_empty() => problem,
                words => sources.environment.redact(format!(
                    "{problem}\nIt gets only the variables that --env names, and said:\n{words}"
                )),
            };
            let server = runtime.block_on(with_timeout(STARTUP, start)).map_err(with_log);
            started.push(server.map_err(unlisted(format!("the MCP server `{address}`")))?);
        }
        if let Some(program) = &sources.nushell {
            let shell = runtime
                .block_on(with_timeout(STARTUP, Nushell::start(program, sources)))
                .map_err(unlisted("Nushell".into()))?;
            started.push((shell.list(&filter.flags), Runner::Nushell(shell)));
        }

        let (lists, runners): (Vec<_>, _) = started.into_iter().unzip();
        let owners =
            lists.iter().enumerate().flat_map(|(runner, list)| std::iter::repeat_n(runner, list.len()));
        let mut listed = lists.concat();
        count_namesakes(&mut listed);
        let routes = listed.iter().map(|tool| tool.origin.clone()).zip(owners).collect();
        Ok(Self { catalog: Catalog::new(listed, filter), runners, routes, runtime })
    }

    /// Replaces the catalog with a file's. Each of the file's tools must be one that a source listed.
    pub fn offer(&mut self, catalog: Catalog, place: &str) -> Result<()> {
        if let Some(entry) = catalog.entries.iter().find(|entry| self.runner(&entry.origin).is_none()) {
            return Err(AgentError::invalid(
                place,
                format!("nothing runs `{}`; add its --mcp server, or --nushell", entry.origin.name),
            ));
        }
        self.catalog = catalog;
        Ok(())
    }

    /// Runs a call to a tool in the catalog. `last` is the previous call's result, as NUON.
    pub(crate) fn run(
        &self,
        call: &Call,
        last: Option<&str>,
        Limits { timeout, output_bytes }: Limits,
    ) -> Result<ToolOutput, String> {
        let (origin, runner) = self
            .entry(&call.name)
            .and_then(|entry| Some((&entry.origin, self.runner(&entry.origin)?)))
            .ok_or("there is no such tool")?;
        let work = async {
            match runner {
                Runner::Mcp(server) => server
                    .call(&origin.name, &call.arguments)
                    .await
                    .map(|shown| ToolOutput { kept: Value::from(&*shown).to_string(), shown }),
                Runner::Nushell(shell) => shell.call(&origin.name, &call.arguments, last).await,
            }
        };
        let returned = self
            .runtime
            .block_on(with_timeout(timeout, work))
            .map_err(|error| truncate(error, output_bytes))?;
        Ok(ToolOutput { shown: truncate(returned.shown, output_bytes), ..returned })
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&Entry> {
        self.catalog.entries.iter().find(|entry| entry.tool.name() == name)
    }

    fn runner(&self, wanted: &Origin) -> Option<&Runner> {
        let route = self
            .routes
            .iter()
            .find(|(origin, _)| (&origin.name, origin.namesake) == (&wanted.name, wanted.namesake));
        route.map(|&(_, runner)| &self.runners[runner])
    }
}

impl Drop for Toolbox {
    fn drop(&mut self) {
        for runner in &mut self.runners {
            if let Runner::Mcp(server) = runner {
                let _ = self.runtime.block_on(async { tokio::time::timeout(SHUTDOWN, server.close()).await });
            }
        }
    }
}

fn truncate(text: String, bytes: usize) -> String {
    match text.floor_char_boundary(bytes) {
        kept if kept < text.len() => {
            format!("{}\n[{} more bytes were cut]", &text[..kept], text.len() - kept)
        }
        _ => text,
    }
}

/// Escapes control tokens in a result, by a space after each one's first character. `more` are the model's own.
pub(crate) fn escape_control_tokens(result: String, more: &[String]) -> String {
    let known = Format::ALL.into_iter().flat_map(Format::control_tokens).chain(MARKERS);
    known.map(str::to_owned).chain(more.iter().cloned()).fold(result, |result, token| {
        let (first, rest) = token.split_at(token.ceil_char_boundary(1));
        result.replace(&token, &format!("{first} {rest}"))
    })
}
