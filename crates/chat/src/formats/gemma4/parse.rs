//! Reads Gemma 4's calls as Ollama does, by way of JSON, so that blanks and JSON's own strings pass too.

use serde_json::Value;

use super::syntax::{CALL, QUOTE, is_bare};
use crate::{Call, Flaw};

pub(super) fn read_calls(text: &str, calls: &mut Vec<Call>) -> Result<(), Flaw> {
    for rest in text.split(CALL[0]).skip(1) {
        let (call, _) = rest.split_once(CALL[1]).ok_or(Flaw::UnclosedCall)?;
        calls.push(read_call(call).ok_or(Flaw::BadCall)?);
    }
    Ok(())
}

fn read_call(text: &str) -> Option<Call> {
    let text = text.strip_prefix("call:")?;
    let (name, arguments) = text.split_at(text.find('{').filter(|&at| at > 0)?);
    Some(Call { name: name.to_owned(), arguments: serde_json::from_str(&as_json(arguments)?).ok()? })
}

/// Turns quote tokens into JSON's quotes, and puts quotes around bare keys.
fn as_json(mut text: &str) -> Option<String> {
    let mut json = String::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|character| !is_bare(character)).unwrap_or(text.len());
        if let Some(rest) = text.strip_prefix(QUOTE) {
            let (string, after) = rest.split_once(QUOTE)?;
            json += &Value::from(string).to_string();
            text = after;
            continue;
        }
        let len = if first == '"' { json_string_len(text)? } else { word.max(first.len_utf8()) };
        let quote = if word > 0 && text[word..].starts_with(':') { "\"" } else { "" };
        json.extend([quote, &text[..len], quote]);
        text = &text[len..];
    }
    Some(json)
}

fn json_string_len(text: &str) -> Option<usize> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    strings.next()?.ok().map(|_| strings.byte_offset())
}
