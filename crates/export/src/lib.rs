//! Turns a base model and an adapter into what Ollama and llama.cpp serve: one GGUF file and a Modelfile.

mod architecture;
mod error;
mod gguf;
mod licence;
mod merge;
mod modelfile;
mod quant;
mod vocabulary;

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use tooltune_chat::Format;
use tooltune_weights::{Adapter, Base, Checkpoint, ModelConfig, PendingFile, write_file};

pub use error::{ExportError, Result};
pub use licence::LICENCE_FILES;
pub use quant::Quant;

use gguf::{Metadata, TensorInfo};
use merge::{Merge, Tensor};

#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The base model's `config.json`, safetensors, `tokenizer.json` and any of [`LICENCE_FILES`].
    pub model_dir: &'a Path,
    /// What the licence notice calls the base model.
    pub model_id: &'a str,
    /// `None` exports the base model as it was published.
    pub tuning: Option<Tuning<'a>>,
    pub format: Format,
    pub quant: Quant,
    /// The context that Ollama allots. It is cut to the model's own limit.
    pub num_ctx: usize,
    /// Created if it is missing.
    pub out_dir: &'a Path,
}

#[derive(Clone, Copy, Debug)]
pub struct Tuning<'a> {
    pub adapter_dir: &'a Path,
    /// What the adapter was trained against, and so what it is merged into.
    pub base: Base,
}

#[derive(Clone, Debug)]
pub struct Exported {
    /// `model-<quant>.gguf`, or `base-<quant>.gguf` without an adapter.
    pub gguf: PathBuf,
    pub modelfile: PathBuf,
    /// The size of the GGUF file.
    pub bytes: u64,
    /// Matrices stored as f16 because their rows are no whole number of the chosen type's blocks.
    pub fallback_tensors: usize,
}

/// Tells whether servers could run this model, from `config.json` and `tokenizer.json` alone. It takes under
/// a second, so ask before downloading weights or training.
pub fn check_exportable(model_dir: &Path, format: Format) -> Result<()> {
    describe(model_dir, &ModelConfig::from_dir(model_dir)?, format).map(drop)
}

/// Writes the GGUF file and then its Modelfile, each whole or not at all.
/// `progress` gets the bytes written and the bytes in all.
pub fn export_gguf(options: &Options, progress: impl FnMut(u64, u64)) -> Result<Exported> {
    let checkpoint = Checkpoint::open(options.model_dir)?;
    let config = checkpoint.config();
    let licence = licence::notice(options, config.family)?;
    let mut metadata = describe(options.model_dir, config, options.format)?;
    metadata.put("general.file_type", options.quant.file_type());
    metadata.put("general.quantization_version", quant::VERSION);

    let load = |tuning: Tuning| Adapter::load(tuning.adapter_dir, config).map(|found| (found, tuning.base));
    let merge = Merge { checkpoint: &checkpoint, tuning: options.tuning.map(load).transpose()? };
    let tensors = architecture::tensors(config, options.quant);

    let stem = if options.tuning.is_some() { "model" } else { "base" };
    let file_name = format!("{stem}-{}.gguf", options.quant);
    let gguf = options.out_dir.join(&file_name);
    let bytes = write_gguf(&gguf, metadata, &tensors, &merge, progress)?;

    let modelfile = options.out_dir.join("Modelfile");
    let num_ctx = options.num_ctx.min(config.max_position_embeddings);
    write_file(&modelfile, modelfile::text(&file_name, options.format, num_ctx, &licence).as_bytes())?;

    let fell_back = |info: &TensorInfo| info.shape.len() == 2 && info.quant != options.quant;
    let fallback_tensors = tensors.iter().filter(|tensor| fell_back(&tensor.info)).count();
    Ok(Exported { gguf, modelfile, bytes, fallback_tensors })
}

fn describe(model_dir: &Path, config: &ModelConfig, format: Format) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    architecture::describe(config, &mut metadata)
        .map_err(|reason| ExportError::Unservable { path: model_dir.join("config.json"), reason })?;
    vocabulary::describe(&model_dir.join("tokenizer.json"), config, format, &mut metadata)?;
    Ok(metadata)
}

/// Returns the file's size. Threads encode a few blocks of rows each, which are written before the next few.
fn write_gguf(
    path: &Path,
    metadata: Metadata,
    tensors: &[Tensor],
    merge: &Merge,
    mut progress: impl FnMut(u64, u64),
) -> Result<u64> {
    let (header, total) = gguf::header(metadata, tensors.iter().map(|tensor| &tensor.info));
    PendingFile::remove_abandoned(path);
    let mut file = PendingFile::create(path)?;
    let mut written = 0;
    let mut write = |bytes: &[u8]| -> Result<()> {
        file.write(bytes)?;
        written += bytes.len() as u64;
        if !bytes.is_empty() {
            progress(written, total);
        }
        Ok(())
    };
    write(&header)?;
    drop(header);

    for tensor in tensors {
        let TensorInfo { name, quant, .. } = &tensor.info;
        let rows = merge.rows_of(tensor)?;
        for batch in tensor.blocks().chunks(4 * rayon::current_num_threads()) {
            let encode = |block| {
                let out_of_range = || ExportError::OutOfRange { tensor: name.clone(), quant: *quant };
                quant.encode(&rows.read(block)?).ok_or_else(out_of_range)
            };
            let encoded = batch.par_iter().cloned().map(encode).collect::<Result<Vec<_>>>()?;
            encoded.iter().try_for_each(|bytes| write(bytes))?;
        }
        write(tensor.info.padding())?;
    }
    file.commit()?;
    Ok(total)
}
