//! Parses structured calls: OpenAI's, Anthropic's, Gemini's, LangChain's and the flat ones of data sets.

use serde_json::{Map, Value};
use tooltune_chat::Call;

use super::fields::{Fields, Place, unread_key};
use super::{Part, RowParser, one_or_more, unreadable};
use crate::Repair;
use crate::types::fault::Fault;
use crate::util::literal::unwrap_string;
use crate::util::spelling::is_among;

pub(super) const NAMES: [&str; 7] =
    ["name", "tool", "tool_name", "toolName", "function", "function_name", "action"];
pub(super) const ARGUMENTS: [&str; 6] =
    ["arguments", "args", "input", "parameters", "tool_input", "action_input"];
/// The keys of a call's id, by priority: a Responses item has an `id` of its own besides its `call_id`.
const IDS: [&str; 4] = ["call_id", "tool_call_id", "toolCallId", "id"];

/// The most calls in one turn. Pairing calls with their results takes quadratic time.
pub(super) const MOST_CALLS: usize = 256;

pub(super) fn too_many_calls() -> Fault {
    unreadable(format!("a turn has over {MOST_CALLS} calls"))
}

impl RowParser<'_> {
    /// Parses one call or a list of calls, perhaps inside a string.
    pub(super) fn calls(&mut self, value: &Value, what: &str) -> Result<Vec<Part>, Fault> {
        let value = unwrap_string(value, what, self.repairs)?;
        if value.get(MOST_CALLS).is_some() {
            return Err(too_many_calls());
        }
        let read = |one| self.call(self.fields(one, "a call")?);
        one_or_more(&value, what)?.iter().map(read).collect()
    }

    pub(super) fn call(&mut self, mut fields: Fields) -> Result<Part, Fault> {
        let outer_id = fields.take_id(&IDS);
        fields.take_all(|key, value| {
            is_among(key, "type status namespace thoughtSignature") && value.is_string()
        });
        if let Some((_, function)) = fields.take_if(&["function"], Value::is_object) {
            let Part::Call { id, call } = self.call(self.fields(function, "a call")?)? else {
                unreachable!("a call is read as a call")
            };
            fields.take_if(&NAMES, |name| *name == call.name);
            self.finish(fields, Place::Call, &[])?;
            return Ok(Part::Call { id: outer_id.or(id), call });
        }
        let name = fields.take_text(&NAMES);
        let given = fields.take(&ARGUMENTS);
        // Reject unknown keys here, or `{"name": "f", "order_id": 7}` would teach a call with no arguments.
        if given.is_null()
            && let Some((key, _)) = fields.take_all(|key, _| !is_among(key, "id index")).first()
        {
            return Err(unread_key(key, Place::Call));
        }
        self.finish(fields, Place::Call, &[])?;
        let mut arguments = self.arguments(given)?;
        let name = name.map(Value::from).or_else(|| {
            self.repairs.insert(Repair::NameInsideArguments);
            arguments.shift_remove("name")
        });
        match name {
            Some(Value::String(name)) => Ok(Part::Call { id: outer_id, call: Call { name, arguments } }),
            _ => Err(unreadable("a call has no `name`")),
        }
    }

    pub(super) fn arguments(&mut self, value: &Value) -> Result<Map<String, Value>, Fault> {
        match unwrap_string(value, "`arguments`", self.repairs)?.into_owned() {
            Value::Null => Ok(Map::new()),
            Value::Object(arguments) => Ok(arguments),
            _ => Err(unreadable("a call's `arguments` is not an object")),
        }
    }
}
