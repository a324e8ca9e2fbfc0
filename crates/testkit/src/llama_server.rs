//! llama.cpp's server, with one model.

use std::path::Path;

use serde_json::{Value, json};

use crate::peers::peer;
use crate::server::Server;

/// A running llama-server, which stops when dropped.
pub struct LlamaServer(Server);

impl LlamaServer {
    pub fn start(gguf: &Path) -> Self {
        Self::with(gguf, &[])
    }

    /// Keeps attention in f32, where the default is f16.
    pub fn rounding_least(gguf: &Path) -> Self {
        Self::with(gguf, &["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"])
    }

    fn with(gguf: &Path, flags: &[&str]) -> Self {
        Self(Server::start(&peer("llama.cpp/bin/llama-server"), "/health", |command, address, _| {
            command.arg("--model").arg(gguf).args(flags);
            command.args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()]);
            // One thread, since tests run side by side and ggml's threads spin while they wait.
            command.args(["--ctx-size", "4096", "--parallel", "1", "--threads", "1", "--offline"]);
        }))
    }

    pub fn url(&self) -> String {
        self.0.url("")
    }

    /// The answer to a request, which must succeed.
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.0.post(path, body)
    }

    /// The ids of a prompt as the model gets them: control tokens are read, and BOS is added if the file
    /// asks for it.
    pub fn tokenize(&self, prompt: &str) -> Vec<u32> {
        let request = json!({"content": prompt, "add_special": true, "parse_special": true});
        serde_json::from_value(self.post("/tokenize", &request)["tokens"].take()).unwrap()
    }

    /// The 20 likeliest tokens after a prompt, each as its id and log-probability.
    pub fn likeliest(&self, prompt: &str) -> Vec<(u32, f64)> {
        // The server reports nothing for a token that is half a character, so the bias has it write a letter.
        let request = json!({"prompt": prompt, "n_predict": 1, "n_probs": 20, "logit_bias": [["a", 100]]});
        let answer = self.post("/completion", &request);
        let tokens = answer["completion_probabilities"][0]["top_logprobs"].as_array();
        let tokens = tokens.unwrap_or_else(|| panic!("llama-server gave no probabilities: {answer}"));
        tokens
            .iter()
            .map(|token| (token["id"].as_u64().unwrap() as u32, token["logprob"].as_f64().unwrap()))
            .collect()
    }
}
