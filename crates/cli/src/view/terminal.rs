//! Writes to stdout and stderr, with users' text escaped and this machine's paths shortened.

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::MAIN_SEPARATOR;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes a line to stderr. A closed stderr is no reason to lose a run, so errors are ignored.
pub fn note(text: impl Display) {
    let line = printable(&format!("{text}\n"));
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

pub fn warn(text: impl Display) {
    note(with_short_paths(&format!("warning: {text}")));
}

pub fn error(error: &anyhow::Error) {
    note(with_short_paths(&format!("error: {error:#}")));
}

/// Spells the paths in a message from the working directory, or else from `~`.
fn with_short_paths(message: &str) -> String {
    let roots = [(env::current_dir().ok(), String::new()), (env::home_dir(), format!("~{MAIN_SEPARATOR}"))];
    roots.into_iter().fold(message.to_owned(), |message, (root, short)| {
        let Some(root) = root.filter(|root| root.parent().is_some()) else { return message };
        let root = root.join("").display().to_string();
        // Only at the start of a path: `/root/` is also the middle of `/srv/root/a`.
        [' ', '`', '(', '=', '\''].iter().fold(message, |message, before| {
            message.replace(&format!("{before}{root}"), &format!("{before}{short}"))
        })
    })
}

/// The error of a closed pipe: whoever read our results has seen enough, as in `tune inspect | head`.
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
pub fn report<T: Serialize>(result: &T, json: bool, text: impl FnOnce(&T) -> String) -> Result<()> {
    print(if json { serde_json::to_string(result)? } else { text(result) })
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
