//! What the templates of all formats share: their prelude, and the default system prompt as a literal.

const JINJA_NUMBERS: &str = include_str!("numbers.jinja");

/// Fills in a Go template's `@DEFAULT@` with the default system prompt.
pub(crate) fn go(template: &str, default_system: &str) -> String {
    // A Modelfile drops what is not printable, and ends at a line with three quotes.
    let escape = |character: char| match character {
        ' '..='~' if !matches!(character, '"' | '\\') => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    template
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
