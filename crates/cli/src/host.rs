//! Joins a run to this process: its events go to the terminal, and Ctrl-C or SIGTERM stops it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use tooltune_run::{Event, Host};

use crate::view::{self, terminal};

/// The exit status after a signal.
pub const INTERRUPTED: u8 = 130;

/// During training the first signal asks for a checkpoint. Any other ends the process.
/// Call this before any thread is started.
pub fn install(force: bool) -> Result<Host> {
    let is_stoppable = Arc::new(AtomicBool::new(false));
    let mut host = Host::new({
        let is_stoppable = is_stoppable.clone();
        move |event| {
            if let Event::Stoppable(now) = event {
                is_stoppable.store(now, SeqCst);
            }
            view::observe(event);
        }
    });
    host.force = force;
    let stop = host.stop.clone();
    let on_signal = move || {
        if stop.swap(true, SeqCst) || !is_stoppable.load(SeqCst) {
            std::process::exit(INTERRUPTED.into());
        }
        terminal::note("Stopping at a checkpoint. Ctrl-C again exits at once, without saving.");
    };
    if ctrlc::try_set_handler(on_signal.clone()).is_err() {
        // The process was started with a signal ignored, as by `nohup`. ctrlc takes SIGHUP over with the others,
        // which would end the run at logout, so it is blocked here and in the threads that follow.
        #[cfg(unix)]
        nix::sys::signal::SigSet::from(nix::sys::signal::SIGHUP).thread_block()?;
        ctrlc::set_handler(on_signal)?;
    }
    Ok(host)
}
