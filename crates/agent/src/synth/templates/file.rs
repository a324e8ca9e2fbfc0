//! A file of templates, as it is written and as it is checked.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::slots::Lists;

/// The share of an example's rows that lack a required value, unless it has its own `ask`.
const ASK: f64 = 0.12;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(default)]
    pub system: String,
    #[serde(default)]
    pub values: Lists,
    /// For a list, what a request may say in place of a value: "a file".
    #[serde(default)]
    pub vague: BTreeMap<String, Vec<String>>,
    #[serde(rename = "example")]
    pub examples: Vec<Turn>,
}

/// An example's first turn, or one of its `next`: what the user says, the model's calls, and its answer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Turn {
    #[serde(default)]
    pub say: Wordings,
    tool: Option<String>,
    #[serde(default)]
    arguments: Map<String, Value>,
    #[serde(default)]
    result: Wordings,
    /// Once the file is read, all calls of the turn.
    #[serde(default, rename = "then")]
    pub calls: Vec<Step>,
    #[serde(default)]
    pub answer: Wordings,
    #[serde(default)]
    next: Vec<Turn>,
    #[serde(default)]
    pub contains: Wordings,
    category: Option<String>,
    weight: Option<f64>,
    ask: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub tool: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    #[serde(default)]
    pub result: Wordings,
}

/// A text, or a list of them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "text, or a list of texts")]
pub(super) enum Wordings {
    One(String),
    Any(Vec<String>),
}

impl Default for Wordings {
    fn default() -> Self {
        Self::Any(Vec::new())
    }
}

impl std::ops::Deref for Wordings {
    type Target = [String];

    fn deref(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Any(texts) => texts,
        }
    }
}

impl File {
    /// Checks all examples before any is filled, since each one's share depends on all the weights.
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(date) = toml::from_str::<toml::Value>(text).ok().as_ref().and_then(first_date) {
            return Err(format!("put the date or time {date} in quotes"));
        }
        let mut file: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        if let Some(name) = file.vague.keys().find(|name| !file.values.contains_key(*name)) {
            return Err(format!("[vague] has `{name}`, and [values] has no such list"));
        }
        for (number, example) in (1..).zip(&mut file.examples) {
            example.normalize_example().map_err(|problem| format!("example {number}: {problem}"))?;
        }
        if file.examples.is_empty() { Err("it has no [[example]]".into()) } else { Ok(file) }
    }
}

/// The first bare TOML date. JSON has no dates, so it would become a table with a key private to the TOML reader.
fn first_date(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::Datetime(date) => Some(date.to_string()),
        toml::Value::Array(items) => items.iter().find_map(first_date),
        toml::Value::Table(entries) => entries.values().find_map(first_date),
        _ => None,
    }
}

impl Turn {
    fn normalize_example(&mut self) -> Result<(), &'static str> {
        if self.say.is_empty() || !(self.weight() > 0.0 && self.weight() <= 1000.0) {
            return Err("it needs something to `say`, and a `weight` must be above 0 and at most 1000");
        } else if !(0.0..=1.0).contains(&self.ask()) {
            return Err("`ask` is a share, from 0 to 1");
        }
        self.normalize()?;
        for turn in &mut self.next {
            if turn.category.is_some() || turn.weight.or(turn.ask).is_some() || !turn.next.is_empty() {
                return Err(
                    "`category`, `weight`, `ask` and `next` belong to the example, and not to one of its `next`",
                );
            }
            turn.normalize()?;
        }
        let turns = Vec::from_iter(self.turns());
        for (turn, next) in turns.iter().zip(turns.iter().skip(1).map(Some).chain([None])) {
            let model_goes_on = next.is_some_and(|next| next.say.is_empty());
            let is_answered = !turn.answer.is_empty();
            if next.is_some() && model_goes_on == is_answered {
                return Err(
                    "a `next` has something to `say` if the turn before it has an `answer`, and only then",
                );
            } else if turn.calls.iter().any(|step| step.result.is_empty() == (is_answered || model_goes_on)) {
                return Err("give a `result` for each call and an `answer` or a `next`, or neither");
            }
        }
        Ok(())
    }

    /// Moves the first call among the others.
    fn normalize(&mut self) -> Result<(), &'static str> {
        let (arguments, result) = (std::mem::take(&mut self.arguments), std::mem::take(&mut self.result));
        match self.tool.take() {
            Some(tool) => self.calls.insert(0, Step { tool, arguments, result }),
            None if !arguments.is_empty() || !result.is_empty() || !self.calls.is_empty() => {
                return Err("it needs a `tool`");
            }
            None if self.answer.is_empty() => return Err("it needs a `tool` to call, or an `answer`"),
            None => {}
        }
        Ok(())
    }

    pub fn turns(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.next)
    }

    pub fn tools(&self) -> Vec<&str> {
        self.turns().flat_map(|turn| &turn.calls).map(|step| step.tool.as_str()).collect()
    }

    pub fn weight(&self) -> f64 {
        self.weight.unwrap_or(1.0)
    }

    pub fn ask(&self) -> f64 {
        self.ask.unwrap_or(ASK)
    }

    pub fn category(&self) -> String {
        let tools = self.tools().join(", ");
        self.category.clone().unwrap_or(if tools.is_empty() { "no tool".into() } else { tools })
    }
}
