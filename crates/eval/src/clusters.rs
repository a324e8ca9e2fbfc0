//! Clusters of correlated questions: those of one conversation, one request or one phrasing.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use tooltune_chat::{Call, Conversation};
use tooltune_data::DisjointSets;

use crate::Question;

/// Hashes of a row's requests and phrasing. Rows that share either are in one cluster.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClusterKeys {
    requests: u64,
    phrasing: u64,
}

impl ClusterKeys {
    /// A row's keys. Without a `template`, the phrasing is the user's text with the `calls`' argument values masked.
    pub fn of<'a>(
        conversation: &Conversation,
        calls: impl IntoIterator<Item = &'a Call>,
        template: Option<u64>,
    ) -> Self {
        let said = words(&Vec::from_iter(conversation.requests()).join(" "));
        let mut values = Vec::new();
        calls
            .into_iter()
            .flat_map(|call| call.arguments.values())
            .for_each(|value| gather(value, &mut values));
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let masked = || values.iter().fold(said.clone(), |said, value| said.replace(value, " _ "));
        Self { requests: hash(&said), phrasing: template.unwrap_or_else(|| hash(&masked())) }
    }
}

/// The words of `text` in lower case, each between spaces.
fn words(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| format!(" {} ", word.to_lowercase())).collect()
}

fn gather(value: &Value, values: &mut Vec<String>) {
    match value {
        Value::String(text) => values.extend(Some(words(text)).filter(|words| !words.is_empty())),
        Value::Number(number) => values.push(words(&number.to_string())),
        Value::Array(items) => items.iter().for_each(|item| gather(item, values)),
        Value::Object(object) => object.values().for_each(|item| gather(item, values)),
        Value::Null | Value::Bool(_) => {}
    }
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}

/// For each question, the index of its cluster's representative.
pub(crate) fn clusters(questions: &[Question]) -> Vec<usize> {
    let (mut sets, mut firsts) = (DisjointSets::new(questions.len()), HashMap::new());
    for (index, Question { cluster_keys, .. }) in questions.iter().enumerate() {
        for key in [cluster_keys.requests, cluster_keys.phrasing] {
            sets.join(index, *firsts.entry(key).or_insert(index));
        }
    }
    (0..questions.len()).map(|index| sets.root(index)).collect()
}
