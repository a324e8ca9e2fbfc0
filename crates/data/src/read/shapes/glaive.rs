//! Glaive v2's shape: `system` and `chat`, each one text with its speakers in capitals.

use serde_json::Value;

use super::{Part, Role, RowParser, ToolResult, Turn, unreadable};
use crate::types::fault::Fault;

const WITHOUT_TOOLS: &str = "You are a helpful assistant, with no access to external functions.";
const SPEAKERS: [(&str, Role); 3] =
    [("USER:", Role::User), ("ASSISTANT:", Role::Model), ("FUNCTION RESPONSE:", Role::Tool)];
const TURN_END: &str = "<|endoftext|>";

impl RowParser<'_> {
    pub(super) fn read_glaive(&mut self, row: &Value) -> Result<(), Fault> {
        let mut fields = self.fields(row, "the row")?;
        let chat = fields.take_text(&["chat"]).ok_or_else(|| unreadable("`chat` is not text"))?;
        let system = fields.take_text(&["system"]).unwrap_or_default();
        let system = system.trim().trim_start_matches("SYSTEM:").replace(WITHOUT_TOOLS, "");
        self.turns.extend((!system.trim().is_empty()).then(|| Turn::says(Role::System, system.trim())));
        self.take_system_and_tools(&mut fields)?;
        for (role, text) in turns(chat)? {
            let content = text.trim().trim_end_matches(TURN_END).trim_end().to_owned();
            self.turns.push(match role {
                Role::Tool => {
                    Turn::new(role, vec![Part::Result(ToolResult { content, ..ToolResult::default() })])
                }
                _ => Turn::says(role, content),
            });
        }
        self.finish_row(fields)
    }
}

/// A turn starts where a line starts with its speaker.
fn turns(chat: &str) -> Result<Vec<(Role, String)>, Fault> {
    let mut turns: Vec<(_, String)> = Vec::new();
    for line in chat.trim_start().split_inclusive('\n') {
        let opened =
            SPEAKERS.into_iter().find_map(|(speaker, role)| Some((role, line.strip_prefix(speaker)?)));
        match (opened, turns.last_mut()) {
            (Some((role, text)), _) => turns.push((role, text.to_owned())),
            (None, Some((_, text))) => text.push_str(line),
            (None, None) => return Err(unreadable("`chat` does not start with USER: or ASSISTANT:")),
        }
    }
    Ok(turns)
}
