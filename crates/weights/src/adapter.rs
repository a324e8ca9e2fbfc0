//! LoRA adapters in PEFT's layout: `adapter_config.json` and `adapter_model.safetensors`.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::Dtype;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::files::write_json;
use crate::tensor_file::{Stored, TensorFile, write_tensors};
use crate::weight::Naming;
use crate::{Architecture, Module, Projection, Result, WeightsError, foreign_adapter, read_json};

const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";
pub const ADAPTER_FILES: [&str; 2] = [CONFIG_FILE, WEIGHTS_FILE];
/// What `torch.compile` adds to the path of each module that it wraps.
const COMPILED: &str = "_orig_mod.";

/// The version lies in the safetensors metadata, since PEFT warns of any unknown key in its config.
const VERSION_KEY: &str = "tooltune_adapter_version";
const VERSION: u32 = 1;

/// PEFT options under which an adapter is something other than `W + scale * B A`. So are its variants, which it
/// names `use_*` and `*_config`.
const CHANGES_MEANING: [&str; 8] = [
    "lora_bias",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
    "modules_to_save",
    "trainable_token_indices",
    "target_parameters",
];
const HARMLESS_VARIANTS: [&str; 2] = ["eva_config", "runtime_config"];
/// The modules of a multimodal model that text never passes through.
const MEDIA_MODULES: [&str; 5] =
    [".vision_tower.", ".multi_modal_projector.", ".audio_tower.", ".embed_vision.", ".embed_audio."];

#[derive(Clone, Debug, PartialEq)]
pub struct Adapter {
    pub r: usize,
    pub alpha: f32,
    pub dropout: f32,
    /// Each layer's pairs, in the order of [`Projection::ALL`]. A projection that the layer lacks has an empty pair.
    pub layers: Vec<[LoraPair; 7]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoraPair {
    /// `[r, in]`, row-major.
    pub a: Vec<f32>,
    /// `[out, r]`, row-major.
    pub b: Vec<f32>,
}

#[derive(Deserialize)]
struct PeftConfig {
    peft_type: String,
    r: u16,
    lora_alpha: f32,
    #[serde(default)]
    lora_dropout: f32,
    #[serde(default)]
    use_rslora: bool,
    base_model_name_or_path: Option<String>,
    #[serde(flatten)]
    options: Map<String, Value>,
}

impl Adapter {
    /// What `B A` is multiplied by.
    pub fn scale(&self) -> f32 {
        self.alpha / self.r as f32
    }

    /// Checks that there is a pair of the right size for every projection of the model.
    pub fn check(&self, architecture: &Architecture) -> Result<()> {
        let (found, expected) = (self.layers.len(), architecture.layers.len());
        if found != expected {
            return Err(WeightsError::AdapterMismatch(format!("it has {found} layers, not {expected}")));
        }
        for (layer, module) in projections(architecture) {
            let pair = &self.layers[layer][module.role as usize];
            let (outputs, inputs) = architecture.projection_shape(layer, module.role);
            if self.r == 0 || pair.a.len() != self.r * inputs || pair.b.len() != outputs * self.r {
                return Err(WeightsError::AdapterMismatch(format!(
                    "layer {layer}'s {} is not a pair of rank {} for {outputs} x {inputs} weights",
                    module.checkpoint, self.r
                )));
            }
        }
        Ok(())
    }

    /// Writes both files into `dir`, each whole or not at all. Equal adapters give equal bytes.
    pub fn save(&self, dir: &Path, architecture: &Architecture, base_model_id: &str) -> Result<()> {
        self.check(architecture)?;
        let naming = if architecture.multimodal { Naming::LOADED_MULTIMODAL } else { Naming::TEXT };
        let mut tensors = Vec::new();
        for (layer, module) in projections(architecture) {
            let pair = &self.layers[layer][module.role as usize];
            let halves = halves(architecture, naming, layer, module, self.r);
            for ((name, shape), values) in halves.into_iter().zip([&pair.a, &pair.b]) {
                let bytes = bytemuck::cast_slice(values);
                tensors.push(Stored { name, shape, dtype: Dtype::F32, bytes });
            }
        }
        write_tensors(&dir.join(WEIGHTS_FILE), &[(VERSION_KEY, &VERSION.to_string())], &tensors)?;
        write_json(&dir.join(CONFIG_FILE), &self.peft_config(architecture, base_model_id))
    }

    /// The model that the adapter in `dir` says it was trained on.
    pub fn base_model(dir: &Path) -> Result<Option<String>> {
        foreign_adapter::refuse_layout(dir)?;
        Ok(read_peft_config(&dir.join(CONFIG_FILE))?.base_model_name_or_path.filter(|name| !name.is_empty()))
    }

    /// Reads an adapter of ours or PEFT's. Every tensor must have its projection: an adapter that is silently
    /// applied in part looks like one that learned little. A projection that PEFT left alone gets zeros.
    pub fn load(dir: &Path, architecture: &Architecture) -> Result<Self> {
        foreign_adapter::refuse_layout(dir)?;
        let path = dir.join(WEIGHTS_FILE);
        let file = TensorFile::open(&path)?;
        check_version(&file, &path)?;
        let peft = read_peft_config(&dir.join(CONFIG_FILE))?;
        let r = usize::from(peft.r);

        let is_text = |name: &String| !MEDIA_MODULES.iter().any(|module| name.contains(module));
        let names = file.names().into_iter().filter(is_text);
        // Each name as it is stored, by the name that PEFT would give it.
        let present = BTreeMap::from_iter(names.map(|stored| (stored.replace(COMPILED, ""), stored)));
        present.keys().try_for_each(|name| foreign_adapter::refuse_tensor(dir, name))?;
        if present.is_empty() {
            return Err(WeightsError::invalid(&path, "it adapts nothing in the text model"));
        }
        let under = |naming: &Naming| {
            let prefix = format!("base_model.model.{}layers.", naming.body);
            present.keys().any(|name| name.starts_with(&prefix))
        };
        let naming = Naming::ALL.into_iter().find(under).unwrap_or(Naming::TEXT);
        let wanted: Vec<_> = projections(architecture)
            .map(|(layer, module)| (layer, module.role, halves(architecture, naming, layer, module, r)))
            .collect();
        let mut unmatched = present.clone();
        for (name, _) in wanted.iter().flat_map(|(.., halves)| halves) {
            unmatched.remove(name);
        }
        if let Some((_, name)) = unmatched.pop_first() {
            return Err(WeightsError::UnmatchedTensor { path, name });
        }

        let mut layers = vec![<[LoraPair; 7]>::default(); architecture.layers.len()];
        for (layer, projection, halves) in &wanted {
            let pair = &mut layers[*layer][*projection as usize];
            let is_adapted = file.metadata(VERSION_KEY).is_some()
                || halves.iter().any(|(name, _)| present.contains_key(name));
            for (values, (name, shape)) in [&mut pair.a, &mut pair.b].into_iter().zip(halves) {
                let name = present.get(name).unwrap_or(name);
                is_adapted.then(|| file.check(name, shape)).transpose()?;
                *values = vec![0.0; shape.iter().product()];
                is_adapted.then(|| file.read(name, 0, values)).transpose()?;
            }
        }
        // rsLoRA divides by the root of the rank.
        let alpha = if peft.use_rslora { peft.lora_alpha * (r as f32).sqrt() } else { peft.lora_alpha };
        Ok(Self { r, alpha, dropout: peft.lora_dropout, layers })
    }

    fn peft_config(&self, architecture: &Architecture, base_model_id: &str) -> Value {
        let mut modules = Vec::new();
        for name in projections(architecture).filter_map(|(_, module)| module.checkpoint.rsplit('.').next()) {
            if !modules.contains(&name) {
                modules.push(name);
            }
        }
        // Bare module names would match the vision tower too.
        let target_modules = match architecture.multimodal {
            true => json!(format!(r".*language_model\..*\.({})", modules.join("|"))),
            false => json!(modules),
        };
        // Through text, so that 0.05 is not written as 0.05000000074505806, nor 32 as 32.0.
        let number = |value: f32| value.to_string().parse::<Value>().unwrap_or_default();
        json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model_id,
            "r": self.r,
            "lora_alpha": number(self.alpha),
            "lora_dropout": number(self.dropout),
            "target_modules": target_modules,
            "bias": "none",
            "inference_mode": true,
        })
    }
}

/// Every projection of the model, with the number of its layer.
fn projections(architecture: &Architecture) -> impl Iterator<Item = (usize, &Module<Projection>)> {
    let layers = architecture.layers.iter().enumerate();
    layers.flat_map(|(index, layer)| layer.projections.iter().map(move |module| (index, module)))
}

/// The names and shapes of a projection's A and B.
fn halves(
    architecture: &Architecture,
    naming: Naming,
    layer: usize,
    module: &Module<Projection>,
    r: usize,
) -> [(String, Vec<usize>); 2] {
    let (outputs, inputs) = architecture.projection_shape(layer, module.role);
    let module = format!("base_model.model.{}", naming.module(layer, module));
    [
        (format!("{module}.lora_A.weight"), vec![r, inputs]),
        (format!("{module}.lora_B.weight"), vec![outputs, r]),
    ]
}

fn check_version(file: &TensorFile, path: &Path) -> Result<()> {
    // PEFT's own files have no format version.
    match file.metadata(VERSION_KEY).map(str::parse) {
        None | Some(Ok(..=VERSION)) => Ok(()),
        Some(Ok(found)) => {
            Err(WeightsError::NewerVersion { path: path.to_owned(), found, supported: VERSION })
        }
        Some(Err(_)) => Err(WeightsError::invalid(path, format!("{VERSION_KEY} is not a number"))),
    }
}

fn read_peft_config(path: &Path) -> Result<PeftConfig> {
    let unsupported = |feature: String| WeightsError::Unsupported {
        path: path.to_owned(),
        feature,
        advice: "use a plain LoRA adapter, or merge this one with PEFT first",
    };
    let peft: PeftConfig = read_json(path)?;
    if peft.peft_type != "LORA" {
        return Err(unsupported(format!("peft_type {:?}", peft.peft_type)));
    }
    if peft.r == 0 || !peft.lora_alpha.is_finite() || !(0.0..1.0).contains(&peft.lora_dropout) {
        let problem = "r must be at least 1, lora_alpha finite, and lora_dropout from 0 to below 1";
        return Err(WeightsError::invalid(path, problem));
    }
    for (key, value) in &peft.options {
        let is_set = ![Value::Null, json!(false), json!({}), json!([])].contains(value);
        // PiSSA, OLoRA and their kin move part of the base into the adapter.
        let changed_base = key == "init_lora_weights"
            && value.as_str().is_some_and(|method| !["gaussian", "eva", "orthogonal"].contains(&method));
        let is_variant = (key.starts_with("use_") || key.ends_with("_config"))
            && !HARMLESS_VARIANTS.contains(&key.as_str());
        if changed_base || is_set && (is_variant || CHANGES_MEANING.contains(&key.as_str())) {
            return Err(unsupported(format!("{key} = {value}")));
        }
    }
    Ok(peft)
}
