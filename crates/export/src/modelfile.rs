//! Ollama's recipe for the exported model.

use tooltune_chat::Format;

const QUOTES: &str = r#"""""#;

/// `gguf_name` is relative to the Modelfile, so the two can be moved together.
pub(crate) fn text(gguf_name: &str, format: Format, num_ctx: usize, licence: &str) -> String {
    let mut lines = vec![format!("FROM ./{gguf_name}"), String::new()];
    lines.extend(format.stop_tokens().iter().map(|stop| format!("PARAMETER stop \"{stop}\"")));
    lines.extend([
        format!("PARAMETER num_ctx {num_ctx}"),
        "# A call repeats names and values from the prompt, which the default of 1.1 punishes.".to_owned(),
        "PARAMETER repeat_penalty 1".to_owned(),
        String::new(),
        format!("TEMPLATE {QUOTES}{}{QUOTES}", format.ollama_template()),
        String::new(),
    ]);
    lines.extend(quotable_parts(licence).iter().map(|part| format!("LICENSE {QUOTES}{part}{QUOTES}")));
    lines.join("\n") + "\n"
}

/// A Modelfile has no escapes, and a quoted value ends with the first line that ends in three quotes; the
/// next line would be read as an instruction. So such a line ends its part. Ollama takes any number of
/// licences, and shows them joined by line breaks.
fn quotable_parts(text: &str) -> Vec<String> {
    // Ollama drops unprintable characters before it looks, so none may hide the quotes here.
    let closes =
        |line: &&str| line.chars().filter(char::is_ascii_graphic).collect::<String>().ends_with(QUOTES);
    let lines: Vec<&str> = text.lines().flat_map(|line| line.split('\r')).collect();
    lines.split_inclusive(closes).map(|part| part.join("\n")).collect()
}
