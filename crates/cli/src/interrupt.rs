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

/// Call this before any thread is started.
pub fn install() -> anyhow::Result<()> {
    if ctrlc::try_set_handler(on_signal).is_ok() {
        return Ok(());
    }
    // We were started with a signal ignored, as `nohup` does. ctrlc takes SIGHUP over with the others,
    // which would end the run at logout, so it is blocked here and in the threads that follow.
    #[cfg(unix)]
    nix::sys::signal::SigSet::from(nix::sys::signal::SIGHUP).thread_block()?;
    Ok(ctrlc::set_handler(on_signal)?)
}

fn on_signal() {
    if STOP.swap(true, SeqCst) || !DEFERRING.load(SeqCst) {
        std::process::exit(EXIT_STATUS.into());
    }
    ui::note("Stopping at a checkpoint. Ctrl-C again exits at once, without saving.");
}

/// Runs work that watches the flag and stops by itself. Also returns whether a signal came.
pub fn deferred<T>(work: impl FnOnce(&AtomicBool) -> T) -> (T, bool) {
    DEFERRING.store(true, SeqCst);
    let result = work(&STOP);
    DEFERRING.store(false, SeqCst);
    (result, STOP.load(SeqCst))
}
