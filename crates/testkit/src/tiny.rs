//! Tiny random models saved by transformers, made once and kept with the peers.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::peers::{
    gemma_tokenizer, llama3_tokenizer, peers_root, python, qwen_tokenizer, repository, smollm2,
};

/// The tiny models. Each has bf16 weights, random norms, grouped KV heads and a `tokenizer.json`.
/// The sizes are in `scripts/peers/tiny_models.py`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tiny {
    /// Text-only Gemma 3: 7 layers, window 8, a query scalar unlike the head size, widths that fit no
    /// tile, and 1,531 of Gemma's tokens, with the control tokens at their real ids.
    Gemma,
    /// Llama with llama3 RoPE scaling, an untied head and SmolLM2's first 1,021 tokens (ChatML).
    Llama,
    /// Gemma 3 with a vision tower, in several shards. It is narrow and has 4,096 tokens, so that it
    /// trains on long rows quickly.
    GemmaMultimodal,
    /// A narrow text-only Gemma 3, window 64, with the whole real tokenizer.
    GemmaRealTokenizer,
    /// Qwen 2.5, with biases, an untied head, and the commonest of Qwen's tokens with its added ones.
    Qwen2,
    /// Qwen 3, with QK norms and heads wider than their share of the model.
    Qwen3,
    /// As [`Self::Llama`], with the commonest of Llama 3's tokens and its special ones.
    Llama3,
    /// Gemma 4 as E2B: per-layer inputs, shared keys and values, doubled MLPs, and its weights under a wrapper's names.
    Gemma4Small,
    /// Gemma 4 as 12B: global layers with one key head, whose values are their keys.
    Gemma4Large,
}

impl Tiny {
    /// A model of each family that has a tool format of its own.
    pub const NATIVE: [Self; 5] =
        [Self::Qwen2, Self::Qwen3, Self::Llama3, Self::Gemma4Small, Self::Gemma4Large];
}

/// The path of Gemma 3's whole `tokenizer.json`, with Gemma 4's markers in place of unused tokens.
pub fn gemma4_tokenizer() -> PathBuf {
    all_tiny_models().join("gemma4-tokenizer.json")
}

/// The model's folder. All tests share it, so none may write to it.
pub fn tiny_model(kind: Tiny) -> PathBuf {
    all_tiny_models().join(match kind {
        Tiny::Gemma => "gemma",
        Tiny::Llama => "llama",
        Tiny::GemmaMultimodal => "gemma-multimodal",
        Tiny::GemmaRealTokenizer => "gemma-real-tokenizer",
        Tiny::Qwen2 => "qwen2",
        Tiny::Qwen3 => "qwen3",
        Tiny::Llama3 => "llama3",
        Tiny::Gemma4Small => "gemma4-small",
        Tiny::Gemma4Large => "gemma4-large",
    })
}

/// Renames a token that a model's `tokenizer.json` does not use, and has it matched whole.
pub fn add_token(model: &Path, unused: &str, token: &str) {
    let path = model.join("tokenizer.json");
    let text = fs::read_to_string(&path).unwrap();
    let mut file: Value =
        text.replace(&json!(unused).to_string(), &json!(token).to_string()).parse().unwrap();
    let mut added = file["added_tokens"][0].clone();
    (added["id"], added["content"], added["special"]) =
        (file["model"]["vocab"][token].clone(), json!(token), json!(false));
    file["added_tokens"].as_array_mut().unwrap().push(added);
    fs::write(path, file.to_string()).unwrap();
}

fn all_tiny_models() -> PathBuf {
    let (gemma, chatml) = (gemma_tokenizer(), smollm2().join("tokenizer.json"));
    let mut inputs = DefaultHasher::new();
    for name in ["tiny_models.py", "tiny_tokenizers.py", "requirements.txt"] {
        fs::read(repository().join("scripts/peers").join(name)).unwrap().hash(&mut inputs);
    }
    let folder = peers_root().join(format!("tiny-{:016x}", inputs.finish()));

    // A file lock, since tests in other processes may want the models at the same moment.
    let lock = File::create(peers_root().join("tiny.lock")).unwrap();
    lock.lock().unwrap();
    if !folder.exists() {
        let scratch = tempfile::tempdir_in(peers_root()).unwrap();
        let made = scratch.path().join("models");
        python("tiny_models.py", [&gemma, &chatml, &qwen_tokenizer(), &llama3_tokenizer(), &made]);
        fs::rename(made, &folder).unwrap();
    }
    folder
}
