//! Every config key: what it may hold, its default, and whether it bears on the trained weights.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail};
use strsim::{jaro_winkler, sorensen_dice};
use toml::Value;
use tooltune_data::Source;
use tooltune_export::Quant;

use super::Size;
use crate::device::Device;

pub struct Key {
    pub name: &'static str,
    rule: Rule,
    /// As it would be typed after `--set NAME=`.
    pub default: Option<&'static str>,
    /// Where a config lacks it, its value is chosen from the model and the data.
    pub is_chosen: bool,
    /// A run cannot go on after such a key has changed.
    pub shapes_result: bool,
}

enum Rule {
    Text,
    Texts,
    /// Texts, or tables that give a source its settings.
    Sources,
    Flag,
    Whole {
        least: i64,
        most: i64,
    },
    /// The test that a finite number must pass, and the same in words.
    Number(fn(f64) -> bool, &'static str),
    Device,
    Size,
    Choice(&'static [&'static str]),
    /// One or more, as a list or between commas.
    Quants,
    /// Any string, as it is typed.
    Prose,
}

const COUNT: Rule = Rule::Whole { least: 1, most: 1_000_000_000 };
const LENGTH: Rule = Rule::Whole { least: 2, most: 1 << 20 };
const POSITIVE: Rule = Rule::Number(|x| x as f32 > 0.0, "a number above 0");
const NOT_NEGATIVE: Rule = Rule::Number(|x| x >= 0.0, "a number that is 0 or more");
const SHARE: Rule = Rule::Number(|x| x >= 0.0 && (x as f32) < 1.0, "a share: at least 0 and below 1");
const SHARE_OR_ALL: Rule = Rule::Number(|x| (0.0..=1.0).contains(&x), "a share from 0 to 1");

const fn fixed(name: &'static str, rule: Rule, default: Option<&'static str>) -> Key {
    Key { name, rule, default, is_chosen: false, shapes_result: true }
}

const fn free(name: &'static str, rule: Rule, default: Option<&'static str>) -> Key {
    Key { name, rule, default, is_chosen: false, shapes_result: false }
}

const fn chosen(key: Key) -> Key {
    Key { is_chosen: true, ..key }
}

pub const KEYS: &[Key] = &[
    fixed("model.id", Rule::Text, None),
    chosen(fixed("model.base", Rule::Choice(&["nf4", "bf16"]), None)),
    chosen(fixed("model.format", Rule::Choice(&["gemma", "functiongemma", "chatml"]), None)),
    fixed("model.server", Rule::Choice(&["ollama", "llama-server"]), Some("ollama")),
    fixed("data.sources", Rule::Sources, Some("NousResearch/hermes-function-calling-v1")),
    fixed("data.eval_sources", Rule::Sources, None),
    fixed("data.tools", Rule::Text, None),
    fixed("data.ignore_keys", Rule::Texts, None),
    fixed("data.max_len", LENGTH, Some("4096")),
    fixed("data.max_example_len", LENGTH, None),
    fixed("data.holdout", SHARE, Some("0.02")),
    fixed("data.holdout_by", Rule::Choice(&["conversation", "tool"]), Some("conversation")),
    fixed("data.dedupe", Rule::Flag, Some("true")),
    free("data.strict", Rule::Flag, Some("false")),
    fixed("augment.distractors", SHARE_OR_ALL, Some("0.0")),
    fixed("augment.max_tools", Rule::Whole { least: 2, most: 512 }, Some("22")),
    fixed("augment.no_tool", SHARE_OR_ALL, Some("0.0")),
    fixed("augment.tool_removed", SHARE_OR_ALL, Some("0.0")),
    fixed("augment.rename", SHARE_OR_ALL, Some("0.0")),
    fixed("augment.prompt", Rule::Text, None),
    fixed("augment.prompt_sources", Rule::Texts, None),
    fixed("lora.r", Rule::Whole { least: 1, most: 1024 }, Some("16")),
    fixed("lora.alpha", POSITIVE, Some("32")),
    fixed("lora.dropout", SHARE, Some("0.05")),
    fixed("lora.init", Rule::Text, None),
    chosen(fixed("train.epochs", Rule::Whole { least: 1, most: 100_000 }, None)),
    fixed("train.max_steps", COUNT, None),
    chosen(fixed("train.lr", POSITIVE, None)),
    fixed("train.warmup", SHARE, Some("0.03")),
    fixed("train.weight_decay", NOT_NEGATIVE, Some("0.0")),
    fixed("train.clip_norm", NOT_NEGATIVE, Some("1.0")),
    chosen(fixed("train.batch_size", COUNT, None)),
    chosen(fixed("train.grad_accum", COUNT, None)),
    chosen(fixed("train.examples_per_step", COUNT, None)),
    chosen(free("train.eval_every", COUNT, None)),
    free("train.save_every", COUNT, Some("50")),
    free("train.keep_last", COUNT, Some("2")),
    fixed("train.seed", Rule::Whole { least: 0, most: i64::MAX }, Some("0")),
    free("train.device", Rule::Device, Some("auto")),
    fixed("train.precision", Rule::Choice(&["auto", "bf16", "f32"]), Some("auto")),
    free("train.share_prefixes", Rule::Flag, Some("true")),
    free("train.memory_limit", Rule::Size, None),
    free("train.out", Rule::Text, None),
    free("export.quant", Rule::Quants, Some("q8_0")),
    free("export.merge_into", Rule::Choice(&["trained", "original"]), Some("trained")),
    free("export.system", Rule::Prose, None),
    free(
        "export.temperature",
        Rule::Number(|x| (0.0..=100.0).contains(&x), "a number from 0 to 100"),
        Some("0.0"),
    ),
    free("export.context", LENGTH, None),
    free("eval.suites", Rule::Texts, Some("holdout")),
    free("eval.limit", COUNT, None),
    free("eval.max_tokens", Rule::Whole { least: 1, most: 1 << 16 }, Some("512")),
    free("chat.allow", Rule::Texts, None),
    free("chat.tagged_models", Rule::Texts, Some("*")),
    free("chat.fallback", Rule::Text, None),
    free("chat.max_rounds", COUNT, Some("8")),
    free("chat.max_tokens", Rule::Whole { least: 1, most: 1 << 16 }, Some("1024")),
    free("chat.tool_timeout", Rule::Whole { least: 1, most: 86_400 }, Some("30")),
    free("chat.max_result_bytes", COUNT, Some("4000")),
];

/// Keys that take the place of others.
pub const ALTERNATIVES: [(&str, &[&str]); 3] = [
    ("data.eval_sources", &["data.holdout"]),
    ("train.max_steps", &["train.epochs"]),
    ("train.examples_per_step", &["train.batch_size", "train.grad_accum"]),
];

/// What other trainers call our keys, where the spelling alone would point to a wrong one.
const SYNONYMS: [(&str, &str); 7] = [
    ("eval_steps", "train.eval_every"),
    ("learning_rate", "train.lr"),
    ("rank", "lora.r"),
    ("name", "model.id"),
    ("dataset", "data.sources"),
    ("output_dir", "train.out"),
    ("max_grad_norm", "train.clip_norm"),
];

impl Key {
    pub fn named(name: &str) -> Result<&'static Key> {
        KEYS.iter()
            .find(|key| key.name == name)
            .ok_or_else(|| anyhow!("unknown key `{name}`; the nearest known key is `{}`", nearest(name)))
    }

    /// Reads what follows `--set NAME=`: TOML, or else a bare string.
    pub fn parse(&self, typed: &str) -> Result<Value> {
        let value = match (&self.rule, typed.parse::<Value>()) {
            (Rule::Texts | Rule::Sources, Err(_)) if typed.starts_with(['[', '{']) => {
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

    /// Returns the value in its one spelling, so that equal settings compare as equal.
    pub fn check(&self, value: &Value) -> Result<Value> {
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

impl Rule {
    fn admit(&self, value: &Value) -> Option<Value> {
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
            (Rule::Device, Value::String(text)) => {
                let text = text.to_lowercase();
                Device::try_from(text.clone()).is_ok().then(|| text.into())
            }
            (Rule::Size, Value::String(text)) => Size::try_from(text.clone()).is_ok().then(|| value.clone()),
            (Rule::Choice(choices), Value::String(text)) => {
                choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)).map(|&choice| choice.into())
            }
            _ => None,
        }
    }

    fn wanted(&self) -> String {
        match self {
            Rule::Text => "a string that is not empty".into(),
            Rule::Texts => "a list of one or more names or files".into(),
            Rule::Sources => "a list of one or more hub ids, files or folders".into(),
            Rule::Quants => format!("one or more of {}", Quant::ALL.map(String::from).join(", ")),
            Rule::Prose => "a string".into(),
            Rule::Flag => "true or false".into(),
            Rule::Whole { least, most } => format!("a whole number from {least} to {most}"),
            Rule::Number(_, words) => (*words).into(),
            Rule::Device => "one of auto, cpu, cuda, cuda:N, vulkan".into(),
            Rule::Size => "a size with its unit, such as \"22GiB\", \"20.5GB\" or \"900MiB\"".into(),
            Rule::Choice(choices) => format!("one of {}", choices.join(", ")),
        }
    }
}

fn source_problem(table: &Value) -> Option<String> {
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

fn nearest(name: &str) -> &'static str {
    let name = name.to_lowercase();
    if let Some((_, key)) = SYNONYMS.iter().find(|(synonym, _)| *synonym == leaf(&name)) {
        return key;
    }
    // The part after the dot counts most: `train.max_len` is `data.max_len` in the wrong section.
    let likeness = |key: &str| {
        let (known, typed) = (leaf(key), leaf(&name));
        jaro_winkler(known, typed) + sorensen_dice(known, typed) + 0.2 * jaro_winkler(key, &name)
    };
    let names = KEYS.iter().map(|key| key.name);
    names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("there are keys")
}

fn leaf(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}
