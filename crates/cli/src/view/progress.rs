//! The task or the training in progress: a bar on a terminal, and plain lines elsewhere.

use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use tooltune_run::text::bytes;
use tooltune_run::{Progress, Unit};
use tooltune_train::Metrics;

use super::terminal::{bar, note, printable, shows_bars};
use super::training::Meter;

enum Showing {
    Nothing,
    Task { title: String, bar: ProgressBar },
    Training(Meter),
}

fn showing() -> MutexGuard<'static, Showing> {
    static SHOWING: Mutex<Showing> = Mutex::new(Showing::Nothing);
    SHOWING.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn clear() {
    *showing() = Showing::Nothing;
}

pub fn show(Progress { title, unit, done, total }: Progress) {
    let mut showing = showing();
    let task = match &*showing {
        Showing::Task { title: current, bar } if current == title => bar.clone(),
        _ => start_task(title, unit, total),
    };
    task.set_length(total);
    task.set_position(done);
    *showing =
        if done == total { Showing::Nothing } else { Showing::Task { title: title.to_owned(), bar: task } };
}

fn start_task(title: &str, unit: Unit, total: u64) -> ProgressBar {
    let (title, figures) = match unit {
        Unit::Items => (title.to_owned(), "{percent}%, {eta} left"),
        Unit::Bytes => (format!("{title} ({})", bytes(total)), "{percent}%, {bytes_per_sec}, {eta} left"),
    };
    if !shows_bars() {
        note(&title);
    }
    bar(&printable(&title), figures)
}

pub fn start_training(done: usize, steps: usize) {
    *showing() = Showing::Training(Meter::start(done, steps));
}

pub fn show_step(metrics: &Metrics) {
    if let Showing::Training(meter) = &mut *showing() {
        meter.show(metrics);
    }
}
