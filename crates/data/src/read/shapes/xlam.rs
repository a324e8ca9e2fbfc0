//! xLAM's shape: one `query`, its `answers` and the `tools`.

use serde_json::{Value, json};

use super::tools::tools;
use super::{Role, RowParser, Turn, unreadable};
use crate::types::fault::Fault;
use crate::util::literal::unwrap_string;

impl RowParser<'_> {
    pub(super) fn read_xlam(&mut self, row: &Value) -> Result<(), Fault> {
        let mut fields = self.fields(row, "the row")?;
        let query = fields.take_text(&["query"]).ok_or_else(|| unreadable("`query` is not text"))?;
        let mut offered = unwrap_string(fields.take(&["tools"]), "the tool list", self.repairs)?.into_owned();
        // In xLAM an empty map means no parameters, not a schema that allows anything.
        for tool in
            offered.as_array_mut().into_iter().flatten().filter(|tool| tool["parameters"] == json!({}))
        {
            tool["parameters"] = json!({"type": "object", "properties": {}});
        }
        self.tools = tools(&offered, self.repairs)?;
        self.take_system_and_tools(&mut fields)?;
        let calls = self.calls(fields.take(&["answers"]), "`answers`")?;
        self.turns.extend([Turn::says(Role::User, query), Turn::new(Role::Model, calls)]);
        self.finish_row(fields)
    }
}
