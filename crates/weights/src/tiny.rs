//! A Gemma 3 of under a million random weights, which goes through every stage in seconds with no network.

use std::path::Path;

use serde_json::{Map, Value, json};
use tooltune_files::PendingFile;

use crate::files::write_json;
use crate::shards::SINGLE_FILE;
use crate::{Checkpoint, ModelConfig, Result, Weight, safetensors_header};

const VOCABULARY: usize = 384;

/// At the ids that they have in the real Gemma 3, which servers fall back on.
const SPECIAL_TOKENS: [(usize, &str); 6] = [
    (0, "<pad>"),
    (1, "<eos>"),
    (2, "<bos>"),
    (3, "<unk>"),
    (105, "<start_of_turn>"),
    (106, "<end_of_turn>"),
];

/// Writes `model.safetensors`, `tokenizer.json` and, last, `config.json`. The bytes are the same each time.
pub fn write_tiny_gemma3(dir: &Path) -> Result<()> {
    // Six layers are the fewest that include a global one.
    let config_json = json!({
        "architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "dtype": "bfloat16",
        "vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 6,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "query_pre_attn_scalar": 64,
        "sliding_window": 64, "max_position_embeddings": 32_768,
        "pad_token_id": 0, "eos_token_id": [1, 106], "bos_token_id": 2,
    });
    let config_path = dir.join("config.json");
    Checkpoint::random(ModelConfig::from_json(&config_json, &config_path)?, 0).write_weights(dir)?;
    write_json(&dir.join("tokenizer.json"), &tokenizer())?;
    write_json(&config_path, &config_json)
}

impl Checkpoint {
    /// Writes `model.safetensors` in bf16.
    pub fn write_weights(&self, dir: &Path) -> Result<()> {
        let mut file = PendingFile::create(&dir.join(SINGLE_FILE))?;
        file.write(&safetensors_header(self.config(), false))?;
        for weight in Weight::all(self.config()) {
            file.write(bytemuck::cast_slice(&self.bf16_matrix(weight)?.values))?;
        }
        Ok(file.commit()?)
    }
}

/// Gemma's pipeline with no merges: a token for each ASCII character, and bytes for the rest.
fn tokenizer() -> Value {
    let characters = ['▁', '\n', '\t'].into_iter().chain('!'..='~').map(String::from);
    let bytes = (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>"));
    let mut tokens: Vec<String> = (characters.chain(bytes))
        .chain((0..).map(|n| format!("<unused{n}>")))
        .take(VOCABULARY - SPECIAL_TOKENS.len())
        .collect();
    for (id, token) in SPECIAL_TOKENS {
        tokens.insert(id, token.to_owned());
    }
    let vocab: Map<String, Value> = tokens.into_iter().zip((0..).map(|id: u32| json!(id))).collect();
    let added_tokens = SPECIAL_TOKENS.map(|(id, content)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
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
