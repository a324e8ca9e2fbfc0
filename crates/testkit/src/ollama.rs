//! A private Ollama server with no models.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::peers::{peer, stdout_of};
use crate::server::Server;

const PROGRAM: &str = "ollama/bin/ollama";

/// A running Ollama, which stops and deletes its models when dropped.
pub struct Ollama(Server);

impl Ollama {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// On a CPU, flash attention sums its values in f16. The cache stays in f16, as Ollama has no wider one.
    pub fn rounding_least() -> Self {
        Self::with(&[("OLLAMA_FLASH_ATTENTION", "0")])
    }

    fn with(variables: &[(&str, &str)]) -> Self {
        // ggml's threads spin while they wait for each other, and crawl if another test has one's core. Only root may
        // give them priority; for other users `nice` warns, and runs the program as it is.
        Self(Server::start(Path::new("nice"), "/api/version", |command, address, scratch| {
            command
                .args(["-n", "-7"])
                .arg(peer(PROGRAM))
                .arg("serve")
                .env("OLLAMA_HOST", address.to_string())
                .env("OLLAMA_MODELS", scratch.join("models"))
                .env("OLLAMA_NO_CLOUD", "1")
                .envs(variables.iter().copied());
        }))
    }

    pub fn url(&self) -> String {
        self.0.url("")
    }

    /// Runs `ollama create NAME -f MODELFILE`.
    pub fn create(&self, name: &str, modelfile: &Path) {
        stdout_of(
            Command::new(peer(PROGRAM))
                .args(["create", name, "-f"])
                .arg(modelfile)
                .env("OLLAMA_HOST", self.0.address.to_string())
                .env("HOME", self.0.scratch()),
        );
    }

    /// The answer to a request, which must succeed and must say `"stream": false` where Ollama would stream.
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.0.post(path, body)
    }

    /// As [`Self::post`], but a refusal is returned, as its body.
    pub fn try_post(&self, path: &str, body: &Value) -> Result<Value, String> {
        self.0.try_post(path, body)
    }

    /// The prompt that `/api/chat` would give the model, without the BOS that the tokenizer adds.
    pub fn render(&self, model: &str, messages: &Value, tools: &Value) -> String {
        let request = json!({
            "model": model, "messages": messages, "tools": tools, "stream": false, "_debug_render_only": true
        });
        let answer = self.post("/api/chat", &request);
        let prompt = answer["_debug_info"]["rendered_template"].as_str();
        prompt.unwrap_or_else(|| panic!("Ollama rendered no prompt: {answer}")).to_owned()
    }

    /// The greedy continuation of a raw prompt. Its `context` has the ids of the prompt and the answer, without the
    /// added BOS.
    pub fn generate(&self, model: &str, prompt: &str, tokens: u32) -> Value {
        // A request's stop list replaces the Modelfile's, so only the GGUF file's ids can end the turn.
        let options =
            json!({"temperature": 0, "num_predict": tokens, "num_thread": 1, "stop": ["never written"]});
        let request = json!({
            "model": model, "prompt": prompt, "template": "{{ .Prompt }}", "stream": false, "options": options
        });
        self.post("/api/generate", &request)
    }

    /// The 20 likeliest tokens after a prompt, in order, each as its text and log-probability.
    pub fn likeliest(&self, model: &str, prompt: &str) -> Vec<(String, f64)> {
        // Ollama reports nothing when it draws half a character or the turn's end, so it may draw again.
        let draw = |seed: u32| {
            let request = json!({
                "model": model, "prompt": prompt, "raw": true, "stream": false,
                "logprobs": true, "top_logprobs": 20,
                "options": {"temperature": 5, "top_k": 40, "seed": seed, "num_predict": 1, "num_thread": 1},
            });
            self.post("/api/generate", &request)["logprobs"][0]["top_logprobs"].as_array().cloned()
        };
        let tokens = (1..100).find_map(draw).expect("Ollama gave no log-probabilities");
        let read =
            |token: &Value| (token["token"].as_str().unwrap().to_owned(), token["logprob"].as_f64().unwrap());
        tokens.iter().map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    #[ignore = "needs peers"]
    fn starts_with_no_models_and_leaves_nothing_behind() {
        let ollama = Ollama::start();
        let (address, scratch) = (ollama.0.address, ollama.0.scratch().to_owned());
        let refusal = ollama.try_post("/api/show", &json!({"model": "absent"})).unwrap_err();
        assert!(refusal.contains("not found"), "{refusal}");

        drop(ollama);
        assert!(TcpStream::connect(address).is_err());
        assert!(!scratch.exists());
    }
}
