//! From the command line and the environment to a server's settings.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use tooltune_chat::Dialect;
use tooltune_client::Settings;

use crate::args::ServerArgs;

impl ServerArgs {
    /// For greedy answers of at most `max_tokens`.
    pub fn settings(&self, dialect: Dialect, max_tokens: usize) -> Result<Settings> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let (url, api_key) = match dialect {
            Dialect::OpenAi => (variable("OPENAI_BASE_URL"), variable("OPENAI_API_KEY")),
            Dialect::Ollama => (variable("OLLAMA_HOST").or(Some("127.0.0.1".into())), None),
        };
        let url = self.url.clone().or(url);
        Ok(Settings {
            dialect,
            url: url.context("--openai needs --url, such as http://localhost:8080/v1, or OPENAI_BASE_URL")?,
            api_key,
            stream: false,
            max_tokens,
            temperature: 0.0,
            top_k: None,
            seed: 0,
            timeout: Duration::from_secs(self.timeout),
            retries: self.retries,
        })
    }
}
