//! The parts of `tokenizer.json` that decide the ids.

use std::collections::HashMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Deserialize)]
pub(super) struct TokenizerFile {
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    pub normalizer: Value,
    #[serde(default)]
    pub pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    pub model: Model,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AddedToken {
    pub id: u32,
    pub content: String,
    pub special: bool,
    pub normalized: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub single_word: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Model {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub vocab: Pieces,
    pub merges: Vec<Merge>,
    pub unk_token: Option<String>,
    pub byte_fallback: bool,
    pub ignore_merges: bool,
    pub continuing_subword_prefix: Option<String>,
    pub end_of_word_suffix: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge, as \"left right\" or [\"left\", \"right\"]")]
pub(super) enum Merge {
    Pair(String, String),
    Joined(String),
}

impl Merge {
    pub fn halves(&self) -> [&str; 2] {
        match self {
            Self::Pair(left, right) => [left, right],
            Self::Joined(both) => both.split_once(' ').unwrap_or((both, "")).into(),
        }
    }
}

/// Each piece's id. Unigram's list reads as empty, so that such a file is refused by its type's name.
#[derive(Default)]
pub(super) struct Pieces(pub HashMap<String, u32>);

impl<'de> Deserialize<'de> for Pieces {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Pieces {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        HashMap::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        IgnoredAny::deserialize(SeqAccessDeserializer::new(list)).map(|_| self)
    }
}

impl TokenizerFile {
    /// The token that the post-processor puts before every text.
    pub fn leading_token(&self) -> Result<Option<&str>, String> {
        let mut leading = Vec::new();
        for step in steps(&self.post_processor, "processors") {
            match step["type"].as_str() {
                Some("ByteLevel") => {}
                Some("TemplateProcessing") => {
                    let pieces = step["single"].as_array().into_iter().flatten();
                    leading.extend(pieces.map_while(|piece| piece["SpecialToken"]["id"].as_str()));
                }
                _ => return Err(format!("servers have no post-processor of type {}", step["type"])),
            }
        }
        match leading[..] {
            [] | [_] => Ok(leading.pop()),
            _ => Err(format!("servers put at most one token before a prompt, not {leading:?}")),
        }
    }
}

/// A stage of the pipeline as a flat list: it may be null, one step, or a `Sequence` with its steps at `key`.
pub(super) fn steps<'a>(stage: &'a Value, key: &str) -> Vec<&'a Value> {
    match &stage[key] {
        Value::Array(inner) => inner.iter().flat_map(|step| steps(step, key)).collect(),
        _ if stage.is_null() => Vec::new(),
        _ => vec![stage],
    }
}
