//! Takes out the reasoning that a reply holds inline. Only that which it opens with can be kept.

use super::super::{join, unreadable};
use super::find_at_line_start;
use crate::Repair;
use crate::types::fault::{Fault, Repairs};

const TAGS: [(&str, &str); 7] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<scratch_pad>", "</scratch_pad>"),
    ("<scratchpad>", "</scratchpad>"),
    ("[THINK]", "[/THINK]"),
];

/// The blocks of reasoning that `text` opens with, and the rest. They come off first, since they may spell calls.
pub(super) fn split_leading(mut text: &str) -> Result<(Vec<&str>, &str), Fault> {
    let mut blocks = Vec::new();
    loop {
        let opened =
            TAGS.iter().find_map(|(open, close)| Some((text.trim_start().strip_prefix(open)?, open, close)));
        let end = match opened {
            Some((rest, open, close)) => {
                Some(rest.split_once(close).ok_or_else(|| unreadable(format!("{open} is never closed")))?)
            }
            // Some templates open the block in the prompt, so that the reply only closes it.
            None => text.split_once("</think>").filter(|(before, after)| {
                !before.contains("<think>") && (before.ends_with('\n') || after.starts_with('\n'))
            }),
        };
        let Some((block, after)) = end else { return Ok((blocks, text)) };
        blocks.push(block);
        text = after.trim_start();
    }
}

/// Removes an unopened `</think>` from the end of a reply with no calls: the text before it is the answer, not
/// reasoning.
pub(super) fn without_stray_ending<'a>(text: &'a str, repairs: &mut Repairs) -> &'a str {
    let answer = text.trim_end().strip_suffix("\n</think>").filter(|answer| !answer.contains("<think>"));
    answer.inspect(|_| _ = repairs.insert(Repair::ReasoningRemoved)).unwrap_or(text)
}

/// Removes the blocks of reasoning that start a line of `text`. `<think>` counts anywhere, except in inline code.
pub(super) fn removed_from(text: &str, repairs: &mut Repairs) -> String {
    let mut kept = text.to_owned();
    for (open, close) in TAGS {
        let mut pieces = Vec::new();
        let mut rest = kept.as_str();
        let find = |text: &str| match open {
            "<think>" => text.match_indices(open).map(|(at, _)| at).find(|&at| !text[..at].ends_with('`')),
            _ => find_at_line_start(text, open),
        };
        while let Some(start) = find(rest)
            && let Some((_, after)) = rest[start..].split_once(close)
        {
            pieces.push(rest[..start].trim_end());
            rest = after.trim_start();
        }
        if !pieces.is_empty() {
            repairs.insert(Repair::ReasoningRemoved);
            kept = join(pieces.into_iter().chain([rest]));
        }
    }
    kept
}
