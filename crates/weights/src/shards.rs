//! The safetensors files of a model folder, seen as one set of tensors.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use safetensors::Dtype;
use serde::Deserialize;

use crate::bitsandbytes::{Packed, STATE};
use crate::tensor_file::{TensorFile, header};
use crate::weight::Naming;
use crate::{Architecture, Nf4Matrix, Norm, Result, Tensors, Weight, WeightsError, read_json};

pub(crate) const SINGLE_FILE: &str = "model.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The files that a `model.safetensors.index.json` names, sorted, each relative to the model's folder.
pub fn shard_files(index: &Path) -> Result<Vec<String>> {
    let files: BTreeSet<String> = read_json::<Index>(index)?.weight_map.into_values().collect();
    let stays_inside = |file: &str| {
        !file.is_empty() && Path::new(file).components().all(|part| matches!(part, Component::Normal(_)))
    };
    match files.iter().find(|file| !stays_inside(file)) {
        Some(file) => {
            Err(WeightsError::invalid(index, format!("the shard {file:?} lies outside the model's folder")))
        }
        None => Ok(files.into_iter().collect()),
    }
}

/// Opens a `model.safetensors` of the text model, in which [`Weight::all`] follow in f32 or else in bf16.
pub fn safetensors_header(architecture: &Architecture, f32: bool) -> Vec<u8> {
    let dtype = if f32 { Dtype::F32 } else { Dtype::BF16 };
    let entry =
        |weight: Weight| (weight.name(architecture, Naming::TEXT), weight.stored_shape(architecture), dtype);
    header(&[], Weight::all(architecture).into_iter().map(entry))
}

pub(crate) struct Shards {
    dir: PathBuf,
    files: Vec<TensorFile>,
    file_of: HashMap<String, usize>,
    architecture: Architecture,
    naming: Naming,
    packed: HashMap<Weight, Packed>,
}

impl Shards {
    /// Checks every tensor that `architecture` implies, so that a bad last shard is found before any work.
    pub fn open(dir: &Path, architecture: &Architecture) -> Result<Self> {
        let names = if dir.join(SINGLE_FILE).exists() {
            vec![SINGLE_FILE.to_owned()]
        } else if dir.join(INDEX_FILE).exists() {
            shard_files(&dir.join(INDEX_FILE))?
        } else {
            return Err(WeightsError::NoWeights { dir: dir.to_owned() });
        };
        let files = names.iter().map(|name| TensorFile::open(&dir.join(name))).collect::<Result<Vec<_>>>()?;

        let mut file_of = HashMap::new();
        for (index, file) in files.iter().enumerate() {
            for name in file.names() {
                if let Some(earlier) = file_of.insert(name.clone(), index) {
                    let problem = format!("{name} is in both {} and {}", names[earlier], names[index]);
                    return Err(WeightsError::invalid(&dir.join(INDEX_FILE), problem));
                }
            }
        }
        let has_embedding =
            |naming: &Naming| file_of.contains_key(&Weight::Embedding.name(architecture, *naming));
        let naming = Naming::ALL.into_iter().find(has_embedding).unwrap_or(Naming::TEXT);

        let mut shards = Self {
            dir: dir.to_owned(),
            files,
            file_of,
            architecture: architecture.clone(),
            naming,
            packed: HashMap::new(),
        };
        for weight in Weight::all(architecture) {
            let name = shards.name(weight);
            if shards.file_of.contains_key(&format!("{name}{STATE}")) {
                shards.packed.insert(weight, Packed::open(&shards, name, weight.shape(architecture))?);
            } else {
                shards.check(weight)?;
            }
        }
        shards.check_tied_head()?;
        Ok(shards)
    }

    fn name(&self, weight: Weight) -> String {
        weight.name(&self.architecture, self.naming)
    }

    fn check(&self, weight: Weight) -> Result<()> {
        let (file, name) = self.find(self.name(weight))?;
        file.check(&name, &weight.stored_shape(&self.architecture))
    }

    /// Some tools store a tied head twice, which is harmless. One that was trained apart must not be ignored.
    fn check_tied_head(&self) -> Result<()> {
        let architecture = &self.architecture;
        if !architecture.tie_word_embeddings || self.find(self.name(Weight::Head)).is_err() {
            return Ok(());
        }
        self.check(Weight::Head)?;
        let mut head = vec![0.0; architecture.vocab_size.min(256) * architecture.hidden_size];
        let mut embedding = head.clone();
        self.read(Weight::Head, 0, &mut head)?;
        self.read(Weight::Embedding, 0, &mut embedding)?;
        if head == embedding {
            return Ok(());
        }
        let problem = "it ties the head to the embedding, but the weights hold an lm_head that differs; \
                       set tie_word_embeddings to false";
        Err(WeightsError::invalid(&self.dir.join("config.json"), problem))
    }

    pub fn find(&self, name: String) -> Result<(&TensorFile, String)> {
        match self.file_of.get(&name) {
            Some(&index) => Ok((&self.files[index], name)),
            None => Err(WeightsError::MissingTensor { path: self.dir.clone(), name }),
        }
    }
}

impl Tensors for Shards {
    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<()> {
        match self.packed.get(&weight) {
            Some(packed) => packed.read(self, first, out),
            None => self.find(self.name(weight)).and_then(|(file, name)| file.read(&name, first, out)),
        }
    }

    fn nf4(&self, weight: Weight) -> Option<Result<Nf4Matrix>> {
        self.packed.get(&weight).map(|packed| packed.matrix(self))
    }

    fn has_layer(&self, layer: usize) -> bool {
        let first_norm = self.naming.module(layer, self.architecture.layers[0].norm(Norm::PreAttention));
        self.file_of.contains_key(&format!("{first_norm}.weight"))
    }
}
