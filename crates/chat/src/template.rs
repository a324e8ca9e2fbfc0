//! What the templates of all formats share: their fragments, and the default system prompt as a literal.

use crate::Server;

const JINJA_NUMBERS: &str = include_str!("templates/numbers.jinja");
const JINJA_JSON: &str = include_str!("templates/json.jinja");

/// The fragments of Go templates, by their placeholders.
///
/// `spaced` rewrites Go's JSON as [`crate::json::Style::Call`], a byte at a time, since templates cannot replace text.
/// `slice $text (len (slice $text 1))` is the last byte: templates have no arithmetic. The opening leaves the system
/// prompt in `$said`, and the other messages in `$messages`; `$gap` is empty unless the chat has a system message.
const GO_FRAGMENTS: [(&str, &str); 3] = [
    ("@SPACED@", include_str!("templates/spaced.tmpl")),
    ("@TRIMMED@", include_str!("templates/trimmed.tmpl")),
    ("@OPENING@", include_str!("templates/opening.tmpl")),
];

/// Fixed ASCII text as a string literal, which Go and Jinja both read.
pub(crate) fn literal(text: &str) -> String {
    format!("{text:?}")
}

/// Fills in a Jinja template's `@JSON@` with the macros that spell tools and values as `server` does.
pub(crate) fn with_json_macros(template: &str, server: Server) -> String {
    template.replace("@JSON@", &JINJA_JSON.replace("@AS_OLLAMA@", &(server == Server::Ollama).to_string()))
}

/// Fills in a Go template's fragments, and its `@DEFAULT@` with the default system prompt.
pub(crate) fn go(template: &str, default_system: &str) -> String {
    // A Modelfile drops what is not printable, and ends at a line with three quotes.
    let escape = |character: char| match character {
        ' '..='~' if !matches!(character, '"' | '\\') => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    GO_FRAGMENTS
        .iter()
        .fold(template.to_owned(), |text, (placeholder, fragment)| {
            text.replace(placeholder, fragment.trim_end())
        })
        .trim_end()
        .replace("@DEFAULT@", &format!("\"{}\"", String::from_iter(default_system.chars().map(escape))))
}

/// Puts the prelude before a Jinja template, which finds the messages in `chat`, the default system prompt among them.
pub(crate) fn jinja(template: &str, default_system: &str, bos: bool) -> String {
    let mut text = String::from(if bos { "{{- bos_token -}}\n" } else { "" });
    text += "{%- set chat = messages -%}\n";
    if !default_system.is_empty() {
        // The literal is cut after each `<`: Ollama prefers a Jinja template to the Modelfile's if it spells `<think>`.
        let escapes = [("\\", r"\\"), ("'", r"\'"), ("\n", r"\n"), ("\r", r"\r"), ("<", "<' '")];
        let literal =
            escapes.iter().fold(default_system.to_owned(), |text, (from, to)| text.replace(from, to));
        text += "{%- if not (messages and messages[0].role in ['system', 'developer']) -%}\n";
        text +=
            &format!("  {{%- set chat = [{{'role': 'system', 'content': '{literal}'}}] + messages -%}}\n");
        text += "{%- endif -%}\n";
    }
    // llama.cpp's Jinja has no escapes for U+2028 and U+2029.
    text + JINJA_NUMBERS + &template.replace("@U2028@", "\u{2028}").replace("@U2029@", "\u{2029}")
}
