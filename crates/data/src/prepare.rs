//! The stages of preparation, in order.

use crate::augment::{self, Prompt};
use crate::build::builder::Mill;
use crate::build::record::{Entry, Planned};
use crate::build::spill::Spill;
use crate::report::advice;
use crate::source::Sources;
use crate::split::{dedupe, holdout, sample};
use crate::store::{self, Index};
use crate::types::fault::{by_reason, count};
use crate::types::source_file::SourceFile;
use crate::{
    DataError, Encoder, OnProgress, Options, PIPELINE_VERSION, Prepared, Split, Summary, fingerprint, pack,
};

/// Prepares the sources, or opens the store of an earlier call for which nothing has changed.
pub fn prepare(options: &Options, progress: OnProgress) -> Result<Prepared, DataError> {
    options.validate()?;
    let prompt = options.augment.prompt.as_deref().map(Prompt::read).transpose()?;
    let Sources { files, revisions } = Sources::fetch(options, &progress)?;
    let fingerprint = fingerprint::of(options, &files, prompt.as_ref(), PIPELINE_VERSION)?;
    let dir = options.root.join(&fingerprint);

    let stored = store::open(&dir)?;
    let reused = stored.is_some();
    let build = || {
        let (encoder, spill) =
            (Encoder::load(&options.tokenizer, options.format, options.server)?, Spill::near(&dir)?);
        let mill = Mill { encoder: &encoder, spill: &spill, options };
        let (entries, examples, index) = build(options, mill, &files, prompt.as_ref(), &progress)?;
        store::save(&dir, &index, &entries, &examples, &spill).map(|()| index)
    };
    let Index { summary, packs } = stored.map_or_else(build, Ok)?;
    let prepared = Prepared { fingerprint, dir, reused, revisions, summary, packs };
    if options.strict {
        prepared.require_no_faults()?;
    }
    Ok(prepared)
}

fn build<'a>(
    options: &Options,
    mill: Mill,
    files: &'a [SourceFile],
    prompt: Option<&Prompt>,
    progress: &OnProgress,
) -> Result<(Vec<Entry<'a>>, Vec<Planned>, Index), DataError> {
    let mut entries = mill.read(files, progress)?;
    require_calls(&entries, options)?;
    if options.dedupe {
        dedupe::drop_repeats(&mut entries);
    }
    sample::apply_limits(&mut entries, options);
    let unseen_tools = holdout::split(&mut entries, options);
    let copies = sample::apply_weights(&mut entries, options);
    let examples = augment::plan(&mut entries, &copies, &unseen_tools, prompt, options, mill)?;
    require_labels(&entries, Split::Train, "sources")?;
    if !options.eval_sources.is_empty() {
        require_labels(&entries, Split::Holdout, "eval_sources")?;
    }

    let training =
        examples.iter().enumerate().filter(|(_, example)| entries[example.entry].split == Split::Train);
    let packs =
        pack::pack(training.map(|(index, example)| (index, example.size.tokens)).collect(), options.max_len);
    let mut summary = Summary::new(&entries, &examples, &packs, unseen_tools, options);
    summary.advice = advice::of(&summary, &entries, &examples, options);
    Ok((entries, examples, Index { summary, packs }))
}

/// What breaks one row with calls often breaks them all, and leaves a source's refusals and small talk.
fn require_calls(entries: &[Entry], options: &Options) -> Result<(), DataError> {
    for rows in entries.chunk_by(|a, b| a.file.source == b.file.source) {
        let keeps = |has_call| rows.iter().any(|entry| entry.has_call == has_call && entry.kept().is_some());
        let Some(source) = options.sources.get(rows[0].file.source).filter(|_| keeps(false) && !keeps(true))
        else {
            continue;
        };
        let lost = Vec::from_iter(rows.iter().filter(|entry| entry.has_call).filter_map(Entry::dropped));
        if !lost.is_empty() {
            let why = by_reason(&count(lost.iter().map(|row| row.reason)), &lost);
            return Err(DataError::NoCallsLeft { spec: source.spec(), why });
        }
    }
    Ok(())
}

/// A run with no labels would report a loss of 0 and call it success.
fn require_labels(entries: &[Entry], split: Split, key: &'static str) -> Result<(), DataError> {
    let rows = || entries.iter().filter(|entry| entry.split == split);
    if rows().any(|entry| entry.kept().is_some()) {
        return Ok(());
    }
    let dropped: Vec<_> = rows().filter_map(Entry::dropped).collect();
    let why = match dropped.len() {
        0 if entries.iter().any(|entry| entry.file.split == split) => {
            "every row is marked for evaluation".to_owned()
        }
        0 => "there are no rows".to_owned(),
        _ => format!(
            "every row was dropped{}",
            by_reason(&count(dropped.iter().map(|row| row.reason)), &dropped)
        ),
    };
    Err(DataError::NoLabels { key, why })
}
