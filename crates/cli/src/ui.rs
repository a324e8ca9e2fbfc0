//! Results go to stdout and everything else to stderr: bars on a terminal, plain lines elsewhere.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result};
use indicatif::{HumanBytes, HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tooltune_hub::Download;

use crate::local_paths;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Tells the user something. A closed stderr is no reason to lose a run, so errors are ignored.
pub fn note(text: impl Display) {
    let line = printable(&format!("{text}\n"));
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

pub fn warn(text: impl Display) {
    note(local_paths::relative(&format!("warning: {text}")));
}

pub fn error(error: &anyhow::Error) {
    note(local_paths::relative(&format!("error: {error:#}")));
}

/// Whoever read our results has seen enough, as in `tune inspect | head`.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct StdoutClosed;

pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        result => result.context("cannot write to stdout"),
    }
}

/// Prints a command's result, for people or for programs.
pub fn report(result: &(impl Display + Serialize), json: bool) -> Result<()> {
    if json { print(serde_json::to_string(result)?) } else { print(result) }
}

/// Shows control characters as escapes, so that text from a data set cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' && c != '\t' {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Also escapes each character that is invisible or changes the direction of text, for what the user must approve.
pub fn unambiguous(text: &str) -> String {
    // Blank letters and variation selectors, which Unicode counts as printable.
    let is_blank = |c| matches!(c, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    // After a letter, so that accents stay as they are.
    let is_printable =
        |c: char| !c.is_control() && (c.is_ascii() || format!("a{c}").escape_debug().count() == 2);
    text.chars()
        .map(|c| if is_printable(c) && !is_blank(c) { c.to_string() } else { c.escape_unicode().to_string() })
        .collect()
}

/// "1 step", or "1,200 steps".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

pub fn shows_bars() -> bool {
    !BARS.is_hidden()
}

/// A bar that clears itself when dropped. `figures` is an indicatif template for its right side.
pub fn bar(title: &str, figures: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{prefix}} [{{bar:20}}] {figures}"))
        .expect("our templates are valid")
        .progress_chars("=> ");
    let bar = BARS.add(ProgressBar::no_length());
    bar.with_style(style).with_prefix(title.to_owned()).with_finish(ProgressFinish::AndClear)
}

/// Shows tasks that follow each other. Each ends with a report in which `done == total`.
#[derive(Default)]
pub struct Tasks(Mutex<Option<ProgressBar>>);

impl Tasks {
    pub fn show(&self, title: &str, done: usize, total: usize) {
        self.update(title, "{percent}%, {eta} left", done as u64, total as u64);
    }

    pub fn show_bytes(&self, title: &str, done: u64, total: u64) {
        let title = format!("{title} ({})", HumanBytes(total));
        self.update(&title, "{percent}%, {bytes_per_sec}, {eta} left", done, total);
    }

    pub fn show_download(&self, download: Download) {
        match download {
            Download::Bytes { file, done, total } => {
                self.show_bytes(&format!("Downloading {file}"), done, total)
            }
            Download::RateLimited(pause) => note(format_args!(
                "The hub has had too many requests, and asks to wait {} s",
                pause.as_secs()
            )),
        }
    }

    fn update(&self, title: &str, figures: &str, done: u64, total: u64) {
        let mut current = self.0.lock().expect("showing progress does not panic");
        let bar = current.get_or_insert_with(|| {
            if !shows_bars() {
                note(title);
            }
            bar(&printable(title), figures)
        });
        bar.set_length(total);
        bar.set_position(done);
        if done == total {
            *current = None;
        }
    }
}

/// Spells a word so that a POSIX shell reads it back as that one word.
pub fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@+,".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

pub fn shell_path(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}
