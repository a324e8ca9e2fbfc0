//! Servers do not run a tokenizer's pipeline; they have a few built in. This finds the one that equals it.

use serde_json::{Value, json};
use tooltune_weights::{KnownTokenizer, Scheme, known_tokenizers};

use super::file::{TokenizerFile, steps};

/// `opens_with_marker` tells whether prompts begin with a control token rather than with text.
pub(super) fn recognize(file: &TokenizerFile, opens_with_marker: bool) -> Result<Scheme, String> {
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
    let known = known_tokenizers(opens_with_marker);
    let matches = |known: &&KnownTokenizer| {
        known.pipeline.len() == pipeline.len()
            && pipeline.iter().zip(&known.pipeline).all(|(step, pattern)| has_fields(step, pattern))
    };
    let Some(&KnownTokenizer { scheme, .. }) = known.iter().find(matches) else {
        return Err(format!(
            "servers know the tokenizers of {}, and none of them prepares text as this one does: {}",
            list_models(&known),
            json!(pipeline)
        ));
    };

    if model.ignore_merges != matches!(scheme, Scheme::ByteLevel { ignore_merges: true, .. }) {
        return Err(format!(
            "servers do not run this tokenizer with ignore_merges = {}",
            model.ignore_merges
        ));
    }
    let bytes = || model.vocab.0.keys().filter(|piece| is_byte_token(piece)).count();
    match scheme {
        Scheme::SentencePiece { .. } if !model.byte_fallback || bytes() != 256 => {
            Err("servers need byte_fallback and all 256 byte tokens, <0x00> to <0xFF>".to_owned())
        }
        Scheme::ByteLevel { .. } if model.merges.is_empty() => {
            Err("llama.cpp cannot load a byte-level tokenizer with no merges".to_owned())
        }
        _ => Ok(scheme),
    }
}

/// The known tokenizers' models, as "A, B and C".
fn list_models(known: &[KnownTokenizer]) -> String {
    let mut models = Vec::from_iter(known.iter().map(|tokenizer| tokenizer.models));
    models.dedup();
    let last = models.pop().unwrap_or_default();
    format!("{} and {last}", models.join(", "))
}

fn has_fields(step: &Value, pattern: &Value) -> bool {
    pattern.as_object().into_iter().flatten().all(|(key, value)| step[key] == *value)
}

/// Whether `text` is one of `<0x00>` to `<0xFF>`.
pub(super) fn is_byte_token(text: &str) -> bool {
    let digits = text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    digits.is_some_and(|hex| hex.len() == 2 && hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'A'..=b'F')))
}
