//! Every config key: its help, its type, the values that it allows, its default, and whether a resumed run may change it.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};
use tooltune_chat::{Format, Server};
use tooltune_data::{HoldoutBy, Share, Source};
use tooltune_export::Quant;
use tooltune_train::Decay;
use tooltune_weights::{Base, Projection};

use super::declare::{Key, Section, fixed, free, sections};
use super::device::{Device, Precision};
use super::rule::{
    COUNT, COUNT_OR_NONE, LENGTH, NOT_NEGATIVE, POSITIVE, Rule, SHARE, SHARE_OR_ALL, TEMPERATURE, TOKENS,
    WEIGHT,
};
use super::size::Size;
use super::targets::projections;

sections! {
    [model] ModelSection {
        /// A folder, `owner/name` or `owner/name@revision` on the hub
        id: String = fixed(Rule::Text),
        /// How the frozen weights are held
        base: Option<Base> = fixed(Rule::Choice(&["nf4", "bf16"])).or_chosen(),
        /// The prompt format
        format: Option<Format> = fixed(Rule::Format).or_chosen(),
        /// Keep the data's reasoning, and teach and serve the model with thinking on
        thinking: bool = fixed(Rule::Flag).or("false"),
        /// Whose spelling of tools and order of arguments the model learns
        server: Server = fixed(Rule::Choice(&["ollama", "llama-server"])).or("ollama"),
    }

    [data] DataSection {
        /// Hub ids, files, folders or `builtin:NAME`, each alone or in a table of settings
        #[serde(deserialize_with = "sources")]
        sources: Vec<Source> = fixed(Rule::Sources).or("NousResearch/hermes-function-calling-v1"),
        /// Sources to hold out, in place of `holdout`
        #[serde(default, deserialize_with = "sources")]
        eval_sources: Vec<Source> = fixed(Rule::Sources),
        /// The tools of rows that list none
        tools: Option<String> = fixed(Rule::Text),
        /// Keys and columns that count as absent
        #[serde(default)]
        ignore_keys: Vec<String> = fixed(Rule::Texts),
        /// Tokens in a pack
        max_len: usize = fixed(LENGTH).or("4096"),
        /// Examples over `max_len` and up to this get a pack of their own
        max_example_len: Option<usize> = fixed(LENGTH),
        /// The share of the examples that is kept out of training
        holdout: f64 = fixed(SHARE).or("0.02"),
        /// What is held out whole
        holdout_by: HoldoutBy = fixed(Rule::Choice(&["conversation", "tool"])).or("conversation"),
        /// Drop repeats, prefixes of other rows, and near-copies of held-out rows
        dedupe: bool = fixed(Rule::Flag).or("true"),
        /// Fail if a row fails a check
        strict: bool = free(Rule::Flag).or("false"),
    }

    [augment] AugmentSection {
        /// The share of the rows that gets more tools
        distractors: f64 = fixed(SHARE_OR_ALL).or("0.0"),
        /// The most tools that a row with distractors has
        max_tools: usize = fixed(Rule::Whole { least: 2, most: 512 }).or("22"),
        /// The share that also gets a request that needs no tool
        #[serde(deserialize_with = "share")]
        no_tool: Share = fixed(Rule::ShareOrAuto).or("auto"),
        /// The share that also gets a request without the tool for it
        #[serde(deserialize_with = "share")]
        tool_removed: Share = fixed(Rule::ShareOrAuto).or("auto"),
        /// The share that is also asked without a required value
        #[serde(deserialize_with = "share")]
        value_withheld: Share = fixed(Rule::ShareOrAuto).or("auto").formerly("0.0"),
        /// The share whose tools and parameters are renamed
        rename: f64 = fixed(SHARE_OR_ALL).or("0.0"),
        /// The share whose prompt only names its tools
        names_only: f64 = fixed(SHARE).or("0.0"),
        /// A system prompt and tools to put before the rows
        prompt: Option<String> = fixed(Rule::Text),
        /// Those of `data.sources` that get the prompt
        #[serde(default)]
        prompt_sources: Vec<String> = fixed(Rule::Texts),
    }

    [lora] LoraSection {
        /// The adapters' rank
        r: usize = fixed(Rule::Whole { least: 1, most: 1024 }).or("16"),
        /// The adapters' output is scaled by `alpha / r`
        alpha: f32 = fixed(POSITIVE).or("32"),
        /// Dropout on the adapters' input
        dropout: f32 = fixed(SHARE).or("0.05"),
        /// The projections that get adapters
        #[serde(deserialize_with = "projections")]
        targets: Vec<Projection> = fixed(Rule::Targets).or("all-linear"),
        /// The folder of an adapter of rank `r` to start from
        init: Option<PathBuf> = fixed(Rule::Text),
    }

    [train] TrainSection {
        /// Passes over the data
        epochs: Option<usize> = fixed(Rule::Whole { least: 1, most: 100_000 }).or_chosen(),
        /// The number of steps, in place of `epochs`
        max_steps: Option<usize> = fixed(COUNT),
        /// The peak learning rate
        lr: Option<f64> = fixed(POSITIVE).or_chosen(),
        /// How the rate goes on after the warm-up
        schedule: Decay = fixed(Rule::Choice(&["cosine", "linear", "constant"])).or("cosine"),
        /// The share of the steps over which the rate rises
        warmup: f64 = fixed(SHARE).or("0.03"),
        /// AdamW's weight decay
        weight_decay: f64 = fixed(NOT_NEGATIVE).or("0.0"),
        /// The limit on the gradient's global norm; 0 for none
        clip_norm: f32 = fixed(NOT_NEGATIVE).or("1.0"),
        /// A step holds `batch_size * grad_accum` packs, if either is set
        batch_size: Option<usize> = fixed(COUNT).or_chosen(),
        /// Gradient accumulation: the batches in a step
        grad_accum: Option<usize> = fixed(COUNT).or_chosen(),
        /// Examples in a step, in place of `batch_size` and `grad_accum`
        examples_per_step: Option<usize> = fixed(COUNT).or_chosen(),
        /// The examples with one tool list that go into a step together
        examples_per_tool_list: usize = fixed(COUNT).or("4").formerly("1"),
        /// How many times a reply's first token, and each token of a call, counts in the loss
        decision_weight: f32 = fixed(WEIGHT).or("16").formerly("1"),
        /// Steps between measurements on the holdout
        eval_every: Option<usize> = free(COUNT).or_chosen(),
        /// The most held-out questions that a measurement asks; 0 for the loss alone
        eval_questions: usize = fixed(COUNT_OR_NONE).or("256").formerly("0"),
        /// End with the checkpoint of the best held-out accuracy, rather than the last
        keep_best: bool = free(Rule::Flag).or("true"),
        /// Stop after this many measurements in a row without a higher accuracy
        patience: Option<usize> = free(COUNT),
        /// Steps between checkpoints
        save_every: usize = free(COUNT).or("50"),
        /// Checkpoints to keep
        keep_last: usize = free(COUNT).or("2"),
        /// Seeds the holdout, augmentation, the order of the data, the adapters and dropout
        seed: u64 = fixed(Rule::Whole { least: 0, most: i64::MAX }).or("0"),
        /// `auto`, `cpu`, `cuda`, `cuda:N` or `vulkan`
        device: Device = free(Rule::Device).or("auto"),
        /// `bf16` or `f32`; `auto` means `bf16`
        precision: Precision = fixed(Rule::Choice(&["auto", "bf16", "f32"])).or("auto"),
        /// Compute once the prefix that several examples of a step share
        share_prefixes: bool = free(Rule::Flag).or("true"),
        /// The most memory of the device to plan for, with its unit
        memory_limit: Option<Size> = free(Rule::Size),
        /// The run folder
        #[serde(default)]
        out: PathBuf = free(Rule::Text),
    }

    [preference] PreferenceSection {
        /// Where the pairs of the preference stage come from
        pairs: Pairs = fixed(Rule::Choice(&["rows", "none"])).or("rows").formerly("none"),
        /// DPO's beta, which scales the margin between a chosen and a rejected answer
        beta: f64 = fixed(POSITIVE).or("0.1"),
        /// The weight of the chosen answers' cross entropy in the loss
        likelihood: f64 = fixed(NOT_NEGATIVE).or("1.0"),
        /// The stage's peak learning rate
        lr: Option<f64> = fixed(POSITIVE),
        /// Passes over the pairs
        epochs: usize = fixed(Rule::Whole { least: 1, most: 100_000 }).or("1"),
        /// Pairs in a step
        pairs_per_step: usize = fixed(COUNT).or("8"),
    }

    [export] ExportSection {
        /// One or more of the types, as a list or between commas
        #[serde(deserialize_with = "quants")]
        quant: Vec<Quant> = free(Rule::Quants).or("q8_0"),
        /// The weights as training held them, or the `original` ones
        merge_into: MergeInto = free(Rule::Choice(&["trained", "original"])).or("trained"),
        /// The system prompt of chats that bring none
        system: Option<String> = free(Rule::Prose),
        /// How the export is decoded and evaluated
        temperature: f32 = free(TEMPERATURE).or("0.0"),
        /// Ollama's context, up to the model's own limit
        context: Option<usize> = free(LENGTH),
    }

    [eval] EvalSection {
        /// The suites that `tune eval` and `tune run` ask
        suites: Vec<String> = free(Rule::Texts).or("holdout"),
        /// Ask only the first questions of each suite
        limit: Option<usize> = free(COUNT),
        /// The longest answer
        max_tokens: usize = free(TOKENS).or("512"),
    }

    [chat] ChatSection {
        /// Patterns of the tools that `tune chat` runs without asking
        #[serde(default)]
        allow: Vec<String> = free(Rule::Texts),
        /// Patterns of the models that may get their tools as tagged text
        tagged_models: Vec<String> = free(Rule::Texts).or("*"),
        /// The model that takes over
        fallback: Option<String> = free(Rule::Text),
        /// Turns of calls that each model gets for one request
        max_rounds: usize = free(COUNT).or("8"),
        /// The longest answer
        max_tokens: usize = free(TOKENS).or("1024"),
        /// Seconds that a call may take
        tool_timeout: u64 = free(Rule::Whole { least: 1, most: 86_400 }).or("30"),
        /// How much of a result the model gets
        max_result_bytes: usize = free(COUNT).or("4000"),
    }
}

/// Each key here, where it is set, takes the place of the keys beside it.
pub(super) const ALTERNATIVES: [(Key, &[Key]); 3] = [
    (key::data::eval_sources, &[key::data::holdout]),
    (key::train::max_steps, &[key::train::epochs]),
    (key::train::examples_per_step, &[key::train::batch_size, key::train::grad_accum]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MergeInto {
    /// The weights as training held them.
    Trained,
    Original,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pairs {
    /// The data's preference rows, if it has any.
    Rows,
    None,
}

fn share<'de, D: Deserializer<'de>>(value: D) -> Result<Share, D::Error> {
    Ok(toml::Value::deserialize(value)?.as_float().map_or(Share::Auto, Share::Given))
}

/// A source is a name, or a table with its settings.
fn sources<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Source>, D::Error> {
    let source = |item: toml::Value| match item.as_str() {
        Some(name) => Ok(name.into()),
        None => item.try_into().map_err(serde::de::Error::custom),
    };
    Vec::deserialize(list)?.into_iter().map(source).collect()
}

fn quants<'de, D: Deserializer<'de>>(names: D) -> Result<Vec<Quant>, D::Error> {
    String::deserialize(names)?
        .split(',')
        .map(|name| name.parse().map_err(serde::de::Error::custom))
        .collect()
}
