//! Writes and reads calls in their tags.

use serde_json::{Deserializer, Value};

use crate::json::{self, Style};
use crate::{Answer, Call, Flaw, Reply, Server, Tool};

/// The words before the tool list. They are few, because every example pays for them.
pub(super) const TOOLS_PREAMBLE: &str =
    r#"To call a tool, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>. Tools:"#;

/// [`write_reply`] in a Go template.
///
/// Ollama learns the tag of a call from the first text inside the first `if` that names `.ToolCalls`.
/// So the separator before the calls tests a variable, and the one between calls comes after each.
pub(crate) const GO_REPLY: &str = include_str!("reply.tmpl");
pub(crate) const JINJA_REPLY: &str = include_str!("reply.jinja");

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";

pub(crate) fn write_reply(out: &mut String, reply: &Reply, tools: &[Tool], server: Server) {
    // Leading blanks would fuse with the newline of the turn's header into a token that no prompt ends in.
    let text = reply.text.trim_start_matches([' ', '\t', '\r', '\n']);
    out.push_str(text);
    for call in &reply.calls {
        if !out.ends_with('\n') {
            out.push('\n');
        }
        out.push_str("<tool_call>\n{\"name\": ");
        json::write_string(out, &call.name, Style::Call);
        out.push_str(", \"arguments\": ");
        json::write_arguments(out, call, tools, server);
        out.push_str("}\n</tool_call>");
    }
}

impl Answer {
    /// Reads a generation whose calls are JSON in `<tool_call>` tags, as [`crate::Conversation::as_tagged_text`] asks.
    pub fn from_tagged_text(generation: &str, cut_off: bool, tools: &[Tool]) -> Self {
        Self::read(generation, cut_off, tools, read_calls)
    }
}

fn read_calls(mut text: &str, calls: &mut Vec<Call>) -> Result<(), Flaw> {
    while let Some((_, rest)) = text.split_once(OPEN) {
        // The JSON says where it ends, since an argument may spell the closing tag.
        let mut values = Deserializer::from_str(rest).into_iter::<Value>();
        let value = values.next().and_then(Result::ok);
        let after = rest[values.byte_offset()..].trim_start().strip_prefix(CLOSE);
        let call = value.filter(Value::is_object).and_then(|value| serde_json::from_value(value).ok());
        let Some((call, after)) = call.zip(after) else {
            return Err(if rest.contains(CLOSE) { Flaw::BadCall } else { Flaw::UnclosedCall });
        };
        calls.push(call);
        text = after;
    }
    Ok(())
}
