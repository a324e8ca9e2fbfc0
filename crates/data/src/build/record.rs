//! What stays in memory of each row and each example while their text is in the spill file.

use crate::build::body::ExampleStats;
use crate::build::spill::Slot;
use crate::check::Unchecked;
use crate::types::fault::{Fault, Repairs};
use crate::types::source_file::SourceFile;
use crate::util::similarity::MinHash;
use crate::{Augmentation, DroppedRow, Split};

pub(crate) struct Record<'a> {
    pub file: &'a SourceFile,
    pub row: usize,
    pub line: Option<usize>,
    pub split: Split,
    pub phrasing: Option<u64>,
    /// A [`ExampleBody`] if there are `facts`, and otherwise the row as it was read.
    pub slot: Slot,
    pub stats: Option<RowStats>,
    /// Why it is dropped, if it is.
    pub fault: Option<Fault>,
    /// For a row that cannot be read, whether its text suggests one.
    pub has_call: bool,
}

/// Of a row that passed the checks.
pub(crate) struct RowStats {
    pub size: ExampleStats,
    pub repairs: Repairs,
    pub unchecked: Unchecked,
    /// The first tool whose schema the server would hide or refuse, and the keyword at fault.
    pub unserved: Option<Box<str>>,
    /// The names of the tools that Ollama's Python client would send otherwise.
    pub changed_by_client: Vec<String>,
    /// A hash of the text and its labels up to the end of each learned turn.
    pub prefix_hashes: Vec<u128>,
    pub minhash: MinHash,
    /// The names of the tools that it calls.
    pub called: Vec<String>,
}

impl RowStats {
    /// Equal examples, and no others, have the same.
    pub fn content_hash(&self) -> u128 {
        self.prefix_hashes[self.prefix_hashes.len() - 1]
    }
}

impl Record<'_> {
    pub fn kept(&self) -> Option<&RowStats> {
        self.stats.as_ref().filter(|_| self.fault.is_none())
    }

    pub fn dropped(&self) -> Option<DroppedRow> {
        let Fault { reason, detail } = self.fault.clone()?;
        let source = self.file.name.clone();
        let row = self.row;
        let line = self.line;
        Some(DroppedRow { source, row, line, reason, detail, content: None })
    }

    /// For the detail of another row's fault.
    pub fn place(&self) -> String {
        format!("row {} of {}", self.row, self.file.name)
    }
}

/// Each kept entry, with its index.
pub(crate) fn kept<'a>(records: &'a [Record]) -> impl Iterator<Item = (usize, &'a RowStats)> + Clone {
    records.iter().enumerate().filter_map(|(index, record)| Some((index, record.kept()?)))
}

/// An example that will be stored.
#[derive(Clone)]
pub(crate) struct PlannedExample {
    pub record: usize,
    pub slot: Slot,
    pub size: ExampleStats,
    pub augmented: Vec<Augmentation>,
}
