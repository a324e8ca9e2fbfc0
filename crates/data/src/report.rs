//! The account of every row: kept, repaired or dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a row was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Unreadable,
    BadToolSchema,
    UndeclaredTool,
    UndeclaredArgument,
    InexactNumber,
    ResultWithoutCall,
    NothingToLearn,
    ControlToken,
    TooLong,
    FusedToken,
    Duplicate,
}

/// What was mended in a row that was kept. Each has one right reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    PythonLiteral,
    EscapedLineBreak,
    NameInsideArguments,
    TextAfterCall,
    EmptyReply,
    MergedReplies,
    UnansweredEnding,
}

pub(crate) type Repairs = BTreeSet<Repair>;

/// A reason, and the particulars that let a user find the fault in the row.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub reason: Reason,
    pub detail: String,
}

impl Reason {
    pub(crate) fn because(self, detail: impl Into<String>) -> Fault {
        // A detail may quote the row, which can be of any length.
        Fault { reason: self, detail: detail.into().chars().take(300).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DroppedRow {
    pub source: String,
    pub row: usize,
    /// The line of a JSONL file, from 1.
    pub line: Option<usize>,
    pub reason: Reason,
    pub detail: String,
}

/// `rows_read` is `rows_kept` plus the sum of `dropped`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub rows_read: usize,
    /// For training and held out.
    pub rows_kept: usize,
    pub rows_held_out: usize,
    pub dropped: BTreeMap<Reason, usize>,
    /// Kept rows, by repair. A row may count under several.
    pub repaired: BTreeMap<Repair, usize>,
    /// Of all kept rows, as is `labelled_tokens`.
    pub tokens: usize,
    pub labelled_tokens: usize,
    /// The tokens in the packs.
    pub train_tokens: usize,
    pub packs: usize,
    /// The share of the room in the packs that tokens take.
    pub fill: f64,
}

pub(crate) fn count<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for DroppedRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.source, self.detail),
            None => write!(f, "{}, row {}: {}", self.source, self.row, self.detail),
        }
    }
}
