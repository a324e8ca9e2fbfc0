//! Checked values by key, from one source or from several laid over each other.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use super::declare::{Key, Section};
use super::keys::{ALTERNATIVES, KEYS, key};
use super::lookup::key_named;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Values(BTreeMap<Key, Value>);

/// A change to a key that affects the trained weights.
pub(crate) struct Change {
    pub key: Key,
    before: Option<Value>,
    after: Option<Value>,
}

impl Values {
    /// Reads `section.key=value`, as after `--set`. Of two for one key, the later counts.
    pub fn from_assignments(assignments: &[impl AsRef<str>]) -> Result<Self> {
        let mut values = Self::default();
        for assignment in assignments.iter().map(AsRef::as_ref) {
            let Some((name, typed)) = assignment.split_once('=') else {
                bail!("--set {assignment}: write it as section.key=value, such as train.lr=2e-4");
            };
            let set = key_named(name.trim()).and_then(|key| values.set_typed(key, typed.trim()));
            set.with_context(|| format!("--set {assignment}"))?;
        }
        Ok(values)
    }

    /// Fails if the key does not allow the value.
    pub fn set(&mut self, key: Key, value: impl Into<Value>) -> Result<()> {
        self.0.insert(key, key.check(&value.into())?);
        Ok(())
    }

    /// As [`Self::set`], from TOML or else a bare string.
    pub fn set_typed(&mut self, key: Key, typed: &str) -> Result<()> {
        self.0.insert(key, key.parse(typed)?);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn defaults() -> Self {
        let default = |key: &Key| Some((*key, key.parse(key.default?).expect("defaults are valid")));
        Self(KEYS.iter().filter_map(default).collect())
    }

    /// What a run's record means by lacking a key that was added later.
    pub(super) fn former() -> Self {
        let former = |key: &Key| Some((*key, key.parse(key.formerly?).expect("former values are valid")));
        Self(KEYS.iter().filter_map(former).collect())
    }

    pub(super) fn from_table(table: &Table) -> Result<Self> {
        let mut values = Self::default();
        for (section, content) in table {
            let Value::Table(entries) = content else {
                if KEYS.iter().any(|key| key.path().0 == section) {
                    bail!("`{section}` must be a section: a line `[{section}]` with its keys below it");
                }
                values.set(key_named(section)?, content.clone())?;
                continue;
            };
            for (name, value) in entries {
                values.set(key_named(&format!("{section}.{name}"))?, value.clone())?;
            }
        }
        Ok(values)
    }

    pub(crate) fn has(&self, key: Key) -> bool {
        self.0.contains_key(&key)
    }

    pub fn text(&self, key: Key) -> Option<&str> {
        self.0.get(&key)?.as_str()
    }

    pub(crate) fn section<S: Section>(&self) -> Result<S> {
        Ok(self.to_table().remove(S::NAME).unwrap_or(Table::new().into()).try_into()?)
    }

    /// Lays `upper` over these values. A key there also displaces its alternative here, so that
    /// `--set train.epochs=2` takes effect on a file that sets `max_steps`.
    pub(crate) fn overlay(mut self, upper: &Values) -> Self {
        for (special, usual) in ALTERNATIVES {
            if usual.iter().any(|&key| upper.has(key)) {
                self.0.remove(&special);
            }
        }
        self.with(upper)
    }

    /// Like [`Self::overlay`], but no key displaces its alternative.
    pub(super) fn with(mut self, more: &Values) -> Self {
        self.0.extend(more.0.clone());
        self
    }

    pub(crate) fn only(&self, is_kept: impl Fn(Key) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(key, _)| is_kept(**key))
                .map(|(key, value)| (*key, value.clone()))
                .collect(),
        )
    }

    /// Without the keys whose place an alternative has taken.
    pub(crate) fn in_effect(&self) -> Self {
        self.only(|key| {
            !ALTERNATIVES.iter().any(|(special, usual)| self.has(*special) && usual.contains(&key))
        })
    }

    /// The keys that may differ from a run's record when it is exported or evaluated: the free ones except the run's own
    /// folder, and `data.ignore_keys`, which suites are read with too.
    pub(crate) fn free(&self) -> Self {
        self.only(|key| !key.is_fixed && key != key::train::out || key == key::data::ignore_keys)
    }

    /// The keys that affect the trained weights.
    pub(crate) fn fixed(&self) -> Self {
        self.only(|key| key.is_fixed)
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.0.keys().map(|key| key.name.to_owned()).collect()
    }

    /// Each key's name, and its value as TOML.
    pub(crate) fn spelled(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.0.iter().map(|(key, value)| (key.name, value.to_string()))
    }

    pub(crate) fn changes_from(&self, before: &Values) -> Vec<Change> {
        let (before, after) = (before.in_effect(), self.in_effect());
        let change = |key: &Key| Change {
            key: *key,
            before: before.0.get(key).cloned(),
            after: after.0.get(key).cloned(),
        };
        KEYS.iter().filter(|key| key.is_fixed).map(change).filter(|c| c.before != c.after).collect()
    }

    pub(crate) fn to_table(&self) -> Table {
        let mut table = Table::new();
        for (key, value) in &self.0 {
            let (section, name) = key.path();
            if let Value::Table(section) = table.entry(section).or_insert(Table::new().into()) {
                section.insert(name.into(), value.clone());
            }
        }
        table
    }
}

impl Change {
    /// Whether the key is only unset because its value has yet to be chosen.
    pub fn awaits_choice(&self) -> bool {
        self.after.is_none() && self.key.is_chosen
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let assignments = self.spelled().map(|(name, value)| format!("{name} = {value}"));
        f.write_str(&Vec::from_iter(assignments).join(", "))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Option<Value>| value.as_ref().map_or("not set".into(), Value::to_string);
        write!(f, "{}: was {}, now {}", self.key.name, show(&self.before), show(&self.after))
    }
}
