//! A row of a table: a `request`, and its `tool` and `arguments`, its `calls` or else its `answer`.

use serde_json::{Map, Value};
use tooltune_chat::{Call, Tool};

use super::fields::{Fields, Place};
use super::{Part, Role, RowParser, Turn, unreadable};
use crate::Reason;
use crate::check::schema::typed_argument;
use crate::check::undeclared_tool;
use crate::types::fault::Fault;
use crate::util::spelling::{bare, misspelled, resembles};

const COLUMNS: [&str; 6] = ["tool", "tools", "arguments", "calls", "answer", "system"];
/// Columns that describe the row, unless its tool has such a parameter and the row has no `arguments`.
const DESCRIPTIONS: [&str; 5] = ["answer", "system", "category", "split", "id"];

/// Whether a column is named as a parameter of one of the tools.
pub fn is_parameter_column(column: &str, tools: &[Tool]) -> bool {
    tools.iter().any(|tool| parameter(column, tool).is_some())
}

/// The parameter that a column names. Letter case and spaces are ignored, unless they tell two parameters apart.
fn parameter<'a>(column: &str, tool: &'a Tool) -> Option<&'a str> {
    let names = Vec::from_iter(tool.properties().map(|(name, _)| name));
    names
        .iter()
        .find(|&&name| name == column)
        .or_else(|| names.iter().find(|name| bare(name) == bare(column)))
        .copied()
}

impl RowParser<'_> {
    pub(super) fn read_table_row(&mut self, row: &Value) -> Result<(), Fault> {
        let mut fields = self.fields(row, "the row")?;
        let request =
            row["request"].as_str().ok_or_else(|| unreadable("the row has no text in `request`"))?;
        fields.take(&["request"]);
        self.take_tools(&mut fields)?;
        let tools = if row["tools"].is_null() { self.reading.tools.to_vec() } else { self.tools.clone() };
        let name = fields.take(&["tool"]);
        let given = fields.take(&["arguments"]);
        let mut arguments = self.arguments(given)?;
        let mut parts = self.calls(fields.take(&["calls"]), "`calls`")?;
        match name {
            Value::String(_) if tools.is_empty() => {
                let advice = "it has no tools; put tools.json beside a CSV file, or set data.tools";
                return Err(Reason::UndeclaredTool.because(advice));
            }
            Value::String(name) => {
                // Spreadsheets capitalise what is typed into a cell.
                let namesakes = tools.iter().filter(|tool| tool.name().eq_ignore_ascii_case(name));
                let tool = namesakes.min_by_key(|tool| tool.name() != name);
                let name = tool.map_or(name.as_str(), Tool::name);
                tool.map_or(Ok(()), |tool| {
                    take_arguments(&mut fields, tool, given.is_null(), &mut arguments)
                })?;
                parts.insert(0, Part::Call { id: None, call: Call { name: name.to_owned(), arguments } });
            }
            Value::Null if arguments.is_empty() => {}
            Value::Null => return Err(unreadable("the row has `arguments` but no `tool`")),
            _ => return Err(unreadable("`tool` is not a name; several calls go under `calls`")),
        }
        let is_stray = |column: &str, _: &Value| {
            given.is_null() && !DESCRIPTIONS.contains(&column) && is_parameter_column(column, &tools)
        };
        if let Some((column, _)) = fields.take_all(is_stray).first() {
            return Err(match name.as_str() {
                Some(name) if tools.iter().all(|tool| !tool.name().eq_ignore_ascii_case(name)) => {
                    undeclared_tool(name, &tools)
                }
                Some(name) => {
                    Reason::UndeclaredArgument.because(format!("`{name}` has no parameter `{column}`"))
                }
                None => unreadable(format!("the row has the argument `{column}` but no `tool`")),
            });
        }
        self.take_system_and_tools(&mut fields)?;
        match fields.take(&["answer"]) {
            Value::Null => {}
            Value::String(answer) => parts.insert(0, Part::Text(answer.clone())),
            _ => return Err(unreadable("`answer` is not text")),
        }
        self.turns.extend([Turn::says(Role::User, request), Turn::new(Role::Model, parts)]);
        self.finish(fields, Place::Row, &COLUMNS).map(drop)
    }
}

/// Adds the columns that are named as the tool's parameters.
fn take_arguments(
    fields: &mut Fields,
    tool: &Tool,
    is_only_source: bool,
    arguments: &mut Map<String, Value>,
) -> Result<(), Fault> {
    let is_argument = |column: &str, _: &Value| {
        parameter(column, tool).is_some() && (is_only_source || !DESCRIPTIONS.contains(&column))
    };
    for (column, cell) in fields.take_all(is_argument) {
        let name = parameter(column, tool).unwrap_or(column);
        let value = cell.as_str().map_or_else(|| cell.clone(), |text| typed_argument(tool, name, text));
        if *arguments.entry(name).or_insert(value.clone()) != value {
            return Err(unreadable(format!("the row gives two values for the argument `{name}`")));
        }
    }
    // Look for misspelled parameters, except short ones, which resemble each other by chance.
    let missing = tool
        .properties()
        .map(|(name, _)| name)
        .filter(|&name| name.len() > 3 && !arguments.contains_key(name));
    for name in missing.filter(|_| is_only_source) {
        if let Some((column, _)) =
            fields.take_all(|column, _| !DESCRIPTIONS.contains(&column) && resembles(column, name)).first()
        {
            return Err(unreadable(misspelled(column, name)));
        }
    }
    Ok(())
}
