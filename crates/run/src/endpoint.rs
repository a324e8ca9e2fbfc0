//! How to reach a server that answers prompts.

use std::time::Duration;

use tooltune_chat::Dialect;
use tooltune_client::Settings;

#[derive(Clone)]
pub struct Endpoint {
    pub dialect: Dialect,
    /// Ollama's address, as in `OLLAMA_HOST`, or the URL that `/chat/completions` follows.
    pub url: String,
    pub api_key: Option<String>,
    /// The limit on one attempt at one answer.
    pub timeout: Duration,
    pub retries: u32,
}

impl Endpoint {
    /// For greedy answers of at most `max_tokens`.
    pub fn settings(&self, max_tokens: usize) -> Settings {
        let Self { dialect, url, api_key, timeout, retries } = self.clone();
        Settings {
            dialect,
            url,
            api_key,
            stream: false,
            max_tokens,
            temperature: 0.0,
            top_k: None,
            seed: 0,
            schema: None,
            timeout,
            retries,
        }
    }
}
