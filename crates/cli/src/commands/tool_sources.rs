//! From the command line to the sources of tools.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tooltune_agent::{Catalog, Environment, Filter, McpAddress, Sources, read_listing};
use tooltune_data::read_text;

use crate::args::ToolArgs;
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

    pub fn sources(&self) -> Result<Sources> {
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
            let mut words = shlex::split(typed)
                .filter(|words| !words.is_empty())
                .context("--mcp is empty, or has an unclosed quote")?;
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

pub fn read_catalog(path: &Path, filter: &Filter) -> Result<Catalog> {
    Ok(read_listing(&read_text(path)?, &path.display().to_string(), filter)?)
}

/// Shows the catalog's warnings, and fails if it is empty.
pub fn check(catalog: &Catalog) -> Result<()> {
    catalog.warnings.iter().for_each(terminal::warn);
    ensure!(!catalog.entries.is_empty(), "no tool is left; check --name, --category and --exclude");
    Ok(())
}
