//! The text of messages, joined and trimmed as servers and templates do it.

use crate::Message;

/// Trims ASCII blanks only, which is all that a Go template can do.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\r', '\n'])
}

/// The texts of a run of system or user messages, as Ollama joins them before a template sees them.
pub(crate) fn joined(turn: &[Message]) -> String {
    let texts = turn.iter().filter_map(|message| match message {
        Message::System(text) | Message::User(text) => Some(text.as_str()),
        _ => None,
    });
    Vec::from_iter(texts).join("\n\n")
}

/// Whether Ollama joins two neighbouring messages into one text.
pub(crate) fn are_joined(earlier: &Message, later: &Message) -> bool {
    matches!(
        (earlier, later),
        (Message::System(_), Message::System(_)) | (Message::User(_), Message::User(_))
    )
}

/// The number of system messages that `messages` open with.
pub(crate) fn opening_len(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| matches!(message, Message::System(_))).count()
}

/// The number of messages up to the user's last. Formats show reasoning only in the replies after those.
pub(crate) fn past_len(messages: &[Message]) -> usize {
    messages.iter().rposition(|message| matches!(message, Message::User(_))).map_or(0, |last| last + 1)
}
