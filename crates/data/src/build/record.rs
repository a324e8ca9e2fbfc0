//! What stays in memory of each row and each example while their text is in the spill file.

use crate::build::body::ExampleStats;
use crate::build::spill::Slot;
use crate::check::Unchecked;
use crate::types::fault::{Fault, Repairs};
use crate::types::source_file::SourceFile;
use crate::util::similarity::MinHash;
use crate::{Augmentation, DroppedRow, Split};

/// One row that was read, and whether it is kept.
pub(crate) struct Record<'a> {
    pub file: &'a SourceFile,
    pub row: usize,
    pub line: Option<usize>,
    pub split: Split,
    pub phrasing: Option<u64>,
    /// The row's place in the spill file. It holds an `ExampleBody` if there are `stats`, and otherwise the raw row.
    pub slot: Slot,
    pub stats: Option<RowStats>,
    /// Why the row is dropped, if it is.
    pub fault: Option<Fault>,
    /// Whether the row has a call or, if it cannot be parsed, whether its text suggests one.
    pub has_call: bool,
}

/// What the later stages need to know of a row that passed the checks.
pub(crate) struct RowStats {
    pub size: ExampleStats,
    pub repairs: Repairs,
    pub unchecked: Unchecked,
    /// The first tool whose schema the server would hide or refuse, and the keyword at fault.
    pub unserved: Option<Box<str>>,
    /// The first parameter that the format leaves out of its tool's declaration.
    pub hidden: Option<Box<str>>,
    /// The names of the tools that Ollama's Python client would change.
    pub changed_by_client: Vec<String>,
    /// For each labelled turn, a hash of the text and labels of the prefix that ends with that turn.
    pub prefix_hashes: Vec<u128>,
    pub minhash: MinHash,
    /// The names of the tools that the row calls.
    pub called: Vec<String>,
}

impl RowStats {
    /// A hash of the whole example's text and labels.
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

    /// The row's number and file, for use in messages.
    pub fn place(&self) -> String {
        format!("row {} of {}", self.row, self.file.name)
    }
}

/// The stats of each kept row, with the index of its record.
pub(crate) fn kept<'a>(records: &'a [Record]) -> impl Iterator<Item = (usize, &'a RowStats)> + Clone {
    records.iter().enumerate().filter_map(|(index, record)| Some((index, record.kept()?)))
}

/// An example that will be stored, with the index of its row's record.
#[derive(Clone)]
pub(crate) struct PlannedExample {
    pub record: usize,
    pub slot: Slot,
    pub size: ExampleStats,
    pub augmented: Vec<Augmentation>,
    /// For a branch, the tokens that it shares with its row's example, which is the last before it that is no branch.
    pub shared: Option<usize>,
}

impl PlannedExample {
    /// The room that the example takes in a pack.
    pub fn packed_tokens(&self) -> usize {
        self.size.tokens - self.shared.unwrap_or(0)
    }
}
