//! Reads `config.json`, in the spellings of transformers 4 and 5.

use std::path::Path;
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Result, Rope, RopeScaling, WeightsError};

// The limits are far above any real model, and low enough that no product of sizes overflows.
pub(super) const MAX_SIZE: usize = 1 << 24;
pub(super) const MAX_COUNT: usize = 1 << 12;

/// `sections` are the places where the parameters may stand; the first one wins.
pub(super) fn read_rope(sections: &[Section], default_theta: f32) -> Result<Rope> {
    let with = |key: &str| *sections.iter().find(|section| section.has(key)).unwrap_or(&sections[0]);
    let number = |key: &str| with(key).positive(key, None);
    let kind = with("rope_type").get::<String>("rope_type")?.or(with("type").get("type")?);
    let fixed_at_one =
        if kind.as_deref() == Some("proportional") { "factor" } else { "partial_rotary_factor" };
    with(fixed_at_one).only(fixed_at_one, 1.0)?;
    let scaling = match kind.as_deref() {
        Some("proportional") => RopeScaling::Proportional { share: number("partial_rotary_factor")? },
        None | Some("default") => RopeScaling::None,
        Some("linear") => RopeScaling::Linear { factor: number("factor")? },
        Some("llama3") => RopeScaling::ByParts {
            factor: number("factor")?,
            low_freq_factor: number("low_freq_factor")?,
            high_freq_factor: number("high_freq_factor")?,
            original_context: number("original_max_position_embeddings")?,
        },
        Some(other) => return Err(sections[0].unsupported(format!("RoPE scaling of type {other:?}"))),
    };
    Ok(Rope { theta: with("rope_theta").positive("rope_theta", Some(default_theta))?, scaling })
}

/// One object of the file. A key set to null counts as absent.
#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    json: &'a Value,
    path: &'a Path,
}

impl<'a> Section<'a> {
    pub fn new(json: &'a Value, path: &'a Path) -> Self {
        Self { json, path }
    }

    pub fn has(self, key: &str) -> bool {
        !self.json[key].is_null()
    }

    pub fn child(self, key: &str) -> Self {
        Self { json: &self.json[key], path: self.path }
    }

    pub fn get<T: DeserializeOwned>(self, key: &str) -> Result<Option<T>> {
        if !(self.json.is_object() || self.json.is_null()) {
            return Err(self.invalid(format!("expected an object with keys such as {key}")));
        }
        serde::Deserialize::deserialize(&self.json[key]).map_err(|e| self.invalid(format!("{key}: {e}")))
    }

    pub fn required<T: DeserializeOwned>(self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(format!("{key} is missing")))
    }

    pub fn size(self, key: &str, default: usize, max: usize) -> Result<usize> {
        match self.get(key)?.unwrap_or(default) {
            size if (1..=max).contains(&size) => Ok(size),
            size => Err(self.invalid(format!("{key} is {size}, and must be from 1 to {max}"))),
        }
    }

    pub fn positive(self, key: &str, default: Option<f32>) -> Result<f32> {
        let value = match default {
            Some(default) => self.get(key)?.unwrap_or(default),
            None => self.required(key)?,
        };
        if value > 0.0 && value.is_finite() {
            Ok(value)
        } else {
            Err(self.invalid(format!("{key} is {value}, and must be a positive number")))
        }
    }

    /// One token id or a list of them.
    pub fn ids(self, key: &str) -> Result<Option<Vec<u32>>> {
        if self.json[key].is_array() { self.get(key) } else { Ok(self.get(key)?.map(|id| vec![id])) }
    }

    /// Refuses any value of `key` but the one that the engine implements.
    pub fn only(self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let (found, supported) = (&self.json[key], supported.into());
        let same_number = found.is_number() && found.as_f64() == supported.as_f64();
        if found.is_null() || *found == supported || same_number {
            Ok(())
        } else {
            Err(self.unsupported(format!("{key} = {found}")))
        }
    }

    /// For each layer, whether `layer_types` gives it a sliding window. `None` if that key is absent.
    pub fn sliding_layer_types(self, layers: usize) -> Result<Option<Vec<bool>>> {
        let Some(types) = self.get::<Vec<String>>("layer_types")? else { return Ok(None) };
        if types.len() != layers {
            return Err(self.invalid(format!("layer_types has {} entries for {layers} layers", types.len())));
        }
        let is_sliding = |layer_type: &String| match layer_type.as_str() {
            "sliding_attention" => Ok(true),
            "full_attention" => Ok(false),
            other => Err(self.unsupported(format!("the layer type {other:?}"))),
        };
        types.iter().map(is_sliding).collect::<Result<_>>().map(Some)
    }

    /// The modules that `quantization_config` leaves unquantized. Only NF4 with double quantization is accepted.
    pub fn bitsandbytes_skips(self) -> Result<Vec<String>> {
        let quantization = self.child("quantization_config");
        for (key, readable) in [
            ("load_in_4bit", Value::from(true)),
            ("bnb_4bit_quant_type", "nf4".into()),
            ("bnb_4bit_use_double_quant", true.into()),
        ] {
            if quantization.json[key] != readable {
                return Err(WeightsError::Unsupported {
                    path: self.path.to_owned(),
                    feature: format!("weights that are already quantized, without {key} = {readable}"),
                    advice: "use the bf16 original, or a copy that bitsandbytes saved in NF4 with double quantization",
                });
            }
        }
        Ok(quantization.get("llm_int8_skip_modules")?.unwrap_or_default())
    }

    pub fn invalid(self, problem: impl ToString) -> WeightsError {
        WeightsError::invalid(self.path, problem)
    }

    pub fn unsupported(self, feature: String) -> WeightsError {
        static ADVICE: LazyLock<String> =
            LazyLock::new(|| format!("choose a dense model of {}", super::names()));
        WeightsError::Unsupported { path: self.path.to_owned(), feature, advice: &ADVICE }
    }
}
