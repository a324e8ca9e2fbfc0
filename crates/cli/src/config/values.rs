//! Checked values by key, from one source or from several laid over each other.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use toml::{Table, Value};

use super::keys::{ALTERNATIVES, KEYS, Key};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Values(BTreeMap<&'static str, Value>);

/// A key that bears on the result and has changed.
pub struct Change {
    pub key: &'static str,
    before: Option<Value>,
    after: Option<Value>,
}

impl Values {
    pub fn defaults() -> Self {
        let default = |key: &Key| Some((key.name, key.parse(key.default?).expect("defaults are valid")));
        Self(KEYS.iter().filter_map(default).collect())
    }

    pub fn from_table(table: &Table) -> Result<Self> {
        let mut values = Self::default();
        for (section, content) in table {
            let Value::Table(entries) = content else {
                if KEYS.iter().any(|key| key.name.split('.').next() == Some(section)) {
                    bail!("`{section}` must be a section: a line `[{section}]` with its keys below it");
                }
                let key = Key::named(section)?;
                values.0.insert(key.name, key.check(content)?);
                continue;
            };
            for (name, value) in entries {
                let key = Key::named(&format!("{section}.{name}"))?;
                values.0.insert(key.name, key.check(value)?);
            }
        }
        Ok(values)
    }

    /// Reads the arguments of `--set`; of two for one key, the later counts.
    pub fn from_assignments(assignments: &[String]) -> Result<Self> {
        let mut values = Self::default();
        for assignment in assignments {
            let Some((name, typed)) = assignment.split_once('=') else {
                bail!("--set {assignment}: write it as section.key=value, such as train.lr=2e-4");
            };
            values.set(name.trim(), typed.trim()).with_context(|| format!("--set {assignment}"))?;
        }
        Ok(values)
    }

    pub fn set(&mut self, name: &str, typed: &str) -> Result<()> {
        let key = Key::named(name)?;
        self.0.insert(key.name, key.parse(typed)?);
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    /// Lays `upper` over these values. A key there also displaces its alternative here, so that
    /// `--set train.epochs=2` takes effect on a file that sets `max_steps`.
    pub fn overlay(mut self, upper: &Values) -> Self {
        for (special, usual) in ALTERNATIVES {
            if usual.iter().any(|name| upper.0.contains_key(name)) {
                self.0.remove(special);
            }
        }
        self.0.extend(upper.0.clone());
        self
    }

    /// The values less those whose place another key has taken.
    pub fn in_effect(&self) -> Self {
        let mut values = self.clone();
        for (special, usual) in ALTERNATIVES {
            if self.0.contains_key(special) {
                values.0.retain(|name, _| !usual.contains(name));
            }
        }
        values
    }

    /// Those that may differ from a run's record when it is exported or evaluated: the free keys less the run's own
    /// folder, and `data.ignore_keys`, which suites are read with too.
    pub fn free(&self) -> Self {
        let keys = KEYS
            .iter()
            .filter(|key| !key.shapes_result && key.name != "train.out" || key.name == "data.ignore_keys");
        Self(keys.filter_map(|key| Some((key.name, self.0.get(key.name)?.clone()))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys that affect the trained weights.
    pub fn fixed(self) -> Self {
        self.only(|key| key.shapes_result)
    }

    pub fn fixed_names(&self) -> Vec<String> {
        self.clone().fixed().0.into_keys().map(str::to_owned).collect()
    }

    pub(super) fn only(mut self, is_kept: impl Fn(&Key) -> bool) -> Self {
        self.0.retain(|name, _| KEYS.iter().any(|key| key.name == *name && is_kept(key)));
        self
    }

    /// Like [`Self::overlay`], but no key displaces its alternative.
    pub(super) fn with(mut self, more: &Values) -> Self {
        self.0.extend(more.0.clone());
        self
    }

    pub fn changes_from(&self, before: &Values) -> Vec<Change> {
        let (before, after) = (before.in_effect(), self.in_effect());
        let change = |key: &Key| Change {
            key: key.name,
            before: before.0.get(key.name).cloned(),
            after: after.0.get(key.name).cloned(),
        };
        KEYS.iter().filter(|key| key.shapes_result).map(change).filter(|c| c.before != c.after).collect()
    }

    pub fn to_table(&self) -> Table {
        let mut table = Table::new();
        for (name, value) in &self.0 {
            let (section, name) = name.split_once('.').expect("every key has a section");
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
        self.after.is_none() && KEYS.iter().any(|key| key.name == self.key && key.is_chosen)
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &Vec::from_iter(self.0.iter().map(|(name, value)| format!("{name} = {value}"))).join(", "),
        )
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Option<Value>| value.as_ref().map_or("not set".into(), Value::to_string);
        write!(f, "{}: was {}, now {}", self.key, show(&self.before), show(&self.after))
    }
}
