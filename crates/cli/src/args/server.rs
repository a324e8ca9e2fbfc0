//! From the command line and the environment to a server's address.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use tooltune_chat::Dialect;
use tooltune_run::Endpoint;

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching a server")]
pub struct ServerArgs {
    /// The server [default: OLLAMA_HOST or 127.0.0.1:11434; for --openai, OPENAI_BASE_URL]
    #[arg(long, requires = "server")]
    pub url: Option<String>,
    /// How long one attempt may take
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u64).range(1..=86_400))]
    pub timeout: u64,
    /// Further attempts after a failure that may pass
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(..=20))]
    pub retries: u32,
}

impl ServerArgs {
    /// The server of `--openai` if that flag was given, and else Ollama.
    pub fn endpoint(&self, is_openai: bool) -> Result<Endpoint> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let (dialect, url, api_key) = if is_openai {
            (Dialect::OpenAi, variable("OPENAI_BASE_URL"), variable("OPENAI_API_KEY"))
        } else {
            (Dialect::Ollama, variable("OLLAMA_HOST").or(Some("127.0.0.1".into())), None)
        };
        let url = self.url.clone().or(url);
        Ok(Endpoint {
            dialect,
            url: url.context("--openai needs --url, such as http://localhost:8080/v1, or OPENAI_BASE_URL")?,
            api_key,
            timeout: Duration::from_secs(self.timeout),
            retries: self.retries,
        })
    }
}
