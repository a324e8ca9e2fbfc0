//! Parses what other models' prompt formats write into a message's text: tool lists, reasoning, calls and results.
//!
//! Each is converted where it has one reading. Otherwise the row is dropped, since a call that stayed text would be
//! trained on as prose.

mod call_body;
mod reasoning;
mod reply;
mod stray_calls;
mod tool_lists;

use super::{Part, Role, RowParser, ToolResult, unreadable};
use crate::Repair;
use crate::types::fault::{Fault, Repairs};
use crate::util::literal::structure;

const RESULT_TAGS: [(&str, &str); 4] = [
    ("<tool_response>", "</tool_response>"),
    ("<TOOL_RESPONSE>", "</TOOL_RESPONSE>"),
    ("<function_results>", "</function_results>"),
    ("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
];
const OBSERVATION: &str = "Observation:";

impl RowParser<'_> {
    /// Takes tool lists out of the system messages and the first request, and keeps them if the row has no others.
    pub(super) fn take_tools_from_text(&mut self) -> Result<(), Fault> {
        let mut turns = std::mem::take(&mut self.turns);
        let first_request = turns.iter().position(|turn| turn.role == Role::User);
        for (index, mut turn) in turns.drain(..).enumerate() {
            if let [Part::Text(text)] = &mut turn.parts[..]
                && (turn.role == Role::System || Some(index) == first_request)
                && self.take_tool_lists(text, turn.role)?
                && text.is_empty()
            {
                continue;
            }
            self.turns.push(turn);
        }
        Ok(())
    }

    /// Parses the calls and results in the turns' text. It needs the row's tools, whose names tell a call from prose.
    pub(super) fn take_calls_from_text(&mut self) -> Result<(), Fault> {
        let mut turns = std::mem::take(&mut self.turns);
        let mut follows_call = false;
        for turn in &mut turns {
            let given = std::mem::take(&mut turn.parts);
            let has_calls = given.iter().any(|part| part.call().is_some());
            for part in &given {
                let read = match part {
                    Part::Text(text) if turn.is_models() => {
                        let text = if has_calls {
                            text
                        } else {
                            reasoning::without_stray_ending(text, self.repairs)
                        };
                        self.reply_parts(text, turn.role)?
                    }
                    Part::Text(text) if turn.role == Role::User => {
                        results_from_user(text, follows_call, self.repairs)?
                    }
                    Part::Result(result) => results_from_tool(result, self.repairs)?,
                    other => vec![other.clone()],
                };
                // Some logs keep a reply's raw text beside the calls that were parsed from it.
                let is_repeated = |read: &Part| {
                    part.call().is_none()
                        && read.call().is_some()
                        && given.iter().any(|other| other.call() == read.call())
                };
                turn.parts.extend(read.into_iter().filter(|read| !is_repeated(read)));
            }
            follows_call = turn.parts.last().is_some_and(|part| part.call().is_some());
        }
        self.turns = turns;
        Ok(())
    }
}

/// Parses the results in a user's turn, where formats with no role for tools put them.
fn results_from_user(text: &str, follows_call: bool, repairs: &mut Repairs) -> Result<Vec<Part>, Fault> {
    if let Some(content) = text.trim_start().strip_prefix(OBSERVATION).filter(|_| follows_call) {
        return Ok(vec![result(content.trim())]);
    }
    let (mut parts, rest) = tagged_results(text, repairs)?;
    parts.extend((parts.is_empty() || !rest.is_empty()).then(|| Part::Text(rest.to_owned())));
    Ok(parts)
}

fn results_from_tool(given: &ToolResult, repairs: &mut Repairs) -> Result<Vec<Part>, Fault> {
    match tagged_results(&given.content, repairs)? {
        (parts, _) if parts.is_empty() => Ok(vec![Part::Result(given.clone())]),
        (mut parts, "") => {
            if let [Part::Result(only)] = &mut parts[..] {
                (only.id, only.name) = (given.id.clone(), given.name.clone().or(only.name.take()));
            }
            Ok(parts)
        }
        _ => Err(unreadable("a tool turn has text outside <tool_response>")),
    }
}

/// The pair of result tags that `text` starts with.
fn result_tags(text: &str) -> Option<(&'static str, &'static str)> {
    RESULT_TAGS.into_iter().find(|(open, _)| text.starts_with(open))
}

/// The results between tags that `text` opens with, and the text after them.
fn tagged_results<'a>(mut text: &'a str, repairs: &mut Repairs) -> Result<(Vec<Part>, &'a str), Fault> {
    let mut parts = Vec::new();
    while let Some((open, close)) = result_tags(text.trim_start()) {
        let block = text.trim_start()[open.len()..].split_once(close);
        let block =
            block.filter(|(inside, _)| !inside.contains(open) && result_tags(inside.trim_start()).is_none());
        let (inside, after) = block.ok_or_else(|| unreadable(format!("{open} is never closed")))?;
        parts.push(result(trim(inside, repairs)));
        text = trim(after, repairs);
    }
    Ok((parts, text))
}

/// A result with `content` unchanged, since a server passes on whatever a tool returned. Hermes' envelope names its
/// tool.
fn result(content: &str) -> Part {
    let content_value = content.into();
    let envelope = structure(&content_value).filter(|envelope| envelope.get("content").is_some());
    let name = envelope.and_then(|envelope| envelope["name"].as_str().map(str::to_owned));
    Part::Result(ToolResult { id: None, name, content: content.to_owned() })
}

/// Trims blanks, and the backslash and `n` that some rows have for each line break beside a tag.
fn trim<'a>(text: &'a str, repairs: &mut Repairs) -> &'a str {
    let text = text.trim();
    let bare = text.trim_start_matches("\\n").trim_end_matches("\\n");
    if bare.len() < text.len() {
        repairs.insert(Repair::EscapedLineBreak);
    }
    bare.trim()
}

/// Where `marker` first opens a line of `text`.
fn find_at_line_start(text: &str, marker: &str) -> Option<usize> {
    text.match_indices(marker).map(|(at, _)| at).find(|&at| at == 0 || text[..at].ends_with('\n'))
}
