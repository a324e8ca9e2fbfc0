//! Takes a required value out of a request, which then gets a question that names what is missing.

use std::ops::Range;

use serde_json::Value;
use tooltune_chat::{Conversation, Message};

use super::negatives::branch;
use super::topic::split;
use crate::util::seeded::SeededRng;

/// Words that only lead up to a value, and go with it.
const LEAD_INS: &str =
    "a about an and around as at be by called for from in into is named near of on the titled to with";
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
/// With fewer words, what is left would not say which tool is meant.
const FEWEST_WORDS_LEFT: usize = 3;
/// A shorter name, such as `q`, would tell the user nothing.
const SHORTEST_NAME: usize = 3;

const QUESTIONS: [&str; 8] = [
    "What is the {}?",
    "What {} should I use?",
    "What should the {} be?",
    "Which {} do you mean?",
    "Which {} would you like?",
    "Could you tell me the {}?",
    "Can you give me the {}?",
    "Please tell me the {}.",
];

/// `row` up to one of its calls, with the question in place of that call. `None` if no required value is spelled out,
/// just once, in the request before its call.
pub(super) fn without_a_value(row: &Conversation, rng: &mut SeededRng) -> Option<Conversation> {
    let mut options = Vec::new();
    for (at, reply) in row.labelled_replies() {
        let ([call], [earlier @ .., Message::User(request)]) = (&reply.calls[..], &row.messages[..at]) else {
            continue;
        };
        let Some(tool) = row.tools.iter().find(|tool| tool.name() == call.name) else { continue };
        for name in tool.required().filter(|name| name.len() >= SHORTEST_NAME) {
            let Some(value) = call.arguments.get(name).and_then(spelling) else { continue };
            let is_known = earlier.iter().any(|message| mentions(message, &value));
            let is_shared =
                call.arguments.values().filter(|other| spelling(other).as_ref() == Some(&value)).count() > 1;
            if let Some(shorter) = cut(request, &value).filter(|_| !is_known && !is_shared) {
                options.push((at - 1, shorter, name));
            }
        }
    }
    let (at, request, name) = rng.shuffled(options).next()?;
    let question = question_for(name, |count| rng.below(count));
    Some(branch(row, at, [Message::User(request), Message::assistant(question, Vec::new())]))
}

/// A question that names a missing parameter. `choose` gets the number of wordings, and picks one.
pub fn question_for(parameter: &str, choose: impl FnOnce(usize) -> usize) -> String {
    QUESTIONS[choose(QUESTIONS.len())].replace("{}", &Vec::from_iter(split(parameter)).join(" "))
}

/// `request` without `value` and the words that lead up to it. `None` unless it stands there once, and enough is left.
pub fn without_value(request: &str, value: &str) -> Option<String> {
    cut(request, &value.trim().to_ascii_lowercase())
}

/// A value as a request would spell it, in lower case.
fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Some(text.trim().to_ascii_lowercase()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn mentions(message: &Message, value: &str) -> bool {
    let text = match message {
        Message::System(text) | Message::User(text) | Message::ToolResult { content: text, .. } => text,
        Message::Assistant(reply) if reply.calls.is_empty() => &reply.text,
        Message::Assistant(reply) => &format!("{} {:?}", reply.text, reply.calls),
    };
    text.to_ascii_lowercase().contains(value)
}

/// `request` without `value`, its quotation marks and the words that lead up to it.
fn cut(request: &str, value: &str) -> Option<String> {
    let Range { start, end } = only_place(request, value)?;
    let mut before = request[..start].trim_end_matches(QUOTES).trim_end();
    while let Some((rest, word)) = before.rsplit_once(' ')
        && LEAD_INS.split(' ').any(|lead_in| lead_in.eq_ignore_ascii_case(word))
    {
        before = rest.trim_end();
    }
    let after = request[end..].trim_start_matches(QUOTES);
    let shorter = format!("{}{after}", before.trim_end_matches([',', ':']));
    let shorter = shorter.trim_start_matches([' ', ',', '.']);
    (shorter.split_whitespace().count() >= FEWEST_WORDS_LEFT).then(|| shorter.to_owned())
}

/// Where `value` stands, if it does so once, and is not part of a longer word, number or path.
fn only_place(request: &str, value: &str) -> Option<Range<usize>> {
    let lower = request.to_ascii_lowercase();
    let start = lower.find(value).filter(|&start| lower.rfind(value) == Some(start))?;
    let end = start + value.len();
    let before = request[..start].trim_end_matches(QUOTES);
    let after = request[end..].trim_start_matches(QUOTES).trim_start_matches(['.', ',', '?', '!', ';']);
    let is_edge = |next: Option<char>| next.is_none_or(char::is_whitespace);
    (is_edge(before.chars().next_back()) && is_edge(after.chars().next())).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::cut;

    #[test]
    fn a_value_goes_with_its_quotes_and_lead_in() {
        for (request, value, shorter) in [
            ("Is it cold in Oslo?", "oslo", Some("Is it cold?")),
            ("Play the song called “Blue Ölands” now", "blue Ölands", Some("Play the song now")),
            ("Fly from Rome to Nice on the 8th.", "nice", Some("Fly from Rome on the 8th.")),
            ("Set the volume to 3.5 please", "3", None),
            ("Open the file src/main.rs now", "main.rs", None),
            ("From Oslo to Oslo and back", "oslo", None),
            ("Oslo, please.", "oslo", None),
        ] {
            assert_eq!(cut(request, value).as_deref(), shorter, "{request}");
        }
    }
}
