//! The tools that the rows of a log or a data set offer, each once.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tooltune_data::{Reading, built_in_name, read_conversation, read_tools};

use super::Found;
use super::listing::{listed, passed_over, ungrouped};

/// A row of any shape has one of these keys, and no schema.
const ROW_KEYS: [&str; 9] =
    ["messages", "conversations", "contents", "input", "prompt", "query", "chat", "request", "body"];

pub(super) fn is_row(item: &Value) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|&key| item.get(key).is_some());
    has_any(&ROW_KEYS) && !has_any(&["parameters", "inputSchema", "input_schema"])
}

/// A tool that changes in the course of a log is taken as it is last.
pub(super) fn read(rows: &[Value]) -> Found {
    let (mut found, mut places, mut warnings) = (Found::default(), HashMap::new(), BTreeSet::new());
    let mut unread = Vec::new();
    for (number, row) in rows.iter().enumerate() {
        let mut lists = [row, &row["request"], &row["body"]].into_iter().map(|request| &request["tools"]);
        let list = lists.find(|list| !list.is_null()).unwrap_or(&Value::Null);
        let items = list.as_array().into_iter().flatten().flat_map(ungrouped);
        warnings.extend(items.filter_map(built_in_name).map(passed_over));
        // A row's list is of use even if the row is not, as when it has an image.
        let tools = match read_conversation(row, Reading::default()) {
            Ok(conversation) => Ok(conversation.tools),
            Err(problem) if list.is_null() => Err(problem),
            Err(_) => read_tools(list),
        };
        let tools = tools.unwrap_or_else(|problem| {
            unread.push(format!("row {number}: {problem}"));
            Vec::new()
        });
        for tool in tools.iter().filter_map(|tool| listed(tool.definition()).ok()) {
            let name = tool.origin.name.clone();
            let place = *places.entry(name.clone()).or_insert(found.tools.len());
            match found.tools.get_mut(place) {
                Some(earlier) if earlier.definition == tool.definition => {}
                Some(earlier) => {
                    *earlier = tool;
                    earlier.warning = Some("differs from row to row, and is taken from the last".into());
                }
                None => found.tools.push(tool),
            }
        }
    }
    found.warnings.extend(warnings);
    let count = unread.len();
    found
        .warnings
        .extend(unread.first().map(|first| format!("{count} of the rows cannot be read, such as {first}")));
    found
}
