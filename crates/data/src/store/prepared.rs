//! A finished store, as callers read it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::store::{self, StoreIndex};
use crate::types::fault::by_reason;
use crate::{DataError, DroppedRow, Example, Split, Summary, Tokens};

#[derive(Clone, Debug)]
pub struct Prepared {
    /// A hash of everything that could change the examples.
    pub fingerprint: String,
    pub dir: PathBuf,
    /// Whether the store was there already.
    pub reused: bool,
    /// The commit that was read, for each hub source by its [`crate::Source::spec`].
    pub revisions: BTreeMap<String, String>,
    pub summary: Summary,
    /// The packs of training examples, as indices into [`Self::examples`].
    pub packs: Vec<Vec<usize>>,
    /// The examples that belong in one step with the example before them: a row's earlier turns and negatives.
    pub branches: BTreeSet<usize>,
    /// For each example, a hash of its system prompt and tools. Empty in a store of version 0.1.
    pub prefixes: Vec<u64>,
}

impl Prepared {
    /// The store of this fingerprint, whichever version of the pipeline made it. `None` if it is gone or damaged.
    pub fn open(root: &Path, fingerprint: &str) -> Result<Option<Self>, DataError> {
        let dir = root.join(fingerprint);
        let fingerprint = fingerprint.to_owned();
        let index = store::open(&dir)?;
        Ok(index.map(|StoreIndex { summary, packs, branches, prefixes }| Self {
            fingerprint,
            dir,
            reused: true,
            revisions: BTreeMap::new(),
            summary,
            packs,
            branches,
            prefixes,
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

    /// Reads the examples from the store, in source order, `eval_sources` last.
    pub fn examples(&self) -> Result<impl Iterator<Item = Result<Example, DataError>> + use<>, DataError> {
        store::examples(&self.dir)
    }

    /// The system prompt that all training examples share. Empty if they share none.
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

    /// The tokens of the examples at these indices, in order. Other examples are not read.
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
