const NOT_FOUND: &str =
    "; check the model's name and the URL, which ends in /v1 for most OpenAI APIs and never for Ollama's";

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the server's address cannot be used: {problem}")]
    BadUrl { problem: String },

    #[error(
        "no Ollama answers at {host}; start it with `ollama serve`, or name it with --url or OLLAMA_HOST"
    )]
    NoOllama { host: String },

    #[error("cannot read {path}: {cause}")]
    Read { path: std::path::PathBuf, cause: std::io::Error },

    #[error("{host} refused the request with status {status}: {message}{}", if *status == 404 { NOT_FOUND } else { "" })]
    Refused { host: String, status: u16, message: String },

    #[error(
        "the prompt is longer than the context of {model}; raise the server's, as with `PARAMETER num_ctx` in \
         Ollama's Modelfile. The server says: {message}"
    )]
    TooLong { model: String, message: String },

    #[error("{host} gave no answer in {attempts} attempt{}: {problem}", if *attempts == 1 { "" } else { "s" })]
    Failed { host: String, attempts: u32, problem: String },
}

impl ClientError {
    /// Ollama and llama-server turn down a schema that they cannot compile with the status 500.
    pub(crate) fn may_be_about_schema(&self) -> bool {
        match self {
            Self::Refused { status, .. } => matches!(status, 400 | 422),
            Self::Failed { problem, .. } => ["schema", "grammar"].iter().any(|word| problem.contains(word)),
            _ => false,
        }
    }

    /// Whether the server turned a request down for having tools. llama-server does so with the status 500.
    pub fn is_about_tools(&self) -> bool {
        match self {
            Self::Refused { status: 400 | 404 | 422, message, .. }
            | Self::Failed { problem: message, .. } => {
                ["tools", "tool_choice", "tool choice", "tool use", "tool calling", "function calling"]
                    .iter()
                    .any(|words| message.to_lowercase().contains(words))
            }
            _ => false,
        }
    }
}
