//! Extracts a tool list that a prompt holds as text. The prompt format's own list replaces it, and the instructions on
//! calling that come with it.

use std::ops::Range;

use serde_json::{Deserializer, Value};

use super::super::tools::tools;
use super::super::{Role, RowParser, join, unreadable};
use super::call_body::one_after_another;
use super::reply::TAGS;
use super::trim;
use crate::types::fault::Fault;

const LIST_TAGS: [(&str, &str); 7] = [
    ("<tools>", "</tools>"),
    ("<functions>", "</functions>"),
    ("<AVAILABLE_TOOLS>", "</AVAILABLE_TOOLS>"),
    ("[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    ("<|im_system|>tool_declare<|im_middle|>", "<|im_end|>"),
    ("<|tool|>", "<|/tool|>"),
    ("<|tool_list_start|>", "<|tool_list_end|>"),
];
/// How the instructions of Hermes, Glaive, Llama and Qwen begin. They run up to the list.
const PREAMBLES: [&str; 5] = [
    "You are a function calling AI model",
    "You are an expert structured information extraction AI model",
    "You are a helpful assistant with access to the following functions",
    "Given the following functions",
    "# Tools\n",
];
const TOOLACE_PREAMBLE: &str = "You are an expert in composing functions.";
/// ToolACE's instructions end with one of these. What follows, such as the time, stays.
const TOOLACE_ENDINGS: [&str; 2] = ["in tools call sections.", "also point it out."];
const TOOLACE_LIST: &str = "Here is a list of functions in JSON format that you can invoke:";
/// How Llama's and Gemma's prompts introduce their tools, in the first request.
const ANNOUNCEMENTS: [&str; 3] =
    ["Given the following functions", "access to the following", "access to functions"];
/// Markers, like those in [`TAGS`], of text that describes how to call.
const CALL_SYNTAX: [&str; 4] = ["\"arguments\"", "\"parameters\"", "Action Input", "func_name1"];
/// Bounds the work on a prompt that is full of brackets or of lists.
const MOST_TRIES: usize = 256;
const MOST_LISTS: usize = 64;

/// Where a prompt lists tools.
struct Listing {
    /// The range of the list, including its markers.
    whole: Range<usize>,
    inside: Range<usize>,
}

impl RowParser<'_> {
    /// Removes the tool lists from `prompt`, and says whether it had any. In a request, JSON that nothing announces is
    /// what the user is asking about, and stays.
    pub(super) fn take_tool_lists(&mut self, prompt: &mut String, role: Role) -> Result<bool, Fault> {
        let is_only_source = self.tools.is_empty();
        let is_system = role == Role::System;
        for found in 0..=MOST_LISTS {
            let Some(Listing { whole, inside }) = tagged(prompt).or_else(|| {
                untagged(prompt).filter(|list| is_system || announces_tools(&prompt[..list.whole.start]))
            }) else {
                if is_system && is_only_source && found == 0 && prompt.starts_with(TOOLACE_PREAMBLE) {
                    return Err(unreadable("the system prompt does not list its tools as JSON"));
                }
                return Ok(found > 0);
            };
            if is_only_source {
                let listed = trim(&prompt[inside], self.repairs);
                for list in one_after_another(listed).unwrap_or_else(|| vec![listed.into()]) {
                    self.tools.extend(tools(&list, self.repairs)?);
                }
            }
            let before = &prompt[..whole.start];
            let after = &prompt[whole.end..];
            *prompt = match before.trim_end().strip_suffix(TOOLACE_LIST) {
                Some(before) => {
                    let own = TOOLACE_ENDINGS.iter().find_map(|ending| before.split_once(ending));
                    own.map_or(before, |(_, own)| own).trim().to_owned()
                }
                None => join([own_before(before).trim(), trim(&own_after(after), self.repairs)]),
            };
        }
        Err(unreadable(format!("a prompt has over {MOST_LISTS} tool lists")))
    }
}

/// Finds a tool list between tags. The prose around a list may mention an empty pair of them, or use them for other
/// text.
fn tagged(prompt: &str) -> Option<Listing> {
    LIST_TAGS.iter().find_map(|(open, close)| {
        let mut from = 0;
        let mut other = None;
        for (end, _) in prompt.match_indices(close) {
            let start = prompt[from..end].rfind(open).map(|start| from + start);
            from = end;
            let Some(start) = start else { continue };
            let listing = Listing { whole: start..end + close.len(), inside: start + open.len()..end };
            let inside = prompt[listing.inside.clone()].trim_start().trim_start_matches("\\n");
            if inside.starts_with(['[', '{']) {
                return Some(listing);
            }
            other = Some(listing);
        }
        other.filter(|listing| {
            PREAMBLES[..2].iter().any(|preamble| prompt[..listing.whole.start].contains(preamble))
        })
    })
}

/// Finds JSON that defines tools, as a list or as one object after another.
fn untagged(prompt: &str) -> Option<Listing> {
    let is_tool = |value: &Value| {
        let tool = value.get("function").unwrap_or(value);
        let has_schema =
            ["parameters", "input_schema", "inputSchema"].iter().any(|&key| tool.get(key).is_some());
        tool["name"].is_string() && tool["description"].is_string() && has_schema
    };
    let mut from = prompt.contains("\"description\"").then_some(0)?;
    for _ in 0..MOST_TRIES {
        let start = from + prompt[from..].find(['[', '{'])?;
        let mut stream = Deserializer::from_str(&prompt[start..]).into_iter::<Value>();
        let mut end = start;
        from = start + 1;
        while let Some(Ok(value)) = stream.next() {
            from = start + stream.byte_offset();
            if !is_tool(value.get(0).unwrap_or(&value)) {
                break;
            }
            end = from;
        }
        if end > start {
            return Some(Listing { whole: start..end, inside: start..end });
        }
    }
    None
}

fn announces_tools(text: &str) -> bool {
    ANNOUNCEMENTS.iter().any(|words| text.contains(words))
}

fn describes_calls(text: &str) -> bool {
    CALL_SYNTAX.into_iter().chain(TAGS.iter().map(|tag| tag.open)).any(|marker| text.contains(marker))
}

/// The text before a list, less the words that lead up to it.
fn own_before(text: &str) -> String {
    let text = &text[..PREAMBLES.iter().find_map(|preamble| text.find(preamble)).unwrap_or(text.len())];
    let text = text.trim_end().trim_end_matches("```json").trim_end_matches("```").trim_end();
    let last_sentence = text.rfind('\n').max(text.rfind(". ")).map_or(0, |at| at + 1);
    let text = if text.ends_with(':') { &text[..last_sentence] } else { text };
    text.split_inclusive('\n')
        .flat_map(|line| line.split_inclusive(". "))
        .filter(|sentence| !describes_calls(sentence))
        .collect()
}

/// The text after a list, less the instructions on calling.
fn own_after(text: &str) -> String {
    let text = text.trim_start().trim_start_matches("```");
    let example = TAGS
        .iter()
        .filter(|tag| tag.close.starts_with("</"))
        .find_map(|tag| Some((tag, text.rsplit_once(tag.close)?)));
    let rest = match example {
        // An empty pair of tags is mentioned in the midst of a sentence.
        Some((tag, (before, after))) if before.trim_end_matches(' ').ends_with(tag.open) => {
            after.split_once('\n').map_or("", |(_, rest)| rest)
        }
        Some((_, (_, after))) => after,
        None => text,
    };
    rest.split_inclusive("\n\n").filter(|paragraph| !describes_calls(paragraph)).collect()
}
