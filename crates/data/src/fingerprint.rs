//! The fingerprint that names a store: a hash of all its inputs.
//!
//! A run records the fingerprint of its data and the pipeline that made it. To tell later whether its inputs have
//! changed, the same inputs must still give that fingerprint, so a new input is hashed only where it is used.

use std::fs::File;

use serde_json::json;
use tooltune_chat::RENDERER_VERSION;
use tooltune_files::sha256;

use crate::augment::Prompt;
use crate::source::Sources;
use crate::types::source_file::SourceFile;
use crate::{DataError, OnProgress, Options, store};

/// The pipeline's version. Raise it whenever a reader, a check, the split, augmentation or packing gives another result
/// for the same rows.
pub const PIPELINE_VERSION: u32 = 5;
/// The first pipeline that read a folder's test file.
const TEST_FILES_SINCE: u32 = 4;

/// The fingerprint that version `pipeline` gave or gives to the sources as they are now.
pub fn fingerprint(options: &Options, pipeline: u32, progress: OnProgress) -> Result<String, DataError> {
    let prompt = options.augment.prompt.as_deref().map(Prompt::read).transpose()?;
    of(options, &Sources::fetch(options, &progress)?.files, prompt.as_ref(), pipeline)
}

pub(crate) fn of(
    options: &Options,
    files: &[SourceFile],
    prompt: Option<&Prompt>,
    pipeline: u32,
) -> Result<String, DataError> {
    let tokenizer = File::open(&options.tokenizer).and_then(sha256);
    let files =
        files.iter().filter(|file| pipeline >= TEST_FILES_SINCE || !file.is_folders_test()).map(|file| {
            let tools: Vec<_> = file.tools.iter().map(|tool| tool.definition()).collect();
            Ok(json!([file.name, file.source, file.split, file.sha256(pipeline)?, tools]))
        });
    let sources = || options.sources.iter().chain(&options.eval_sources);
    let holdout = (options.eval_sources.is_empty() && options.holdout > 0.0)
        .then_some((options.holdout, options.holdout_by));
    let is_mixed = sources().any(|source| source.limit.is_some() || source.weight.is_some());
    let prompted: Vec<_> = options.sources.iter().map(|source| options.augment.prompts(source)).collect();
    let mut inputs = json!({
        "versions": [store::VERSION, pipeline, RENDERER_VERSION],
        "files": files.collect::<Result<Vec<_>, DataError>>()?,
        "mix": Vec::from_iter(sources().map(|source| (source.limit, source.weight))),
        "tokenizer": tokenizer.map_err(DataError::io("read", &options.tokenizer))?,
        "format": [options.format, options.server],
        "lengths": [options.max_len, options.longest_example()],
        "holdout": holdout,
        "dedupe": options.dedupe,
        "augment": [options.augment, prompt.map(Prompt::to_json), prompted],
        "seed": (holdout.is_some() || is_mixed || options.augment.draws()).then_some(options.seed),
    });
    if !options.ignore_keys.is_empty() {
        inputs["ignore_keys"] = json!(options.ignore_keys);
    }
    if options.format.thinks() {
        inputs["thinking"] = true.into();
    }
    let hash = sha256(inputs.to_string().as_bytes()).expect("bytes can be read");
    Ok(hash[..16].to_owned())
}
