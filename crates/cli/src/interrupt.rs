//! Ctrl-C and SIGTERM: during training the first one asks for a checkpoint; otherwise they end the process.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::ui;

pub const EXIT_STATUS: u8 = 130;

static DEFERRING: AtomicBool = AtomicBool::new(false);
static STOP: AtomicBool = AtomicBool::new(false);

/// The error of a command that stopped in good order because it was asked to.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

pub fn install() -> Result<(), ctrlc::Error> {
    ctrlc::set_handler(|| {
        if STOP.swap(true, SeqCst) || !DEFERRING.load(SeqCst) {
            std::process::exit(EXIT_STATUS.into());
        }
        ui::note("Stopping at a checkpoint. Ctrl-C again exits at once, without saving.");
    })
}

/// Runs work that watches the flag and stops by itself. Also returns whether a signal came.
pub fn deferred<T>(work: impl FnOnce(&AtomicBool) -> T) -> (T, bool) {
    DEFERRING.store(true, SeqCst);
    let result = work(&STOP);
    DEFERRING.store(false, SeqCst);
    (result, STOP.load(SeqCst))
}
