//! One pass over the weights, which fills a GGUF file for each quant.

use std::path::PathBuf;

use serde::Serialize;
use tooltune_chat::Server;
use tooltune_files::Batch;
use tooltune_weights::{Architecture, Weight};

use crate::encoding::{self, Encoding};
use crate::gguf::{GgufWriter, Metadata, TensorInfo};
use crate::merge::Merge;
use crate::{
    ADAPTER_KEY, ExportError, Modelfile, Options, Prompting, Quant, Result, describe, layout, require_room,
};

#[derive(Clone, Debug)]
pub struct Exported {
    /// The GGUF files, in the order of [`Options::quants`].
    pub files: Vec<ExportedFile>,
    /// The Modelfile's path; `None` for a model that learned llama-server's prompt, which Ollama cannot send.
    pub modelfile_path: Option<PathBuf>,
    pub modelfile: Modelfile,
    /// The marker that ends a turn, if it is no token of its own. A GGUF file cannot say to stop there.
    pub stop_text: Option<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ExportedFile {
    pub gguf: PathBuf,
    pub quant: Quant,
    pub bytes: u64,
    /// Matrices that take more bits, because their rows are no whole number of blocks.
    pub fallback_tensors: usize,
}

/// Adds the GGUF files and the Modelfile to `batch`. `progress` gets the bytes written and the bytes in all.
pub fn export_gguf(
    options: &Options,
    batch: &mut Batch,
    mut progress: impl FnMut(u64, u64),
) -> Result<Exported> {
    let (merge, quants, variant) = (Merge::open(options)?, options.quants, options.variant());
    let architecture = merge.architecture();
    let modelfile = Modelfile::new(options, architecture)?;
    let (mut metadata, specials) = describe(options.model_dir, architecture, options.prompting)?;
    add_serving_keys(options, &mut metadata);

    let pending =
        quants.iter().map(|&quant| batch.create(&variant.gguf(quant))).collect::<Result<Vec<_>, _>>()?;
    require_room(batch.dir(), quants.iter().map(|quant| quant.bytes(architecture) + metadata.len()).sum())?;
    let create = |(&quant, file): (&Quant, _)| {
        let mut metadata = metadata.clone();
        metadata.put("general.file_type", quant.file_type());
        GgufWriter::create(file, metadata, &table(architecture, quant))
    };
    let mut writers = quants.iter().zip(pending).map(create).collect::<Result<Vec<_>, _>>()?;
    drop(metadata);

    let total = writers.iter().map(|writer| writer.bytes).sum();
    let mut report = |writers: &[GgufWriter]| {
        progress(writers.iter().map(GgufWriter::written).sum::<u64>().min(total - 1), total)
    };
    for weight in Weight::all(architecture) {
        write_tensor(&merge, weight, quants, &mut writers, &mut report)?;
    }
    let mut files = Vec::new();
    for (mut writer, &quant) in writers.into_iter().zip(quants) {
        for (_, values) in &architecture.gguf.extra_tensors {
            writer.write(bytemuck::cast_slice(values)).and_then(|()| writer.end_tensor())?;
        }
        let fell_back =
            |weight: &Weight| quant.wanted(*weight, architecture) != quant.encoding(*weight, architecture);
        files.push(ExportedFile {
            gguf: batch.dir().join(variant.gguf(quant)),
            quant,
            bytes: writer.bytes,
            fallback_tensors: Weight::all(architecture).into_iter().filter(fell_back).count(),
        });
        batch.add(writer.finish()?);
    }
    progress(total, total);

    let is_for_ollama = options.prompting.server == Server::Ollama;
    if is_for_ollama {
        batch.write(&variant.modelfile(), modelfile.text(&variant.gguf(quants[0])))?;
    } else {
        batch.remove(&variant.modelfile());
    }
    let modelfile_path = is_for_ollama.then(|| batch.dir().join(variant.modelfile()));
    Ok(Exported { files, modelfile_path, modelfile, stop_text: specials.stop_text })
}

fn add_serving_keys(options: &Options, metadata: &mut Metadata) {
    let Prompting { format, server, system } = options.prompting;
    // The server's tokenizer adds BOS.
    metadata.put("tokenizer.chat_template", &*format.jinja_template(server, system, false));
    metadata.put("general.quantization_version", encoding::VERSION);
    // llama.cpp's defaults for this model: the whole distribution, as `tune eval` samples it.
    metadata.put("general.sampling.temp", options.temperature);
    if options.temperature > 0.0 {
        metadata.put("general.sampling.top_k", 0i32);
        metadata.put("general.sampling.top_p", 1f32);
        metadata.put("general.sampling.min_p", 0f32);
    }
    options.tuning.iter().for_each(|tuning| metadata.put(ADAPTER_KEY, tuning.id));
}

fn table(architecture: &Architecture, quant: Quant) -> Vec<TensorInfo> {
    let info = |weight: Weight| TensorInfo {
        name: weight.gguf_name(architecture),
        shape: weight.stored_shape(architecture),
        encoding: quant.encoding(weight, architecture),
    };
    let extra = |(name, values): &(&str, Vec<f32>)| TensorInfo {
        name: name.to_string(),
        shape: vec![values.len()],
        encoding: Encoding::F32,
    };
    Weight::all(architecture)
        .into_iter()
        .map(info)
        .chain(architecture.gguf.extra_tensors.iter().map(extra))
        .collect()
}

fn write_tensor(
    merge: &Merge,
    weight: Weight,
    quants: &[Quant],
    writers: &mut [GgufWriter],
    mut report: impl FnMut(&[GgufWriter]),
) -> Result<()> {
    let architecture = merge.architecture();
    let (group, cols) = (layout::row_group(architecture, weight), weight.shape(architecture).1);
    let encode = |mut values: Vec<f32>| {
        if weight.is_norm() {
            let factor = layout::gain_factor(architecture, weight);
            values = merge.checkpoint.gain(weight)?.iter().map(|gain| gain * factor).collect();
        } else if group > 1 {
            let rows = (0..values.len() / cols)
                .map(|row| &values[layout::checkpoint_row(row, group) * cols..][..cols]);
            values = Vec::from_iter(rows).concat();
        }
        let out_of_range = |quant| ExportError::OutOfRange { tensor: weight.gguf_name(architecture), quant };
        let encode = |&quant: &Quant| {
            quant.encoding(weight, architecture).encode(&values).ok_or_else(|| out_of_range(quant))
        };
        quants.iter().map(encode).collect::<Result<Vec<_>>>()
    };
    merge.stream(weight, group, encode, |encoded| {
        writers.iter_mut().zip(encoded).try_for_each(|(writer, bytes)| writer.write(&bytes))?;
        report(writers);
        Ok(())
    })?;
    Ok(writers.iter_mut().try_for_each(GgufWriter::end_tensor)?)
}
