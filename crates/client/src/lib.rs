//! Asks a model that a server runs: Ollama through its own API, or anything that speaks OpenAI's.

mod error;
mod http;
mod ollama;
mod ollama_models;
mod openai;
mod unfinished;

use std::time::Duration;

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tooltune_chat::{Answer, AnswerError, Answerer, Conversation, Dialect, Flaw};

pub use error::ClientError;
use http::Http;
pub use ollama_models::OllamaModels;

#[derive(Clone, Debug)]
pub struct Settings {
    pub dialect: Dialect,
    /// Ollama's address, as in `OLLAMA_HOST`, or the URL that `/chat/completions` follows.
    pub url: String,
    pub api_key: Option<String>,
    pub stream: bool,
    pub max_tokens: usize,
    pub temperature: f32,
    /// Overrides the model's `top_k`, on Ollama's native API only. 0 keeps every token.
    pub top_k: Option<usize>,
    pub seed: u64,
    /// A JSON schema that the answer is to follow.
    pub schema: Option<Value>,
    /// The time limit for one attempt at one answer.
    pub timeout: Duration,
    /// How many times a transient failure is retried.
    pub retries: u32,
}

/// One model on one server.
pub struct Served {
    model: String,
    settings: Settings,
    http: Http,
    /// Ollama's native API, if the OpenAI endpoint turns out to be Ollama's.
    native_api: Option<Http>,
    refusals: openai::Refusals,
}

impl Served {
    pub fn connect(model: &str, settings: &Settings) -> Result<Self, ClientError> {
        let http = Http::new(&settings.url, settings)?;
        let root = http.base().strip_suffix("/v1").filter(|_| settings.dialect == Dialect::OpenAi);
        let native_api = root.map(|root| Http::new(root, settings)).transpose()?.filter(ollama::is_ollama);
        Ok(Self {
            model: model.to_owned(),
            settings: settings.clone(),
            http,
            native_api,
            refusals: Default::default(),
        })
    }

    /// Whether the server takes tools for this model. Only Ollama reports it; other servers are assumed to.
    pub fn has_tools(&self) -> Result<bool, ClientError> {
        self.native().map_or(Ok(true), |http| ollama::has_tools(http, &self.model))
    }

    /// A metadata value of the model's GGUF file. Only Ollama shows them.
    pub fn gguf_key(&self, key: &str) -> Option<String> {
        let native = self.native().filter(|http| ollama::is_ollama(http))?;
        Some(ollama::show(native, &self.model).ok()?["model_info"][key].as_str()?.to_owned())
    }

    /// An id of this model, server and route. It is a hash, so that it does not reveal the address.
    pub fn id(&self) -> String {
        hex::encode(&Sha256::digest(format!("{} {}", self.http.address(), self.model))[..8])
    }

    /// The model's next turn.
    pub fn ask(&self, prompt: &Conversation) -> Result<Answer, ClientError> {
        self.ask_with(prompt, self.settings.clone())
    }

    /// Text that follows `schema`, if the server can hold a model to it. Without a `seed` it is greedy.
    pub fn ask_for_json(
        &self,
        prompt: &Conversation,
        schema: Value,
        seed: Option<u64>,
    ) -> Result<String, ClientError> {
        let free = match seed {
            Some(seed) => Settings { seed, ..self.settings.clone() },
            None => Settings { temperature: 0.0, ..self.settings.clone() },
        };
        let answer = match self.ask_with(prompt, Settings { schema: Some(schema), ..free.clone() }) {
            Err(error) if error.may_be_about_schema() => self.ask_with(prompt, free),
            answer => answer,
        };
        Ok(answer?.text)
    }

    fn ask_with(&self, prompt: &Conversation, settings: Settings) -> Result<Answer, ClientError> {
        match (self.chat(prompt, &settings), self.native()) {
            // A repetition loop inside a call looks like a failure, except in an unstreamed answer of the native API.
            (Err(error), Some(native)) if unfinished::broke_off(&error) => {
                let whole =
                    ollama::chat(native, &self.model, prompt, &Settings { stream: false, ..settings });
                whole.ok().filter(|answer| answer.flaw == Some(Flaw::Loop)).ok_or(error)
            }
            (ending, _) => ending,
        }
    }

    /// Ollama's native API, if the server has it.
    fn native(&self) -> Option<&Http> {
        if self.settings.dialect == Dialect::Ollama { Some(&self.http) } else { self.native_api.as_ref() }
    }

    fn chat(&self, prompt: &Conversation, settings: &Settings) -> Result<Answer, ClientError> {
        let Self { model, http, .. } = self;
        if settings.dialect == Dialect::Ollama {
            return ollama::chat(http, model, prompt, settings);
        }
        // Only Ollama's native route can refuse a prompt that is too long. Asking it first also fills the KV cache.
        if let Some(native) = &self.native_api {
            ollama::chat(native, model, prompt, &Settings { max_tokens: 1, ..settings.clone() })?;
        }
        openai::chat(http, model, prompt, settings, &self.refusals)
    }
}

impl Answerer for Served {
    fn name(&self) -> String {
        self.model.clone()
    }

    fn answer(
        &self,
        prompts: &[&Conversation],
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Answer>, AnswerError> {
        // A server's KV cache holds only its last prompt, so group the prompts that have the same tools.
        let mut order = Vec::from_iter(0..prompts.len());
        order
            .sort_by_cached_key(|&index| Vec::from_iter(prompts[index].tools.iter().map(|tool| tool.name())));
        let mut answers = vec![None; prompts.len()];
        for (done, index) in order.into_iter().enumerate() {
            let answer = self.ask(prompts[index]);
            answers[index] =
                Some(answer.map_err(|cause| AnswerError { prompt: index, cause: cause.into() })?);
            progress(done + 1);
        }
        Ok(answers.into_iter().flatten().collect())
    }
}

/// The part of a request's body that both APIs share.
fn request(model: &str, prompt: &Conversation, dialect: Dialect, stream: bool) -> Map<String, Value> {
    let mut request = prompt.to_json(dialect);
    for message in request["messages"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        // `weight` is for training files, and strict servers refuse it.
        message.shift_remove("weight");
    }
    request.extend([("model".to_owned(), model.into()), ("stream".to_owned(), stream.into())]);
    request
}
