//! Nushell's commands as tools.

mod run;
mod shape;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Filter;
use crate::catalog::{ListedTool, Origin, unique_names};
pub(crate) use run::Nushell;
use shape::Shape;

/// The name of the parameter for a command's pipeline input.
const INPUT: &str = "input";
/// The value of [`INPUT`] that stands for the previous call's result.
const LAST_RESULT: &str = "$in";

pub(crate) struct Command {
    name: String,
    description: String,
    category: Option<String>,
    /// Whether the command is a keyword, whose arguments are not evaluated as plain values.
    is_keyword: bool,
    parameters: Vec<Parameter>,
    /// Whether the command runs only on pipeline input.
    needs_input: bool,
}

struct Parameter {
    /// The parameter's name in the JSON Schema.
    key: String,
    /// The parameter's name in Nushell.
    name: String,
    role: Role,
    shape: Shape,
    is_required: bool,
    description: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Input,
    Positional,
    Rest,
    Named,
    Switch,
    Output,
}

/// A row of one of a command's `signatures`.
#[derive(Deserialize)]
struct SignatureRow {
    parameter_name: Option<String>,
    parameter_type: Role,
    syntax_shape: Option<String>,
    #[serde(default)]
    is_optional: bool,
    description: Option<String>,
}

impl Command {
    /// Whether `item` is a row of `scope commands`. After `select`, any column may be missing.
    pub fn is_listed_in(item: &Value) -> bool {
        ["signatures", "search_terms", "extra_description", "decl_id"]
            .iter()
            .any(|&key| item.get(key).is_some())
    }

    pub fn read(item: &Value) -> Result<Self, String> {
        let text = |key: &str| item[key].as_str().map(str::to_owned);
        let by_input = item["signatures"]
            .as_object()
            .ok_or("it has no `signatures`, which hold its parameters; add them to `select`")?;
        // The signatures differ only in their input and output.
        let rows = by_input.values().next().map(Vec::<SignatureRow>::deserialize).transpose();
        let mut rows =
            rows.map_err(|error| format!("its `signatures` are not Nushell's: {error}"))?.unwrap_or_default();
        let takes_input = by_input.keys().any(|input| input != "nothing");
        // Filters such as `get` and `length` accept nothing, but are of no use on it.
        let needs_input = takes_input && (!by_input.contains_key("nothing") || item["category"] == "filters");
        rows.retain(|row| {
            row.parameter_type != Role::Output && (row.parameter_type != Role::Input || takes_input)
        });

        let name_of = |row: &SignatureRow| match row.parameter_name.as_deref() {
            _ if row.parameter_type == Role::Input => INPUT.to_owned(),
            None | Some("") => "rest".to_owned(),
            Some(name) => name.to_owned(),
        };
        let names = Vec::from_iter(rows.iter().map(name_of));
        let keys = unique_names(names.iter().map(String::as_str));
        let parameter = |((row, name), key): ((SignatureRow, String), String)| {
            let (role, mut shape, mut description) = (
                row.parameter_type,
                Shape::of(row.syntax_shape.as_deref()),
                row.description.unwrap_or_default(),
            );
            if role == Role::Input {
                let default = if needs_input { ", the default," } else { "" };
                (shape, description) = (
                    Shape::of(Some("any")),
                    format!("The pipeline input. {LAST_RESULT}{default} is the last call's result."),
                );
            }
            Parameter {
                key,
                name,
                role,
                shape,
                is_required: !row.is_optional && matches!(role, Role::Positional | Role::Named),
                description,
            }
        };
        Ok(Self {
            name: text("name").ok_or("it has no `name`")?,
            description: text("description").or(text("usage")).unwrap_or_default(),
            category: text("category"),
            is_keyword: item["type"] == "keyword",
            parameters: rows.into_iter().zip(names).zip(keys).map(parameter).collect(),
            needs_input,
        })
    }

    /// The command as a tool. Unless `flags` is empty, only the flags that it matches are offered.
    pub fn listed(&self, flags: &[String]) -> ListedTool {
        let is_offered = |parameter: &&Parameter| {
            let is_wanted = matches!(parameter.role, Role::Positional | Role::Rest)
                || flags.is_empty()
                || Filter::matches(flags, &parameter.name);
            parameter.is_required || is_wanted && !parameter.shape.is_code()
        };
        let offered = || self.parameters.iter().filter(is_offered);
        let properties =
            Map::from_iter(offered().map(|parameter| (parameter.key.clone(), parameter.schema())));
        let required = Vec::from_iter(
            offered().filter(|parameter| parameter.is_required).map(|parameter| &parameter.key),
        );
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        ListedTool {
            definition: json!({"name": self.name, "description": self.description, "parameters": parameters}),
            origin: Origin { name: self.name.clone(), category: self.category.clone(), ..Origin::default() },
            warning: self.takes_code().then(|| "takes code, so `tune chat` will not run it".to_owned()),
        }
    }

    fn takes_code(&self) -> bool {
        self.is_keyword
            || self.parameters.iter().any(|parameter| parameter.is_required && parameter.shape.is_code())
    }
}

impl Parameter {
    fn schema(&self) -> Value {
        let mut schema = match self.role {
            Role::Rest => json!({"type": "array", "items": self.shape.schema()}),
            _ => self.shape.schema(),
        };
        schema["description"] = self.description.as_str().into();
        schema
    }
}
