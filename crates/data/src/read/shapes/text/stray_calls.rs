//! Finds a call in what is left as prose: one amid other text, or in a syntax that is not read.

use tooltune_chat::{Format, Tool};

use crate::Reason;
use crate::types::fault::Fault;

/// Control tokens that open a call in a syntax that no reader takes. Each prompt format adds its own.
const CALL_TOKENS: [&str; 4] =
    ["<｜tool▁call", "<|tool_calls_section_begin|>", "<|action_start|>", "<|channel|>"];
/// Plain-text tags that no reader takes, and a closing tag that nothing opened.
const CALL_TAGS: [&str; 3] = ["<tool_use>", "[TOOL_REQUEST]", "</tool_call>"];
/// What stands directly before a tool's name in a call.
const BEFORE_NAME: [&str; 5] = ["functions.", "call:", "name=\"", "name='", "name>"];
/// How far after a tool's name the label of its arguments is looked for, in characters.
const NEAR: usize = 40;
const NAME_KEYS: [&str; 5] = ["name", "tool", "function", "action", "command"];

pub(super) fn refuse(text: &str, tools: &[Tool]) -> Result<(), Fault> {
    let of_formats = Format::ALL.into_iter().filter_map(Format::call_opener);
    let marker =
        CALL_TOKENS.into_iter().chain(of_formats).chain(CALL_TAGS).find(|marker| text.contains(marker));
    let called =
        tools.iter().find(|tool| text.match_indices(tool.name()).any(|(at, _)| is_call(text, at, tool)));
    let what = match (called, marker) {
        (Some(tool), _) => format!("a call of `{:.64}`", tool.name()),
        (None, Some(marker)) => format!("`{marker}`"),
        (None, None) => return Ok(()),
    };
    Err(Reason::CallAsText.because(format!(
        "a reply spells {what} in a way that has no one reading; put the call in `tool_calls`"
    )))
}

/// Whether the tool's name at byte `at` is written as a call, and not merely mentioned.
fn is_call(text: &str, at: usize, tool: &Tool) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_filler = |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '`');
    let before = &text[..at];
    let after = &text[at + tool.name().len()..];
    if before.ends_with(is_word) || after.starts_with(is_word) {
        return false;
    }
    let opens_with_parameter = |text: &str| {
        let (key, rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
        tool.declares(key) && rest.trim_start_matches(is_filler).starts_with(['=', ':'])
    };
    if let Some(inside) = after.strip_prefix('(') {
        let opens_line = before.is_empty() || before.ends_with(['\n', '[']);
        return opens_line || opens_with_parameter(inside.trim_start_matches(|c| is_filler(c) || c == '{'));
    }
    let lead = before.trim_end_matches(is_filler);
    let key = lead
        .strip_suffix(':')
        .filter(|key| key.ends_with(['"', '\'']))
        .map(|key| key.trim_end_matches(is_filler));
    let object =
        after.trim_start_matches(|c| is_filler(c) || c == ':').trim_start_matches("json").trim_start();
    BEFORE_NAME.iter().any(|marker| before.ends_with(marker))
        || before.ends_with("</") && after.starts_with('>')
        || is_labelled(lead, after)
        || key.is_some_and(|key| NAME_KEYS.iter().any(|name| key.ends_with(name)))
        || object
            .strip_prefix('{')
            .is_some_and(|inside| opens_with_parameter(inside.trim_start_matches(is_filler)))
}

/// Whether the name fills a field such as `Tool: name` or `<tool>name</tool>`, with arguments or nothing after it.
fn is_labelled(lead: &str, after: &str) -> bool {
    let label =
        lead.strip_suffix([':', '=', '>']).and_then(|lead| lead.rsplit(|c: char| !c.is_alphabetic()).next());
    let near = String::from_iter(after.chars().take(NEAR)).to_lowercase();
    let has_arguments = near.trim_start_matches(' ').starts_with(['\n', '<', ',', '|'])
        && ["arg", "param", "input"].iter().any(|word| near.contains(word));
    label.is_some_and(|label| NAME_KEYS.contains(&label.to_lowercase().as_str()))
        && (has_arguments || near.trim().is_empty())
}
