//! Servers do not run a tokenizer's pipeline; they have a few built in. This finds the one that equals it.

use serde_json::{Value, json};

use super::file::{TokenizerFile, steps};

const LLAMA3_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    /// Spaces become `▁`, and unknown characters bytes. With `space_prefix`, a `▁` opens each stretch of
    /// text between control tokens.
    SentencePiece { space_prefix: bool },
    /// GPT-2's byte alphabet. `pre` is llama.cpp's name for how text is first cut into words.
    ByteLevel { pre: &'static str },
}

impl Scheme {
    /// `opens_with_marker`: a prompt begins with a control token, not with text.
    pub fn of(file: &TokenizerFile, opens_with_marker: bool) -> Result<Self, String> {
        let model = &file.model;
        if let Some(kind) = model.kind.as_deref().filter(|&kind| kind != "BPE") {
            return Err(format!("its model is {kind}, and only BPE tokenizers can be exported"));
        }
        let affixes = [&model.continuing_subword_prefix, &model.end_of_word_suffix];
        if affixes.into_iter().flatten().any(|affix| !affix.is_empty()) {
            return Err("servers have no continuing_subword_prefix or end_of_word_suffix".to_owned());
        }

        let mut pipeline = steps(&file.normalizer, "normalizers");
        pipeline.extend(steps(&file.pre_tokenizer, "pretokenizers"));
        let known = known_pipelines(opens_with_marker).into_iter().find(|(pattern, _)| {
            pattern.len() == pipeline.len() && pattern.iter().zip(&pipeline).all(|(a, b)| has_fields(b, a))
        });
        let Some((_, scheme)) = known else {
            return Err(format!(
                "servers know the tokenizers of Gemma 3, Llama 2, Llama 3, SmolLM and GPT-2, and none of them \
                 prepares text as this one does: {}",
                json!(pipeline)
            ));
        };

        if model.ignore_merges != (scheme == Self::ByteLevel { pre: "llama-bpe" }) {
            return Err(format!(
                "servers do not run this tokenizer with ignore_merges = {}",
                model.ignore_merges
            ));
        }
        let bytes = || model.vocab.0.keys().filter(|piece| is_byte_token(piece)).count();
        match scheme {
            Self::SentencePiece { .. } if !model.byte_fallback || bytes() != 256 => {
                Err("servers need byte_fallback and all 256 byte tokens, <0x00> to <0xFF>".to_owned())
            }
            Self::ByteLevel { .. } if model.merges.is_empty() => {
                Err("llama.cpp cannot load a byte-level tokenizer with no merges".to_owned())
            }
            _ => Ok(scheme),
        }
    }
}

/// Normalizers, then pre-tokenizers, each with the fields that change the ids.
fn known_pipelines(opens_with_marker: bool) -> Vec<(Vec<Value>, Scheme)> {
    let pieces = |space_prefix| Scheme::SentencePiece { space_prefix };
    let replace = json!({ "type": "Replace", "pattern": { "String": " " }, "content": "▁" });
    // Gemma's: it does nothing, as no space is left by then.
    let split_at_spaces = json!({ "type": "Split", "pattern": { "String": " " }, "invert": false });
    let prepend = json!({ "type": "Prepend", "prepend": "▁" });
    let metaspace = |when: &str| json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": when, "split": false });

    let bytes = |regex: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": regex });
    let digits = json!({ "type": "Digits", "individual_digits": true });
    let llama3 = json!({ "type": "Split", "pattern": { "Regex": LLAMA3_SPLIT }, "behavior": "Isolated", "invert": false });

    vec![
        (vec![replace.clone()], pieces(false)),
        (vec![replace.clone(), split_at_spaces], pieces(false)),
        (vec![prepend, replace], pieces(true)),
        (vec![metaspace("never")], pieces(false)),
        (vec![metaspace("always")], pieces(true)),
        // Only the very start gets a prefix, and only if it is text.
        (vec![metaspace("first")], pieces(!opens_with_marker)),
        (vec![bytes(true)], Scheme::ByteLevel { pre: "gpt-2" }),
        (vec![digits, bytes(true)], Scheme::ByteLevel { pre: "smollm" }),
        (vec![llama3, bytes(false)], Scheme::ByteLevel { pre: "llama-bpe" }),
    ]
}

fn has_fields(step: &Value, pattern: &Value) -> bool {
    pattern.as_object().into_iter().flatten().all(|(key, value)| step[key] == *value)
}

/// `<0x00>` to `<0xFF>`.
pub(super) fn is_byte_token(text: &str) -> bool {
    let digits = text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    digits.is_some_and(|hex| hex.len() == 2 && hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'A'..=b'F')))
}
