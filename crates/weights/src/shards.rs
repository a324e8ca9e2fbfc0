//! The safetensors files of a model folder, seen as one set of tensors.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::names::Naming;
use crate::tensor_file::TensorFile;
use crate::{ModelConfig, Result, Weight, WeightsError, read_json};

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

pub(crate) struct Shards {
    dir: PathBuf,
    files: Vec<TensorFile>,
    file_of: HashMap<String, usize>,
    naming: Naming,
}

impl Shards {
    /// Checks every tensor that `config` implies, so that a bad last shard is found before any work.
    pub fn open(dir: &Path, config: &ModelConfig) -> Result<Self> {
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
        let has_embedding = |naming: &Naming| file_of.contains_key(&Weight::Embedding.name(*naming));
        let naming = Naming::ALL.into_iter().find(has_embedding).unwrap_or(Naming::TEXT);

        let shards = Self { dir: dir.to_owned(), files, file_of, naming };
        Weight::all(config).into_iter().try_for_each(|weight| shards.check(weight, config))?;
        shards.check_tied_head(config)?;
        Ok(shards)
    }

    pub fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<()> {
        let (file, name) = self.find(weight)?;
        file.read(&name, first, out)
    }

    fn check(&self, weight: Weight, config: &ModelConfig) -> Result<()> {
        let (file, name) = self.find(weight)?;
        file.check(&name, &weight.stored_shape(config))
    }

    /// Some tools store a tied head twice, which is harmless. One that was trained apart must not be ignored.
    fn check_tied_head(&self, config: &ModelConfig) -> Result<()> {
        if !config.tie_word_embeddings || self.find(Weight::Head).is_err() {
            return Ok(());
        }
        self.check(Weight::Head, config)?;
        let mut head = vec![0.0; config.vocab_size.min(256) * config.hidden_size];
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

    fn find(&self, weight: Weight) -> Result<(&TensorFile, String)> {
        let name = weight.name(self.naming);
        match self.file_of.get(&name) {
            Some(&index) => Ok((&self.files[index], name)),
            None => Err(WeightsError::MissingTensor { path: self.dir.clone(), name }),
        }
    }
}
