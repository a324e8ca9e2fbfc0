//! A config key, and the macro that declares each one once.

use std::cmp::Ordering;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use toml::Value;

use super::rule::{Rule, source_problem};

#[derive(Debug, Clone, Copy)]
pub struct Key {
    /// As in `train.lr`.
    pub name: &'static str,
    pub help: &'static str,
    /// As it would be typed after `--set NAME=`.
    pub default: Option<&'static str>,
    /// The value that runs had before there was this key, where that is not the default.
    pub(super) formerly: Option<&'static str>,
    /// Whether a missing value is chosen from the model and the data.
    pub is_chosen: bool,
    /// Whether the key affects the trained weights, so that a run cannot resume once it has changed.
    pub is_fixed: bool,
    rule: Rule,
}

/// A `[section]` of the config, with typed fields.
pub trait Section: DeserializeOwned {
    const NAME: &str;
}

/// Declares, from one line a key, its field in a [`Section`], its constant in `key::`, and its entry in `KEYS`.
macro_rules! sections {
    ($(
        [$section:ident] $type:ident {$(
            $(#[doc = $help:literal])+
            $(#[serde($($serde:tt)+)])?
            $field:ident: $field_type:ty = $key:expr,
        )+}
    )+) => {
        $(
            #[doc = concat!("`[", stringify!($section), "]`")]
            #[derive(Debug, Clone, serde::Deserialize)]
            #[serde(deny_unknown_fields)]
            pub struct $type {$(
                $(#[doc = $help])+
                $(#[serde($($serde)+)])?
                pub $field: $field_type,
            )+}

            impl Section for $type {
                const NAME: &str = stringify!($section);
            }
        )+

        /// The keys, spelled as in a config: `key::train::lr`.
        #[expect(non_upper_case_globals)]
        pub mod key {$(
            pub mod $section {
                use super::super::*;
                $(
                    $(#[doc = $help])+
                    pub const $field: Key =
                        $key.described(concat!(stringify!($section), ".", stringify!($field)), concat!($($help),+));
                )+
            }
        )+}

        pub const KEYS: &[Key] = &[$($(key::$section::$field,)+)+];
    };
}
pub(super) use sections;

/// A key that affects the trained weights.
pub(super) const fn fixed(rule: Rule) -> Key {
    Key { name: "", help: "", default: None, formerly: None, is_chosen: false, is_fixed: true, rule }
}

/// A key that a resumed run may change.
pub(super) const fn free(rule: Rule) -> Key {
    Key { is_fixed: false, ..fixed(rule) }
}

impl Key {
    pub(super) const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub(super) const fn formerly(self, value: &'static str) -> Self {
        Self { formerly: Some(value), ..self }
    }

    pub(super) const fn or_chosen(self) -> Self {
        Self { is_chosen: true, ..self }
    }

    pub(super) const fn described(self, name: &'static str, help: &'static str) -> Self {
        Self { name, help: help.trim_ascii(), ..self }
    }

    /// The name's two parts: the section, and the key within it.
    pub(super) fn path(&self) -> (&'static str, &'static str) {
        self.name.split_once('.').expect("every key has a section")
    }

    /// Reads what follows `--set NAME=`: TOML, or else a bare string.
    pub(super) fn parse(&self, typed: &str) -> Result<Value> {
        let value = match (&self.rule, typed.parse::<Value>()) {
            (Rule::Texts | Rule::Sources | Rule::Targets, Err(_)) if typed.starts_with(['[', '{']) => {
                bail!("quote the list and each of its names: --set '{}=[\"a\", \"b\"]'", self.name)
            }
            (Rule::Prose, parsed) => parsed.ok().filter(Value::is_str).unwrap_or(typed.into()),
            (_, Ok(value @ (Value::String(_) | Value::Array(_) | Value::Table(_)))) => value,
            // A folder may be called `2025` or `true`.
            (Rule::Text | Rule::Texts | Rule::Sources, _) | (_, Err(_)) => typed.into(),
            (_, Ok(value)) => value,
        };
        self.check(&value)
    }

    /// Returns the value in its canonical spelling, so that equal settings compare as equal.
    pub(super) fn check(&self, value: &Value) -> Result<Value> {
        if matches!(self.rule, Rule::Sources) {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            if let Some(problem) = items.iter().filter(|item| item.is_table()).find_map(source_problem) {
                bail!("{} has a wrong table: {problem}", self.name);
            }
        }
        self.rule
            .admit(value)
            .ok_or_else(|| anyhow!("{} must be {}, not {value}", self.name, self.rule.wanted()))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Key {}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}
