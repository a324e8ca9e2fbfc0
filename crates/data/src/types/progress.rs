//! Progress reports, for the caller to show.

use std::sync::Arc;

use tooltune_hub::Download;

#[derive(Clone, Debug)]
pub enum Progress {
    Download(Download),
    /// The bytes of one file whose rows are checked and tokenized. A file's last report has `done == total`.
    Reading {
        source: String,
        done: u64,
        total: u64,
    },
}

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;
