//! What the parsers of all formats share: finding the attempts at calls that no client would run.

use std::collections::HashSet;

use crate::{Answer, Call, Flaw, Tool};

/// Adds the calls of a generation to the list, up to the first that is malformed.
type ReadCalls = fn(&str, &mut Vec<Call>) -> Result<(), Flaw>;

impl Answer {
    /// Reads a generation with a format's own `read_calls`. If it has no call, its text is searched for a failed one.
    pub(crate) fn read(generation: &str, cut_off: bool, tools: &[Tool], read_calls: ReadCalls) -> Self {
        let mut calls = Vec::new();
        let flaw = match read_calls(generation, &mut calls) {
            Err(flaw) => Some(flaw),
            Ok(()) if calls.is_empty() => flaw_in_text(generation, cut_off, tools),
            Ok(()) => None,
        };
        Self::new(generation.to_owned(), calls, flaw, cut_off)
    }
}

/// The reasoning that a generation opens with, and the rest. Reasoning that is never closed runs to the end.
pub(crate) fn split_reasoning<'a>(
    generation: &'a str,
    [open, close]: [&str; 2],
) -> Option<(&'a str, &'a str)> {
    let rest = generation.trim_start().strip_prefix(open)?;
    let (reasoning, answer) = rest.split_once(close).unwrap_or((rest, ""));
    Some((reasoning.trim(), answer.trim_start()))
}

fn flaw_in_text(text: &str, cut_off: bool, tools: &[Tool]) -> Option<Flaw> {
    let is_call = |part: &str| tools.iter().any(|tool| spells_call(part, tool.name())) || is_json_call(part);
    let mut fenced = text.split("```").skip(1).step_by(2);
    if text.trim().is_empty() {
        Some(Flaw::Empty)
    } else if !tools.is_empty() && fenced.any(|block| block.starts_with("tool_") || is_call(block)) {
        Some(Flaw::MarkdownCall)
    } else if !tools.is_empty() && (text.contains("</tool_call>") || is_call(text)) {
        Some(Flaw::UntaggedCall)
    } else {
        (cut_off && repeats_itself(text)).then_some(Flaw::Loop)
    }
}

fn is_json_call(text: &str) -> bool {
    text.contains("\"name\":") && ["\"arguments\":", "\"parameters\":"].iter().any(|key| text.contains(key))
}

/// Whether `name` stands as a JSON call's, or as a function's at the start of a line, a list or a `print`.
fn spells_call(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + name.len()..]);
        let line = before.rsplit('\n').next().unwrap_or_default().trim_start();
        let key = before.strip_suffix('"').and_then(|key| key.trim_end().strip_suffix(':'));
        let is_named =
            |key: &str| ["\"name\"", "\"tool\"", "\"function\""].iter().any(|end| key.ends_with(end));
        before.ends_with("call:") && after.starts_with('{')
            || after.starts_with('(') && ["", "[", "print("].contains(&line)
            || after.starts_with('"') && key.is_some_and(is_named)
    })
}

/// Whether most of the second half of `text` has been said before. Prose seldom says any two dozen bytes twice.
fn repeats_itself(text: &str) -> bool {
    const SPAN: usize = 24;
    let (mut seen, half) = (HashSet::new(), text.len() / 2);
    let is_repeat = text.as_bytes().windows(SPAN).map(|span| !seen.insert(span));
    let repeats = is_repeat.enumerate().filter(|&(at, repeat)| repeat && at + SPAN > half).count();
    3 * repeats > 2 * half
}
