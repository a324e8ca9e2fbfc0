//! The reasons for which a row is dropped, and the repairs that a kept row can get.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Why a row was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Unreadable,
    UnreadKey,
    MarkedBad,
    CallAsText,
    BadToolSchema,
    UndeclaredTool,
    UndeclaredArgument,
    InexactNumber,
    BadArguments,
    ResultWithoutCall,
    CallWithoutResult,
    NothingToLearn,
    ControlToken,
    NotInFormat,
    TooLong,
    FusedToken,
    Duplicate,
    Opening,
    Leak,
    NotSampled,
}

/// A repair to a row that was kept. Each applies only where the row has one right reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    PythonLiteral,
    EscapedLineBreak,
    NameInsideArguments,
    TypeNames,
    ReasoningRemoved,
    TextAfterCall,
    EmptyReply,
    MergedReplies,
    UnansweredEnding,
    NanAsNull,
    SmartQuotes,
    NullPadding,
    NullArgument,
    BuiltInTool,
    CallInText,
    ResultsReordered,
    UnusableRejected,
    TextWithCallRemoved,
}

pub(crate) type Repairs = BTreeSet<Repair>;

/// Why a row is dropped, with the detail that lets a user find the fault in it.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub reason: Reason,
    pub detail: String,
}

impl Reason {
    /// Whether the row failed a check, rather than being marked bad, redundant or not sampled.
    pub(crate) fn is_fault(self) -> bool {
        !matches!(self, Self::MarkedBad | Self::Duplicate | Self::Opening | Self::Leak | Self::NotSampled)
    }

    pub(crate) fn because(self, detail: impl Into<String>) -> Fault {
        // A detail may quote the row, which can be of any length.
        Fault { reason: self, detail: detail.into().chars().take(300).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DroppedRow {
    pub source: String,
    pub row: usize,
    /// The line that the row starts on, from 1, if it has a line of its own.
    pub line: Option<usize>,
    pub reason: Reason,
    pub detail: String,
    /// The row as it was read or, if it passed the checks, as it was cleaned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

pub(crate) fn count<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

impl FromStr for Reason {
    type Err = serde_json::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.to_lowercase().replace('-', "_").into())
    }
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

/// A line for each reason, with the first of `rows` that has it.
pub(crate) fn by_reason(counts: &BTreeMap<Reason, usize>, rows: &[DroppedRow]) -> String {
    let line = |(reason, count)| {
        let first = rows.iter().find(|row| row.reason == reason)?;
        Some(format!("\n  {count} {reason}, such as {first}"))
    };
    counts.clone().into_iter().filter_map(line).collect()
}
