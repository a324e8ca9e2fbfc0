//! What a run needs from the program that embeds it.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tooltune_hub::Download;

use crate::event::{Event, Progress, Unit};

/// The observer of a run, its stop flag, and its leave to overwrite. The default observes nothing.
#[derive(Clone)]
pub struct Host {
    observer: Arc<dyn Fn(Event) + Send + Sync>,
    /// Set it from any thread. Training saves a checkpoint and fails with [`Stopped`], and so does any stage that
    /// would begin while it is set.
    pub stop: Arc<AtomicBool>,
    /// Also replace or delete files that `tune` did not write, or that have changed since.
    pub force: bool,
}

/// The error of a stage that ended in good order because [`Host::stop`] was set.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Stopped;

impl Default for Host {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl Host {
    /// `observer` may be called from any thread.
    pub fn new(observer: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(observer), stop: Arc::default(), force: false }
    }

    pub(crate) fn emit(&self, event: Event) {
        (self.observer)(event);
    }

    pub(crate) fn note(&self, text: impl Display) {
        self.emit(Event::Note(&text.to_string()));
    }

    pub(crate) fn warn(&self, text: impl Display) {
        self.emit(Event::Warning(&text.to_string()));
    }

    pub(crate) fn progress(&self, title: &str, done: usize, total: usize) {
        self.emit(Event::Progress(Progress {
            title,
            unit: Unit::Items,
            done: done as u64,
            total: total as u64,
        }));
    }

    pub(crate) fn byte_progress(&self, title: &str, done: u64, total: u64) {
        self.emit(Event::Progress(Progress { title, unit: Unit::Bytes, done, total }));
    }

    pub(crate) fn download_progress(&self, download: Download) {
        match download {
            Download::Bytes { file, done, total } => {
                self.byte_progress(&format!("Downloading {file}"), done, total)
            }
            Download::RateLimited(pause) => self.note(format_args!(
                "The hub has had too many requests, and asks to wait {} s",
                pause.as_secs()
            )),
        }
    }

    pub(crate) fn check_stop(&self) -> Result<(), Stopped> {
        if self.stop.load(Ordering::SeqCst) { Err(Stopped) } else { Ok(()) }
    }
}
