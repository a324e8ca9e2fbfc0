//! Tiny models with random weights, which go through every stage in seconds with no network.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::files::write_json;
use crate::{Architecture, Checkpoint, Result, family};

/// A model that needs no download. Each is declared by its family.
pub struct BuiltIn {
    /// What follows `builtin:` in a model's id.
    pub name: &'static str,
    pub(crate) config: fn() -> Value,
    pub(crate) tokenizer: fn() -> Value,
}

impl BuiltIn {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        family::built_in_models()
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|model| model.name == name)
    }

    /// Writes `model.safetensors`, `tokenizer.json` and, last, `config.json`. The bytes are the same each time.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let config = (self.config)();
        let config_path = dir.join("config.json");
        Checkpoint::random(Architecture::from_json(&config, &config_path)?, 0).write_weights(dir)?;
        write_json(&dir.join("tokenizer.json"), &(self.tokenizer)())?;
        write_json(&config_path, &config)
    }
}

/// A SentencePiece-style `tokenizer.json` with no merges: a token for each ASCII character, and bytes for the
/// rest. `special` lists tokens by rising id, and must have `<unk>`, and `<bos>` at 2.
pub(crate) fn character_tokenizer(vocab_size: usize, special: &[(usize, &str)]) -> Value {
    let characters = ['▁', '\n', '\t'].into_iter().chain('!'..='~').map(String::from);
    let bytes = (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>"));
    let mut tokens: Vec<String> = (characters.chain(bytes))
        .chain((0..).map(|n| format!("<unused{n}>")))
        .take(vocab_size - special.len())
        .collect();
    for &(id, token) in special {
        tokens.insert(id, token.to_owned());
    }
    let vocab: Map<String, Value> = tokens.into_iter().zip((0..).map(|id: u32| json!(id))).collect();
    let added_tokens = Vec::from_iter(special.iter().map(|(id, content)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    }));
    let bos = json!({ "SpecialToken": { "id": "<bos>", "type_id": 0 } });
    let text = |id: &str| json!({ "Sequence": { "id": id, "type_id": 0 } });
    json!({
        "version": "1.0", "truncation": null, "padding": null,
        "added_tokens": added_tokens,
        "normalizer": { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
        "pre_tokenizer": null,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [bos, text("A")],
            "pair": [bos, text("A"), bos, text("B")],
            "special_tokens": { "<bos>": { "id": "<bos>", "ids": [2], "tokens": ["<bos>"] } },
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
                { "type": "ByteFallback" },
                { "type": "Fuse" },
            ],
        },
        "model": {
            "type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
            "vocab": vocab, "merges": [],
        },
    })
}
