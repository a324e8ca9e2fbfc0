//! What stays in memory of each row and each example while their text is in the spill file.

use crate::build::body::Size;
use crate::build::spill::Slot;
use crate::check::Unchecked;
use crate::types::fault::{Fault, Repairs};
use crate::types::source_file::SourceFile;
use crate::util::similarity::Sketch;
use crate::{Augmentation, DroppedRow, Split};

pub(crate) struct Entry<'a> {
    pub file: &'a SourceFile,
    pub row: usize,
    pub line: Option<usize>,
    pub split: Split,
    pub phrasing: Option<u64>,
    /// A [`Body`] if there are `facts`, and otherwise the row as it was read.
    pub slot: Slot,
    pub facts: Option<Facts>,
    /// Why it is dropped, if it is.
    pub fault: Option<Fault>,
    /// For a row that cannot be read, whether its text suggests one.
    pub has_call: bool,
}

/// Of a row that passed the checks.
pub(crate) struct Facts {
    pub size: Size,
    pub repairs: Repairs,
    pub unchecked: Unchecked,
    /// The first tool whose schema the server would hide or refuse, and the keyword at fault.
    pub unserved: Option<Box<str>>,
    /// The names of the tools that Ollama's Python client would send otherwise.
    pub changed_by_client: Vec<String>,
    /// A hash of the text and its labels up to the end of each learned turn.
    pub openings: Vec<u128>,
    pub sketch: Sketch,
    /// The names of the tools that it calls.
    pub called: Vec<String>,
}

impl Facts {
    /// Equal examples, and no others, have the same.
    pub fn identity(&self) -> u128 {
        self.openings[self.openings.len() - 1]
    }
}

impl Entry<'_> {
    pub fn kept(&self) -> Option<&Facts> {
        self.facts.as_ref().filter(|_| self.fault.is_none())
    }

    pub fn dropped(&self) -> Option<DroppedRow> {
        let Fault { reason, detail } = self.fault.clone()?;
        let (source, row, line) = (self.file.name.clone(), self.row, self.line);
        Some(DroppedRow { source, row, line, reason, detail, content: None })
    }

    /// For the detail of another row's fault.
    pub fn place(&self) -> String {
        format!("row {} of {}", self.row, self.file.name)
    }
}

/// Each kept entry, with its index.
pub(crate) fn kept<'a>(entries: &'a [Entry]) -> impl Iterator<Item = (usize, &'a Facts)> + Clone {
    entries.iter().enumerate().filter_map(|(index, entry)| Some((index, entry.kept()?)))
}

/// An example that will be stored.
#[derive(Clone)]
pub(crate) struct Planned {
    pub entry: usize,
    pub slot: Slot,
    pub size: Size,
    pub augmented: Vec<Augmentation>,
}
