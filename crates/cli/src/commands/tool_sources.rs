//! From the command line to the sources of tools.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tooltune_agent::{
    AllowedTools, Catalog, Environment, Filter, Limits, McpAddress, Sources, Toolbox, read_catalog,
};
use tooltune_run::Host;
use tooltune_run::config::ChatSection;

use crate::args::{Common, RunnerArgs, SourceArgs, ToolArgs};
use crate::view::terminal;

impl ToolArgs {
    pub fn filter(&self) -> Filter {
        Filter {
            names: self.name.clone(),
            categories: self.category.clone(),
            excluded: self.exclude.clone(),
            flags: self.flags.clone(),
        }
    }

    /// Starts the sources. With a `file`, its tools are on offer in place of theirs.
    pub fn toolbox(&self, file: Option<&Path>, globs: &[String]) -> Result<Toolbox> {
        let (sources, filter) = (Sources { globs: globs.to_vec(), ..self.sources.resolve()? }, self.filter());
        let mut toolbox = Toolbox::open(&sources, &filter)?;
        if let Some(path) = file {
            toolbox.offer(read_catalog(path, &filter)?, &path.display().to_string())?;
        }
        Ok(toolbox)
    }
}

impl RunnerArgs {
    pub fn open(&self, reset: Option<&str>, common: &Common, host: &Host) -> Result<Option<AllowedTools>> {
        ensure!(
            self.sources.is_empty() == self.allow.is_empty(),
            "tools run only with both --allow, and --mcp or --nushell"
        );
        if self.allow.is_empty() {
            return Ok(None);
        }
        let toolbox = Toolbox::open(&self.sources.resolve()?, &Filter::default())?;
        allowed_tools(toolbox, &self.allow, reset, &common.source()?.chat_section(host)?).map(Some)
    }
}

impl SourceArgs {
    pub fn is_empty(&self) -> bool {
        self.mcp.is_empty() && self.nushell.is_none()
    }

    fn resolve(&self) -> Result<Sources> {
        let is_url = |typed: &&String| typed.starts_with("http://") || typed.starts_with("https://");
        let token = env::var("TUNE_MCP_TOKEN").ok().filter(|token| !token.is_empty());
        ensure!(
            token.is_none() || self.mcp.iter().filter(is_url).count() < 2,
            "TUNE_MCP_TOKEN is one server's, and --mcp names several URLs"
        );
        let address = |typed: &String| {
            if is_url(&typed) {
                return Ok(McpAddress::Url { url: typed.clone(), token: token.clone() });
            }
            let mut words = command_line(typed, "--mcp")?;
            Ok(McpAddress::Command(words.remove(0), words))
        };
        let variable = |name: &String| {
            // What follows a `=` would be a secret on the command line, and is not quoted back.
            ensure!(
                !name.contains('='),
                "--env takes names; set the variables themselves before the command"
            );
            Ok((
                name.clone(),
                env::var_os(name).with_context(|| format!("--env names {name}, which is not set"))?,
            ))
        };
        Ok(Sources {
            mcp: self.mcp.iter().map(address).collect::<Result<_>>()?,
            nushell: self.nushell.clone(),
            environment: Environment(self.env.iter().map(variable).collect::<Result<_>>()?),
            globs: Vec::new(),
        })
    }
}

fn command_line(typed: &str, flag: &str) -> Result<Vec<String>> {
    let words = if cfg!(windows) { split_keeping_backslashes(typed) } else { shlex::split(typed) };
    words
        .filter(|words| !words.is_empty())
        .with_context(|| format!("{flag} is empty, or has an unclosed quote"))
}

/// For Windows, where a backslash is part of a path. No argument can hold the NUL that stands in for it.
fn split_keeping_backslashes(typed: &str) -> Option<Vec<String>> {
    let words = shlex::split(&typed.replace('\\', "\0"))?;
    Some(words.iter().map(|word| word.replace('\0', "\\")).collect())
}

pub fn limits(keys: &ChatSection) -> Limits {
    Limits { timeout: Duration::from_secs(keys.tool_timeout), output_bytes: keys.max_result_bytes }
}

pub fn allowed_tools(
    toolbox: Toolbox,
    allow: &[String],
    reset: Option<&str>,
    keys: &ChatSection,
) -> Result<AllowedTools> {
    let reset = reset.map(|typed| command_line(typed, "--reset")).transpose()?.unwrap_or_default();
    Ok(AllowedTools::new(toolbox, allow.to_vec(), limits(keys), reset))
}

/// Shows the catalog's warnings, and fails if it is empty.
pub fn check(catalog: &Catalog) -> Result<()> {
    catalog.warnings.iter().for_each(terminal::warn);
    ensure!(!catalog.entries.is_empty(), "no tool is left; check --name, --category and --exclude");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_windows_command_keeps_its_paths() {
        let words = split_keeping_backslashes(r#""C:\Program Files\node.exe" .\server.js '\\host\a b\'"#);
        assert_eq!(words.unwrap(), [r"C:\Program Files\node.exe", r".\server.js", r"\\host\a b\"]);
    }
}
