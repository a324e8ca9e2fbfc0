//! The merged text model as a folder that transformers loads.

use std::fs;

use serde_json::{Value, json};
use tooltune_files::Batch;
use tooltune_weights::{Architecture, Weight, WeightsError, read_json, safetensors_header};

use crate::encoding::Encoding;
use crate::merge::Merge;
use crate::vocabulary::Specials;
use crate::{ExportError, Options, Prompting, Quant, Result, describe, require_room};

/// The merged folder's files, in the order in which they are written. Without the last, the folder does not load.
pub const MERGED_FILES: [&str; 7] = [
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "LICENSE",
    "generation_config.json",
    "config.json",
];

/// Adds the files to `batch`, in bf16 unless f32 is among the quants. `progress` gets the bytes written and the bytes in all.
pub fn export_safetensors(
    options: &Options,
    batch: &mut Batch,
    mut progress: impl FnMut(u64, u64),
) -> Result<()> {
    let [weights, tokenizer, tokenizer_config, template, licence, generation, model] = MERGED_FILES;
    let (merge, Prompting { format, server, system }) = (Merge::open(options)?, options.prompting);
    let architecture = merge.architecture();
    let (_, Specials { bos, eos, ends, stop_text }) =
        describe(options.model_dir, architecture, options.prompting)?;
    let is_wide = options.quants.contains(&Quant::F32);
    let (quant, encoding) = if is_wide { (Quant::F32, Encoding::F32) } else { (Quant::Bf16, Encoding::Bf16) };
    let size = |weight: Weight| encoding.bytes(weight.stored_shape(architecture).iter().product()) as u64;
    let (mut written, total) = (0, Weight::all(architecture).into_iter().map(size).sum());
    let mut file = batch.create(weights)?;
    require_room(batch.dir(), total)?;

    file.write(&safetensors_header(architecture, is_wide))?;
    for weight in Weight::all(architecture) {
        let out_of_range = || ExportError::OutOfRange { tensor: weight.gguf_name(architecture), quant };
        let encode = |values: Vec<f32>| encoding.encode(&values).ok_or_else(out_of_range);
        merge.stream(weight, 1, encode, |bytes| {
            written += bytes.len() as u64;
            progress(written, total);
            Ok(file.write(&bytes)?)
        })?;
    }
    batch.add(file);

    let path = options.model_dir.join("tokenizer.json");
    batch.write(tokenizer, fs::read(&path).map_err(|cause| WeightsError::Read { path, cause })?)?;
    let tokenizing = json!({
        // The generic class takes `tokenizer.json` as it is. A model's own may build another pipeline.
        "tokenizer_class": "PreTrainedTokenizerFast",
        // In transformers 4 that class adds `token_type_ids`, which `generate` refuses.
        "model_input_names": ["input_ids", "attention_mask"],
        "bos_token": bos, "eos_token": eos, "pad_token": eos, "clean_up_tokenization_spaces": false,
    });
    batch.write(tokenizer_config, format!("{tokenizing:#}\n"))?;
    batch.write(template, format.jinja_template(server, system, bos.is_some()))?;
    batch.write(licence, options.licence_notice(architecture)? + "\n")?;
    batch.write(generation, format!("{:#}\n", generation_config(options, architecture, &ends, stop_text)))?;
    let mut json = text_config(read_json(&options.model_dir.join("config.json"))?, architecture, is_wide);
    // transformers 4's pipeline samples at 0.7 unless it is told otherwise here.
    let samples = options.temperature > 0.0;
    let decoding =
        json!({"do_sample": samples, "temperature": if samples { options.temperature } else { 1.0 }});
    json["task_specific_params"] = json!({ "text-generation": decoding });
    Ok(batch.write(model, format!("{json:#}\n"))?)
}

fn generation_config(
    options: &Options,
    architecture: &Architecture,
    ends: &[u32],
    stop_text: Option<&str>,
) -> Value {
    let mut json = json!({
        "eos_token_id": ends, "pad_token_id": ends[0], "do_sample": options.temperature > 0.0,
        // Without `max_length`, `generate` stops after 20 tokens.
        "max_length": options.num_ctx.min(architecture.max_position_embeddings),
    });
    if options.temperature > 0.0 {
        (json["temperature"], json["top_k"]) = (options.temperature.into(), 0.into());
    }
    if let Some(stop) = stop_text {
        json["stop_strings"] = json!([stop]);
    }
    json
}

fn text_config(mut json: Value, architecture: &Architecture, is_wide: bool) -> Value {
    let saved = &architecture.saved_config;
    if architecture.multimodal {
        json = json["text_config"].take();
        json["model_type"] = saved.model_type.into();
        json["architectures"] = json!([saved.class]);
        json["tie_word_embeddings"] = architecture.tie_word_embeddings.into();
        json["eos_token_id"] = json!(architecture.eos_token_ids);
    }
    for key in ["quantization_config", "_name_or_path", "rope_parameters"] {
        json.as_object_mut().map(|keys| keys.shift_remove(key));
    }
    for (key, value) in &saved.rope_keys {
        json[key] = value.clone();
    }
    // The dtype, under its keys in transformers 5 and 4.
    for key in ["dtype", "torch_dtype"] {
        json[key] = if is_wide { "float32" } else { "bfloat16" }.into();
    }
    json
}
