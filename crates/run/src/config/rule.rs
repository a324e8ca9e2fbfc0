//! Which values a config key allows.

use std::collections::HashSet;

use toml::Value;
use tooltune_chat::Format;
use tooltune_data::Source;
use tooltune_export::Quant;

use super::device::Device;
use super::size::Size;
use super::targets;

#[derive(Debug, Clone, Copy)]
pub(super) enum Rule {
    Text,
    Texts,
    /// Names of data sources, or tables that give one its settings.
    Sources,
    Flag,
    Whole {
        least: i64,
        most: i64,
    },
    /// The test that a finite number must pass, and the same in words.
    Number(fn(f64) -> bool, &'static str),
    /// A share from 0 to 1, or `auto`.
    ShareOrAuto,
    /// Projections by their names, as a list or between commas.
    Targets,
    Device,
    Size,
    /// The name of a prompt format.
    Format,
    Choice(&'static [&'static str]),
    /// One or more GGUF types, as a list or between commas.
    Quants,
    /// Any string, as it is typed.
    Prose,
}

pub(super) const COUNT: Rule = Rule::Whole { least: 1, most: 1_000_000_000 };
pub(super) const COUNT_OR_NONE: Rule = Rule::Whole { least: 0, most: 1_000_000_000 };
pub(super) const LENGTH: Rule = Rule::Whole { least: 2, most: 1 << 20 };
pub(super) const POSITIVE: Rule = Rule::Number(|x| x as f32 > 0.0, "a number above 0");
pub(super) const NOT_NEGATIVE: Rule = Rule::Number(|x| x >= 0.0, "a number that is 0 or more");
pub(super) const SHARE: Rule =
    Rule::Number(|x| x >= 0.0 && (x as f32) < 1.0, "a share: at least 0 and below 1");
pub(super) const SHARE_OR_ALL: Rule = Rule::Number(|x| (0.0..=1.0).contains(&x), "a share from 0 to 1");
pub(super) const TEMPERATURE: Rule = Rule::Number(|x| (0.0..=100.0).contains(&x), "a number from 0 to 100");
pub(super) const WEIGHT: Rule = Rule::Number(|x| (1.0..=1000.0).contains(&x), "a number from 1 to 1000");
pub(super) const TOKENS: Rule = Rule::Whole { least: 1, most: 1 << 16 };

impl Rule {
    /// The value in its canonical spelling, if it is allowed.
    pub fn admit(&self, value: &Value) -> Option<Value> {
        match (self, value) {
            (Rule::Text, Value::String(text)) if !text.trim().is_empty() => Some(with_home(text).into()),
            (Rule::Texts, Value::String(_)) => Some(vec![Rule::Text.admit(value)?].into()),
            (Rule::Texts, Value::Array(items)) if !items.is_empty() => {
                items.iter().map(|item| Rule::Text.admit(item)).collect::<Option<_>>().map(Value::Array)
            }
            (Rule::Sources, Value::Array(items)) if !items.is_empty() => {
                items.iter().map(admit_source).collect::<Option<_>>().map(Value::Array)
            }
            (Rule::Sources, _) => Some(vec![admit_source(value)?].into()),
            (Rule::Quants, Value::Array(items)) => {
                self.admit(&items.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(",").into())
            }
            (Rule::Quants, Value::String(names)) => {
                let mut quants =
                    names.split(',').map(|name| name.trim().parse().ok()).collect::<Option<Vec<Quant>>>()?;
                let mut seen = HashSet::new();
                quants.retain(|quant| seen.insert(quant.to_string()));
                Some(Vec::from_iter(quants.into_iter().map(String::from)).join(",").into())
            }
            (Rule::Flag, Value::Boolean(_)) | (Rule::Prose, Value::String(_)) => Some(value.clone()),
            (Rule::Whole { least, most }, Value::Integer(n)) if (least..=most).contains(&n) => {
                Some(value.clone())
            }
            (Rule::Number(..), &Value::Integer(n)) => self.admit(&Value::Float(n as f64)),
            (Rule::Number(fits, _), &Value::Float(x)) if (x as f32).is_finite() && fits(x) => Some(x.into()),
            (Rule::ShareOrAuto, Value::String(_)) => Rule::Choice(&["auto"]).admit(value),
            (Rule::ShareOrAuto, _) => SHARE_OR_ALL.admit(value),
            (Rule::Targets, Value::String(names)) => self.admit(&Vec::from_iter(names.split(',')).into()),
            (Rule::Targets, Value::Array(names)) => {
                targets::canonical(&names.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?)
                    .map(Value::from)
            }
            (Rule::Device, Value::String(text)) => {
                let text = text.to_lowercase();
                Device::try_from(text.clone()).is_ok().then(|| text.into())
            }
            (Rule::Size, Value::String(text)) => Size::try_from(text.clone()).is_ok().then(|| value.clone()),
            (Rule::Format, _) => Rule::Choice(Format::names()).admit(value),
            (Rule::Choice(choices), Value::String(text)) => {
                choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)).map(|&choice| choice.into())
            }
            _ => None,
        }
    }

    /// What [`Self::admit`] allows, in words.
    pub fn wanted(&self) -> String {
        match self {
            Rule::Text => "a string that is not empty".into(),
            Rule::Texts => "a list of one or more names or files".into(),
            Rule::Sources => "a list of one or more hub ids, files or folders".into(),
            Rule::Quants => format!("one or more of {}", Quant::ALL.map(String::from).join(", ")),
            Rule::Prose => "a string".into(),
            Rule::Flag => "true or false".into(),
            Rule::Whole { least, most } => format!("a whole number from {least} to {most}"),
            Rule::Number(_, words) => (*words).into(),
            Rule::ShareOrAuto => format!("{}, or \"auto\"", SHARE_OR_ALL.wanted()),
            Rule::Targets => format!("one or more of {}", targets::listed()),
            Rule::Device => "one of auto, cpu, cuda, cuda:N, vulkan".into(),
            Rule::Size => "a size with its unit, such as \"22GiB\", \"20.5GB\" or \"900MiB\"".into(),
            Rule::Format => Rule::Choice(Format::names()).wanted(),
            Rule::Choice(choices) => format!("one of {}", choices.join(", ")),
        }
    }
}

pub(super) fn source_problem(table: &Value) -> Option<String> {
    table.clone().try_into().map_or_else(
        |error| Some(error.to_string().trim().replace('\n', " ")),
        |source: Source| source.problem(),
    )
}

fn admit_source(source: &Value) -> Option<Value> {
    let Value::Table(table) = source else { return Rule::Text.admit(source) };
    let admit = |(name, value): (&String, &Value)| match value {
        Value::String(_) => Some((name.clone(), Rule::Text.admit(value)?)),
        _ => Some((name.clone(), value.clone())),
    };
    table.iter().map(admit).collect::<Option<_>>().map(Value::Table)
}

/// No shell expands a `~` that stands in a file or after `--set key=`.
fn with_home(text: &str) -> String {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).to_string_lossy().into_owned(),
        _ => text.to_owned(),
    }
}
