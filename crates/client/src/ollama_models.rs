//! The models that an Ollama holds: adding one, and seeing the prompt that it would be given.

use std::fs::File;
use std::path::Path;

use serde_json::{Value, json};
use tooltune_chat::{Conversation, Dialect};
use tooltune_files::sha256;

use crate::http::{Http, parse_chunk};
use crate::{ClientError, Settings, ollama, request};

pub struct OllamaModels(Http);

impl OllamaModels {
    /// Fails unless an Ollama answers.
    pub fn connect(settings: &Settings) -> Result<Self, ClientError> {
        let http = Http::new(&settings.url, settings)?;
        if ollama::is_ollama(&http) {
            Ok(Self(http))
        } else {
            Err(ClientError::NoOllama { host: http.host() })
        }
    }

    /// Whether a model of this name is there whose file `tune` did not write.
    pub fn has_foreign(&self, model: &str) -> bool {
        let is_ours = |shown: &Value| {
            shown["model_info"]
                .as_object()
                .is_some_and(|keys| keys.keys().any(|key| key.starts_with("tooltune.")))
        };
        ollama::show(&self.0, model).is_ok_and(|shown| !is_ours(&shown))
    }

    /// Does what `ollama create` does. `fields` are those of `/api/create` that a Modelfile would give.
    pub fn create(&self, model: &str, gguf: &Path, mut fields: Value) -> Result<(), ClientError> {
        let unreadable = |cause| ClientError::Read { path: gguf.to_owned(), cause };
        let digest = format!("sha256:{}", File::open(gguf).and_then(sha256).map_err(unreadable)?);
        self.0.upload(&format!("/api/blobs/{digest}"), File::open(gguf).map_err(unreadable)?)?;
        (fields["model"], fields["stream"]) = (model.into(), false.into());
        fields["files"] = json!({ "model.gguf": digest });
        self.0.post("/api/create", &fields, parse_chunk).map(drop)
    }

    /// The prompt that Ollama renders, without the tokenizer's BOS. `None` from a release too old to show it.
    pub fn prompt(&self, model: &str, conversation: &Conversation) -> Result<Option<String>, ClientError> {
        let mut body = Value::from(request(model, conversation, Dialect::Ollama, false));
        (body["_debug_render_only"], body["options"]) = (true.into(), json!({ "num_predict": 1 }));
        let answer = self.0.post("/api/chat", &body, parse_chunk)?;
        Ok(answer["_debug_info"]["rendered_template"].as_str().map(str::to_owned))
    }
}
