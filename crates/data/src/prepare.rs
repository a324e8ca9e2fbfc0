//! The stages of preparation, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::augment::{self, Planned, Prompt};
use crate::ledger::{Entry, Mill};
use crate::report::count;
use crate::source::{SourceFile, Sources};
use crate::spill::Spill;
use crate::store::{self, Index};
use crate::{DataError, DroppedRow, Encoder, Example, OnProgress, Options, Split, Summary, Tokens};
use crate::{PIPELINE_VERSION, fingerprint, pack, repeats, split, weigh};

#[derive(Clone, Debug)]
pub struct Prepared {
    /// Changes with anything that could change the examples.
    pub fingerprint: String,
    pub dir: PathBuf,
    /// Whether the store was there already.
    pub reused: bool,
    /// The commit that was read, for each hub source by its [`crate::Source::spec`].
    pub revisions: BTreeMap<String, String>,
    pub summary: Summary,
    /// The training examples, by their places in [`Self::examples`].
    pub packs: Vec<Vec<usize>>,
}

impl Prepared {
    /// The store of this fingerprint, whichever version of the pipeline made it. `None` if it is gone or damaged.
    pub fn open(root: &Path, fingerprint: &str) -> Result<Option<Self>, DataError> {
        let (dir, fingerprint) = (root.join(fingerprint), fingerprint.to_owned());
        let index = store::open(&dir)?;
        Ok(index.map(|Index { summary, packs }| Self {
            fingerprint,
            dir,
            reused: true,
            revisions: BTreeMap::new(),
            summary,
            packs,
        }))
    }

    /// Fails if any row failed a check.
    pub fn require_no_faults(&self) -> Result<(), DataError> {
        let mut faults = self.summary.dropped.clone();
        faults.retain(|reason, _| reason.is_fault());
        if faults.is_empty() {
            return Ok(());
        }
        Err(DataError::Strict { why: by_reason(&faults, &self.summary.samples), file: self.dropped_file() })
    }

    /// Reads them from the store, in source order, `eval_sources` last.
    pub fn examples(&self) -> Result<impl Iterator<Item = Result<Example, DataError>> + use<>, DataError> {
        store::examples(&self.dir)
    }

    /// The system prompt that every training example opens with. Empty if there is no such one.
    pub fn shared_system_prompt(&self) -> Result<String, DataError> {
        let mut shared = None;
        for example in self.examples()? {
            let example = example?;
            if example.split == Split::Train {
                let conversation = example.conversation();
                let own = conversation.system_prompt().unwrap_or_default();
                if own.is_empty() || shared.get_or_insert_with(|| own.to_owned()) != own {
                    return Ok(String::new());
                }
            }
        }
        Ok(shared.unwrap_or_default())
    }

    /// Of the examples at these places, in order. The rest are not read.
    pub fn tokens_at(&self, places: &BTreeSet<usize>) -> Result<Vec<Tokens>, DataError> {
        store::tokens_at(&self.dir, places)
    }

    pub fn dropped(&self) -> Result<impl Iterator<Item = Result<DroppedRow, DataError>> + use<>, DataError> {
        store::dropped(self.dropped_file())
    }

    pub fn dropped_file(&self) -> PathBuf {
        self.dir.join(store::DROPPED)
    }
}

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
        repeats::drop_repeats(&mut entries);
    }
    weigh::apply_limits(&mut entries, options);
    let unseen_tools = split::split(&mut entries, options);
    let copies = weigh::apply_weights(&mut entries, options);
    let examples = augment::plan(&mut entries, &copies, &unseen_tools, prompt, options, mill)?;
    require_labels(&entries, Split::Train, "sources")?;
    if !options.eval_sources.is_empty() {
        require_labels(&entries, Split::Holdout, "eval_sources")?;
    }

    let training =
        examples.iter().enumerate().filter(|(_, example)| entries[example.entry].split == Split::Train);
    let packs =
        pack::pack(training.map(|(index, example)| (index, example.size.tokens)).collect(), options.max_len);
    let summary = Summary::new(&entries, &examples, &packs, unseen_tools, options);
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

/// A line for each reason, with the first of `rows` that has it.
fn by_reason(counts: &BTreeMap<crate::Reason, usize>, rows: &[DroppedRow]) -> String {
    let line = |(reason, count)| {
        let first = rows.iter().find(|row| row.reason == reason)?;
        Some(format!("\n  {count} {reason}, such as {first}"))
    };
    counts.clone().into_iter().filter_map(line).collect()
}
