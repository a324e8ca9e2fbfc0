//! What llama.cpp and Ollama expect of a model's GGUF file, and what they assume without reading it.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Gguf {
    /// The value of `general.architecture`, which is also the prefix of `keys`.
    pub architecture: &'static str,
    /// The metadata that follows `block_count`, `context_length` and `embedding_length`.
    pub keys: Vec<(&'static str, GgufValue)>,
    /// Vectors that the file has and the checkpoint has not, by name.
    pub extra_tensors: Vec<(&'static str, Vec<f32>)>,
    /// Whether the servers' RoPE pairs neighbouring elements of a head, so that the rows of the q and k
    /// projections must be permuted. transformers pairs element `i` with `i + head_dim / 2`.
    pub permute_qk: bool,
    /// What the query norms' gains are multiplied by, to make up for an attention scale that servers guess wrongly.
    pub query_norm_factor: f32,
    pub required_scheme: Option<RequiredScheme>,
    /// The value of `tokenizer.ggml.model`, where servers run this architecture's SentencePiece vocabulary by its
    /// merges, and not by scores.
    pub merging_tokenizer: Option<&'static str>,
    /// Tokens that end a reply even where `config.json` does not list them.
    pub extra_eos_tokens: &'static [&'static str],
    /// Why servers would load this model and then compute something else, if they would.
    pub unservable: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GgufValue {
    U32(u32),
    F32(f32),
    Text(&'static str),
    /// A number for each layer.
    Counts(Vec<i32>),
    Flags(Vec<bool>),
}

impl Gguf {
    /// An architecture of which servers assume nothing that its `keys` do not say.
    pub(crate) fn plain(architecture: &'static str, keys: Vec<(&'static str, GgufValue)>) -> Self {
        Self {
            architecture,
            keys,
            extra_tensors: Vec::new(),
            permute_qk: false,
            query_norm_factor: 1.0,
            required_scheme: None,
            merging_tokenizer: None,
            extra_eos_tokens: &[],
            unservable: None,
        }
    }
}

/// A tokenizer that servers have built in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// Spaces become `▁`, and unknown characters bytes. With `space_prefix`, a `▁` opens each stretch of
    /// text between control tokens.
    SentencePiece { space_prefix: bool },
    /// GPT-2's byte alphabet. `pre` is llama.cpp's name for the pre-tokenizer. With `ignore_merges`, a word
    /// that is in the vocabulary is taken whole.
    ByteLevel { pre: &'static str, ignore_merges: bool },
}

/// The only scheme with which a server runs an architecture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequiredScheme {
    pub scheme: Scheme,
    /// The error for a model with any other.
    pub refusal: &'static str,
}

/// A pipeline of `tokenizer.json`, and the scheme that gives the same ids.
#[derive(Clone, Debug)]
pub struct KnownTokenizer {
    /// The models that have it, for error messages.
    pub models: &'static str,
    /// Normalizers, then pre-tokenizers, each with only the fields that change the ids.
    pub pipeline: Vec<Value>,
    pub scheme: Scheme,
}
