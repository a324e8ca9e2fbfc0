//! Creates an export on a running Ollama, and checks that it is prompted there as it was trained.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tooltune_chat::{Conversation, Server};
use tooltune_client::{OllamaModels, Served, Settings};
use tooltune_export::{Exported, Prompting};

use crate::endpoint::Endpoint;
use crate::host::Host;
use crate::reports::OllamaReport;

const ANSWER_TOKENS: usize = 64;

/// A model to create in a running Ollama.
pub struct OllamaModel {
    pub name: String,
    pub endpoint: Endpoint,
}

pub struct Ollama {
    name: String,
    library: OllamaModels,
    settings: Settings,
}

impl Ollama {
    pub fn connect(OllamaModel { name, endpoint }: &OllamaModel, server: Server) -> Result<Self> {
        ensure!(
            server == Server::Ollama,
            "this model learned llama-server's spelling of tools, which Ollama cannot send; see model.server"
        );
        let settings = endpoint.settings(ANSWER_TOKENS);
        Ok(Self { name: name.clone(), library: OllamaModels::connect(&settings)?, settings })
    }

    pub fn create(
        self,
        exported: &Exported,
        Prompting { format, system, .. }: Prompting,
        host: &Host,
    ) -> Result<OllamaReport> {
        let Self { name, library, settings } = self;
        host.note(format_args!("Creating {name} in Ollama"));
        library.create(&name, &exported.files[0].gguf, serde_json::to_value(&exported.modelfile)?)?;

        let (mut sent, mut meant) = (probe(), probe());
        meant.prepend_system(system);
        let served = library.prompt(&name, &sent)?.with_context(|| {
            format!("{name} was created, but this Ollama does not show its prompts; update it")
        })?;
        let bos = format.bos_token().filter(|_| format.has_ollama_renderer()).unwrap_or_default();
        let trained = bos.to_owned() + &format.render(&meant).text;
        ensure!(
            served == trained,
            "{name} was created, but Ollama prompts it with\n{served}\nand it was trained on\n{trained}"
        );

        sent.messages.truncate(1);
        let answer = Served::connect(&name, &settings)?.ask(&sent)?;
        Ok(OllamaReport { name, prompt_is_as_trained: true, answer })
    }
}

/// A conversation with what templates get wrong: arguments out of order, HTML's characters, and a result.
fn probe() -> Conversation {
    let properties = json!({"city": {"type": "string"}, "at": {"type": "integer", "description": "An hour, >= 0 & < 24."}});
    let tool = json!({"name": "get_weather", "description": "Get the weather in a city.",
        "parameters": {"type": "object", "properties": properties, "required": ["city"]}});
    let row = json!({"tools": [tool], "messages": [
        {"role": "user", "content": "What is the weather in Paris?"},
        {"role": "assistant", "tool_calls": [{"name": "get_weather", "arguments": {"city": "Paris <75>", "at": 9}}]},
        {"role": "tool", "name": "get_weather", "content": "18 °C"},
    ]});
    tooltune_data::read_conversation(&row, Default::default()).expect("the probe is a conversation")
}
