//! Tiny random models saved by transformers, made once and kept with the peers.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::peers::{gemma_tokenizer, peers_root, python, repository, smollm2};

/// The tiny models. Each has bf16 weights, random norms, grouped KV heads, RoPE scaling and a `tokenizer.json`.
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
}

/// The model's folder. All tests share it, so none may write to it.
pub fn tiny_model(kind: Tiny) -> PathBuf {
    all_tiny_models().join(match kind {
        Tiny::Gemma => "gemma",
        Tiny::Llama => "llama",
        Tiny::GemmaMultimodal => "gemma-multimodal",
        Tiny::GemmaRealTokenizer => "gemma-real-tokenizer",
    })
}

/// Renames a token that a model's `tokenizer.json` does not use, and has it matched whole.
pub fn add_token(model: &Path, unused: &str, token: &str) {
    let path = model.join("tokenizer.json");
    let mut file: Value = fs::read_to_string(&path).unwrap().replace(unused, token).parse().unwrap();
    let mut added = file["added_tokens"][0].clone();
    (added["id"], added["content"], added["special"]) =
        (file["model"]["vocab"][token].clone(), json!(token), json!(false));
    file["added_tokens"].as_array_mut().unwrap().push(added);
    fs::write(path, file.to_string()).unwrap();
}

fn all_tiny_models() -> PathBuf {
    let (gemma, chatml) = (gemma_tokenizer(), smollm2().join("tokenizer.json"));
    let mut inputs = DefaultHasher::new();
    for name in ["tiny_models.py", "requirements.txt"] {
        fs::read(repository().join("scripts/peers").join(name)).unwrap().hash(&mut inputs);
    }
    let folder = peers_root().join(format!("tiny-{:016x}", inputs.finish()));

    // A file lock, since tests in other processes may want the models at the same moment.
    let lock = File::create(peers_root().join("tiny.lock")).unwrap();
    lock.lock().unwrap();
    if !folder.exists() {
        let scratch = tempfile::tempdir_in(peers_root()).unwrap();
        let made = scratch.path().join("models");
        python("tiny_models.py", [&gemma, &chatml, &made]);
        fs::rename(made, &folder).unwrap();
    }
    folder
}
