//! What a run tells its observer while it works.

use tooltune_train::Metrics;

use crate::reports::DataReport;

/// Text may quote a data set, control characters included, so escape it before it reaches a terminal.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A choice that was made, such as the device, or a fact worth a line.
    Note(&'a str),
    /// A likely mistake that does not stop the run.
    Warning(&'a str),
    Progress(Progress<'a>),
    /// The data that training is about to use.
    Prepared(&'a DataReport),
    /// Between `true` and `false`, the stop flag ends training with a checkpoint.
    Stoppable(bool),
    /// Training begins after `done` of its `steps`.
    Started {
        done: usize,
        steps: usize,
    },
    Step(&'a Metrics),
}

/// How far a task has come. Tasks never overlap, and one that succeeds ends with `done == total`.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    pub title: &'a str,
    pub unit: Unit,
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Items,
    Bytes,
}
