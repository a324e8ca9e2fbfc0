use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;
use tooltune_weights::{Architecture, Checkpoint, Result};

/// No matrix of it fills whole NF4 blocks, and some have an odd number of weights.
pub fn odd_gemma() -> Value {
    json!({
        "model_type": "gemma3_text", "vocab_size": 41, "hidden_size": 39, "intermediate_size": 1777,
        "num_hidden_layers": 2, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 6,
    })
}

pub fn with(mut config: Value, changes: Value) -> Value {
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

pub fn parse(config: &Value) -> Result<Architecture> {
    Architecture::from_json(config, Path::new("config.json"))
}

/// A folder with the weights of `Checkpoint::random(config, 0)`.
pub fn model_folder(config: &Value) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
    Checkpoint::random(parse(config).unwrap(), 0).write_weights(dir.path()).unwrap();
    dir
}

#[track_caller]
pub fn assert_refused<T>(result: std::result::Result<T, impl Display>, words: &str) {
    let Err(error) = result else { panic!("expected an error with {words:?}") };
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}

#[derive(Clone)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn values<T: bytemuck::Pod>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.bytes)
    }
}

pub type Tensors = BTreeMap<String, Tensor>;

/// Reads with the safetensors crate, as `write_tensors` writes with it.
pub fn read_tensors(path: &Path) -> Tensors {
    let bytes = fs::read(path).unwrap();
    let own = |view: TensorView| Tensor {
        dtype: view.dtype(),
        shape: view.shape().into(),
        bytes: view.data().into(),
    };
    SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors()
        .into_iter()
        .map(|(name, view)| (name, own(view)))
        .collect()
}

pub fn write_tensors(path: &Path, tensors: &Tensors) {
    let views =
        tensors.iter().map(|(name, t)| (name, TensorView::new(t.dtype, t.shape.clone(), &t.bytes).unwrap()));
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

pub fn edit_tensors(path: &Path, edit: impl FnOnce(&mut Tensors)) {
    let mut tensors = read_tensors(path);
    edit(&mut tensors);
    write_tensors(path, &tensors);
}
