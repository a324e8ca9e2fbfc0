//! The stages of preparation, in order.

use crate::augment::{self, Prompt};
use crate::build::builder::ExampleBuilder;
use crate::build::record::{PlannedExample, Record};
use crate::build::spill::Spill;
use crate::build::turns;
use crate::report::advice;
use crate::source::Sources;
use crate::split::{dedupe, holdout, sample};
use crate::store::{self, StoreIndex};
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
    let build_and_save = || {
        let encoder = Encoder::load(&options.tokenizer, options.format, options.server)?;
        let spill = Spill::near(&dir)?;
        let builder = ExampleBuilder { encoder: &encoder, spill: &spill, options };
        let (records, examples, index) = run_stages(options, builder, &files, prompt.as_ref(), &progress)?;
        store::save(&dir, &index, &records, &examples, &spill).map(|()| index)
    };
    let StoreIndex { summary, packs, branches, prefixes } = stored.map_or_else(build_and_save, Ok)?;
    let prepared = Prepared { fingerprint, dir, reused, revisions, summary, packs, branches, prefixes };
    if options.strict {
        prepared.require_no_faults()?;
    }
    Ok(prepared)
}

fn run_stages<'a>(
    options: &Options,
    builder: ExampleBuilder,
    files: &'a [SourceFile],
    prompt: Option<&Prompt>,
    progress: &OnProgress,
) -> Result<(Vec<Record<'a>>, Vec<PlannedExample>, StoreIndex), DataError> {
    let mut records = builder.read(files, progress)?;
    require_calls(&records, options)?;
    if options.dedupe {
        dedupe::drop_duplicates(&mut records);
    }
    sample::apply_limits(&mut records, options);
    let unseen_tools = holdout::split(&mut records, options);
    let copies = sample::apply_weights(&mut records, options);
    let examples = augment::plan(&mut records, &copies, &unseen_tools, prompt, options, builder)?;
    let examples = turns::with_earlier_turns(examples, builder.spill)?;
    require_labels(&records, Split::Train, "sources")?;
    if !options.eval_sources.is_empty() {
        require_labels(&records, Split::Holdout, "eval_sources")?;
    }

    let packs = pack_with_branches(&records, &examples, options.max_len);
    let mut summary = Summary::new(&records, &examples, &packs, unseen_tools, options);
    summary.advice = advice::of(&summary, &records, &examples, options);
    let branches =
        packs.iter().flatten().copied().filter(|&index| examples[index].shared.is_some()).collect();
    let prefixes = examples.iter().map(|example| example.size.prefix).collect();
    Ok((records, examples, StoreIndex { summary, packs, branches, prefixes }))
}

/// Packs the training examples, each together with its branches.
fn pack_with_branches(records: &[Record], examples: &[PlannedExample], max_len: usize) -> Vec<Vec<usize>> {
    let with_branches = |trunk: usize| {
        trunk..=trunk + examples[trunk + 1..].iter().take_while(|example| example.shared.is_some()).count()
    };
    let is_trunk = |&index: &usize| {
        examples[index].shared.is_none() && records[examples[index].record].split == Split::Train
    };
    let sized =
        |trunk| (trunk, examples[with_branches(trunk)].iter().map(PlannedExample::packed_tokens).sum());
    let packs = pack::pack((0..examples.len()).filter(is_trunk).map(sized).collect(), max_len);
    packs.into_iter().map(|trunks| trunks.into_iter().flat_map(with_branches).collect()).collect()
}

/// Fails if a source kept only rows without calls. A fault in one row with calls is often in all of them, which leaves
/// the source's refusals and small talk.
fn require_calls(records: &[Record], options: &Options) -> Result<(), DataError> {
    for rows in records.chunk_by(|a, b| a.file.source == b.file.source) {
        let keeps =
            |has_call| rows.iter().any(|record| record.has_call == has_call && record.kept().is_some());
        let Some(source) = options.sources.get(rows[0].file.source).filter(|_| keeps(false) && !keeps(true))
        else {
            continue;
        };
        let lost = Vec::from_iter(rows.iter().filter(|record| record.has_call).filter_map(Record::dropped));
        if !lost.is_empty() {
            let why = by_reason(&count(lost.iter().map(|row| row.reason)), &lost);
            return Err(DataError::NoCallsLeft { spec: source.spec(), why });
        }
    }
    Ok(())
}

/// Fails if `split` has no kept row: a run with no labels would report a loss of 0 and call it success.
fn require_labels(records: &[Record], split: Split, key: &'static str) -> Result<(), DataError> {
    let rows = || records.iter().filter(|record| record.split == split);
    if rows().any(|record| record.kept().is_some()) {
        return Ok(());
    }
    let dropped: Vec<_> = rows().filter_map(Record::dropped).collect();
    let why = match dropped.len() {
        0 if records.iter().any(|record| record.file.split == split) => {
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
