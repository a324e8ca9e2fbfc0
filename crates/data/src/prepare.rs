//! The stages of preparation, in order.

use std::collections::HashMap;
use std::fs;

use rayon::prelude::*;
use serde_json::json;
use sha2::{Digest, Sha256};
use tooltune_chat::{RENDERER_VERSION, Rendered};

use crate::report::{Fault, Repairs, count};
use crate::rows::Row;
use crate::source::{SourceFile, Sources};
use crate::store::{self, Contents};
use crate::tokenize::{Encoder, Tokens};
use crate::{
    DataError, DroppedRow, Example, OnProgress, Options, Prepared, Progress, Reason, Split, Summary,
};
use crate::{check, pack, rows, shapes, split};

/// Raised whenever a reader, a check, the split or the packing gives another result for the same rows.
const PIPELINE_VERSION: u32 = 1;
const ROWS_PER_REPORT: usize = 256;

/// Prepares the sources, or loads the store of an earlier call for which nothing has changed.
pub fn prepare(options: &Options, progress: OnProgress) -> Result<Prepared, DataError> {
    options.validate()?;
    let Sources { files, revisions } = Sources::fetch(options, &progress)?;
    let fingerprint = fingerprint(options, &files)?;
    let dir = options.root.join(&fingerprint);

    let stored = store::load(&dir)?;
    let reused = stored.is_some();
    let Contents { summary, examples, packs, dropped } = match stored {
        Some(contents) => contents,
        None => {
            let contents = build(options, &files, &progress)?;
            store::save(&dir, &contents)?;
            contents
        }
    };
    Ok(Prepared { fingerprint, dir, reused, revisions, summary, examples, packs, dropped })
}

impl Options {
    fn longest_example(&self) -> usize {
        self.max_len.max(self.max_example_len.unwrap_or(0))
    }

    fn validate(&self) -> Result<(), DataError> {
        let (key, problem) = if self.sources.is_empty() {
            ("sources", "is empty; name a hub id, a file or a folder".to_owned())
        } else if self.max_len == 0 {
            ("max_len", "must be at least 1".to_owned())
        } else if !(0.0..1.0).contains(&self.holdout) {
            ("holdout", format!("is {}, but must be a share from 0 to below 1, such as 0.02", self.holdout))
        } else {
            return Ok(());
        };
        Err(DataError::Option { key, problem })
    }
}

fn fingerprint(options: &Options, files: &[SourceFile]) -> Result<String, DataError> {
    let tokenizer = fs::read(&options.tokenizer).map_err(DataError::io("read", &options.tokenizer))?;
    let files = files.iter().map(|file| Ok(json!([file.name, file.split, store::sha256(&file.bytes()?)])));
    let holdout =
        (options.eval_sources.is_empty() && options.holdout > 0.0).then_some((options.holdout, options.seed));
    let inputs = json!({
        "versions": [store::VERSION, PIPELINE_VERSION, RENDERER_VERSION],
        "files": files.collect::<Result<Vec<_>, DataError>>()?,
        "tokenizer": store::sha256(&tokenizer),
        "format": [options.format, options.format.ollama_template()],
        "lengths": [options.max_len, options.longest_example()],
        "holdout": holdout,
        "dedupe": options.dedupe,
    });
    Ok(store::sha256(inputs.to_string().as_bytes())[..16].to_owned())
}

/// What became of one row.
struct Outcome<'a> {
    file: &'a SourceFile,
    row: usize,
    line: Option<usize>,
    result: Result<Kept, Fault>,
}

struct Kept {
    rendered: Rendered,
    tokens: Tokens,
    repairs: Repairs,
}

fn build(options: &Options, files: &[SourceFile], progress: &OnProgress) -> Result<Contents, DataError> {
    let encoder = Encoder::load(&options.tokenizer, options.format)?;
    let mut outcomes = Vec::new();
    for file in files {
        let rows = rows::read(file)?;
        let total = rows.len();
        let mut rows = rows.into_iter().enumerate();
        while rows.len() > 0 {
            let batch: Vec<_> = rows.by_ref().take(ROWS_PER_REPORT).collect();
            outcomes.par_extend(batch.into_par_iter().map(|(index, row)| Outcome {
                file,
                row: index,
                line: row.line,
                result: convert(row, options, &encoder),
            }));
            progress(Progress::Rows { source: file.name.clone(), done: total - rows.len(), total });
        }
    }
    if options.dedupe {
        drop_duplicates(&mut outcomes);
    }
    require_labels(&outcomes, Split::Train, "sources")?;
    if !options.eval_sources.is_empty() {
        require_labels(&outcomes, Split::Holdout, "eval_sources")?;
    }
    Ok(assemble(outcomes, options))
}

fn convert(row: Row, options: &Options, encoder: &Encoder) -> Result<Kept, Fault> {
    let mut repairs = Repairs::new();
    let mut conversation = shapes::read(&row.value?, &mut repairs)?;
    check::check(&mut conversation, &encoder.control_tokens, &mut repairs)?;
    let rendered = options.format.render(&conversation);
    let tokens = encoder.encode(&rendered, options.longest_example())?;
    Ok(Kept { rendered, tokens, repairs })
}

/// Keeps the first of each set of equal examples. One of `eval_sources` comes first, so that it is not trained on.
fn drop_duplicates(outcomes: &mut [Outcome]) {
    let mut in_order: Vec<_> = outcomes.iter_mut().collect();
    in_order.sort_by_key(|outcome| outcome.file.split == Split::Train);
    let mut seen = HashMap::new();
    for outcome in in_order {
        let Ok(Kept { rendered, .. }) = &outcome.result else { continue };
        let key = (Sha256::digest(&rendered.text), rendered.learned.clone());
        if let Some((source, row)) = seen.get(&key) {
            outcome.result = Err(Reason::Duplicate.because(format!("the same as row {row} of {source}")));
        } else {
            seen.insert(key, (&outcome.file.name, outcome.row));
        }
    }
}

/// A run with no labels would report a loss of 0 and call it success.
fn require_labels(outcomes: &[Outcome], split: Split, key: &'static str) -> Result<(), DataError> {
    let mut dropped = Vec::new();
    for outcome in outcomes.iter().filter(|outcome| outcome.file.split == split) {
        let Err(fault) = &outcome.result else { return Ok(()) };
        dropped.push(outcome.dropped(fault));
    }
    let mut why = if dropped.is_empty() { "there are no rows" } else { "every row was dropped" }.to_owned();
    for (reason, rows) in count(dropped.iter().map(|row| row.reason)) {
        let first = dropped.iter().find(|row| row.reason == reason);
        why.extend(first.map(|first| format!("\n  {rows} {reason}, such as {first}")));
    }
    Err(DataError::NoLabels { key, why })
}

impl Outcome<'_> {
    fn dropped(&self, fault: &Fault) -> DroppedRow {
        let Fault { reason, detail } = fault.clone();
        DroppedRow { source: self.file.name.clone(), row: self.row, line: self.line, reason, detail }
    }
}

fn assemble(outcomes: Vec<Outcome>, options: &Options) -> Contents {
    let rows_read = outcomes.len();
    let (mut examples, mut dropped, mut repaired) = (Vec::new(), Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome.result {
            Err(ref fault) => dropped.push(outcome.dropped(fault)),
            Ok(Kept { rendered, tokens: Tokens { ids, learned }, repairs }) => {
                repaired.extend(repairs);
                examples.push(Example {
                    source: outcome.file.name.clone(),
                    row: outcome.row,
                    split: outcome.file.split,
                    text: rendered.text,
                    learned_spans: rendered.learned,
                    ids,
                    learned,
                });
            }
        }
    }
    if options.eval_sources.is_empty() {
        split::hold_out(&mut examples, options.holdout, options.seed);
    }

    let training = examples.iter().enumerate().filter(|(_, example)| example.split == Split::Train);
    let packs =
        pack::pack(training.map(|(index, example)| (index, example.ids.len())).collect(), options.max_len);
    let sizes: Vec<usize> =
        packs.iter().map(|pack| pack.iter().map(|&index| examples[index].ids.len()).sum()).collect();
    let train_tokens = sizes.iter().sum();
    let summary = Summary {
        rows_read,
        rows_kept: examples.len(),
        rows_held_out: examples.iter().filter(|example| example.split == Split::Holdout).count(),
        dropped: count(dropped.iter().map(|row| row.reason)),
        repaired: count(repaired),
        tokens: examples.iter().map(|example| example.ids.len()).sum(),
        labelled_tokens: examples
            .iter()
            .flat_map(|example| &example.learned)
            .filter(|&&learned| learned)
            .count(),
        train_tokens,
        packs: packs.len(),
        fill: train_tokens as f64 / sizes.iter().map(|&size| size.max(options.max_len) as f64).sum::<f64>(),
    };
    Contents { summary, examples, packs, dropped }
}
