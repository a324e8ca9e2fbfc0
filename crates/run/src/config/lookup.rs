//! From a name that a user typed to its key, or to the key that they may have meant.

use anyhow::{Result, anyhow};
use strsim::{jaro_winkler, sorensen_dice};

use super::declare::Key;
use super::keys::{KEYS, key};

/// What other trainers call our keys, where the spelling alone would point to a wrong one.
const SYNONYMS: [(&str, Key); 7] = [
    ("eval_steps", key::train::eval_every),
    ("learning_rate", key::train::lr),
    ("rank", key::lora::r),
    ("name", key::model::id),
    ("dataset", key::data::sources),
    ("output_dir", key::train::out),
    ("max_grad_norm", key::train::clip_norm),
];

pub(super) fn key_named(name: &str) -> Result<Key> {
    let key = KEYS.iter().copied().find(|key| key.name == name);
    key.ok_or_else(|| anyhow!("unknown key `{name}`; the nearest known key is `{}`", nearest(name).name))
}

fn nearest(name: &str) -> Key {
    let name = name.to_lowercase();
    let typed = name.rsplit('.').next().unwrap_or(&name);
    if let Some(&(_, key)) = SYNONYMS.iter().find(|(synonym, _)| *synonym == typed) {
        return key;
    }
    // The part after the dot counts most: `train.max_len` is `data.max_len` in the wrong section.
    let similarity = |key: &Key| {
        let (_, known) = key.path();
        jaro_winkler(known, typed) + sorensen_dice(known, typed) + 0.2 * jaro_winkler(key.name, &name)
    };
    *KEYS.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))).expect("there are keys")
}
