use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use tooltune_chat::{Format, ModelFile, OllamaPrompt};
use tooltune_export::{Exported, Options, Prompting, Quant, Result, Tuning, export_gguf};
use tooltune_files::Batch;
use tooltune_weights::{Adapter, Architecture, Base, BuiltIn, Checkpoint, LoraPair, Projection, read_json};

use crate::reader::Gguf;

/// A model, and a scratch folder for its adapter and exports.
pub struct Fixture {
    pub model: PathBuf,
    pub system: &'static str,
    scratch: TempDir,
}

impl Fixture {
    /// A model that lies elsewhere and is only read.
    pub fn of(model: PathBuf) -> Self {
        Self { model, system: "", scratch: TempDir::new().unwrap() }
    }

    /// The built-in tiny Gemma 3 with these keys of its config replaced, and weights to match.
    pub fn tiny(changes: Value) -> Self {
        let scratch = TempDir::new().unwrap();
        let fixture = Self { model: scratch.path().join("model"), system: "", scratch };
        BuiltIn::named("tiny-gemma3").unwrap().write(&fixture.model).unwrap();
        fixture.edit("config.json", |config| {
            config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        });
        Checkpoint::random(fixture.architecture(), 0).write_weights(&fixture.model).unwrap();
        fixture
    }

    pub fn tiny_llama() -> Self {
        Self::tiny(json!({ "model_type": "llama", "architectures": ["LlamaForCausalLM"] }))
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut json = read_json(&self.model.join(name)).unwrap();
        edit(&mut json);
        fs::write(self.model.join(name), json.to_string()).unwrap();
    }

    pub fn architecture(&self) -> Architecture {
        Architecture::from_dir(&self.model).unwrap()
    }

    pub fn format(&self) -> Format {
        let read = |file| match file {
            ModelFile::Tokenizer => fs::read_to_string(self.model.join("tokenizer.json")),
            ModelFile::ChatTemplate => Ok(String::new()),
        };
        Format::detect(self.architecture().prompt_format.parse().unwrap(), read).unwrap()
    }

    /// The Go template for chats with no default system prompt.
    pub fn template(&self) -> String {
        let OllamaPrompt::Template(template) = self.format().ollama_prompt("") else {
            panic!("it has a renderer")
        };
        template
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Saves, under `adapter`, one that changes each weight by about a tenth of a typical weight.
    pub fn add_adapter(&self) -> Adapter {
        let (config, r) = (self.architecture(), 3);
        let mut noise = (0..).map(|n: u32| (f64::from(n).powi(2) * 0.37).sin() as f32 * 0.08);
        let mut pair = |projection| {
            let (outputs, inputs) = config.projection_shape(0, projection);
            LoraPair {
                a: noise.by_ref().take(r * inputs).collect(),
                b: noise.by_ref().take(outputs * r).collect(),
            }
        };
        let layers = (0..config.layers.len()).map(|_| Projection::ALL.map(&mut pair)).collect();
        let adapter = Adapter { r, alpha: 5.0, dropout: 0.0, layers };
        adapter.save(&self.path("adapter"), &config, "owner/base").unwrap();
        adapter
    }

    /// With a `base`, the saved adapter is merged.
    pub fn export_with(
        &self,
        base: Option<Base>,
        quants: &[Quant],
        progress: impl FnMut(u64, u64),
    ) -> Result<Exported> {
        let adapter_dir = &self.path("adapter");
        let options = Options {
            model_dir: &self.model,
            model_id: "owner/base",
            tuning: base.map(|base| Tuning { adapter_dir, base, step: None, id: "0123" }),
            prompting: Prompting { system: self.system, ..self.format().into() },
            quants,
            num_ctx: 4096,
            temperature: 0.0,
        };
        let mut batch = Batch::new(&self.path("export"), true);
        let exported = export_gguf(&options, &mut batch, progress)?;
        batch.commit()?;
        Ok(exported)
    }

    pub fn export(&self, base: Option<Base>, quant: Quant) -> Exported {
        self.export_with(base, &[quant], |_, _| {}).unwrap()
    }

    pub fn gguf(&self, base: Option<Base>) -> Gguf {
        Gguf::read(&self.export(base, Quant::F32).files[0].gguf)
    }
}

/// Changes a bf16 or f32 tensor of a safetensors file in place.
pub fn edit_tensor(path: &Path, name: &str, edit: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(path).unwrap();
    let data_start = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&bytes[8..data_start]).unwrap();
    let [start, end]: [usize; 2] = serde_json::from_value(header[name]["data_offsets"].clone()).unwrap();
    edit(&mut bytes[data_start..][start..end]);
    fs::write(path, bytes).unwrap();
}

pub fn file_names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &str) {
    let message = result.err().map(|error| error.to_string());
    assert!(message.as_ref().is_some_and(|text| text.contains(words)), "{words:?} is not in {message:?}");
}
