//! From the shape of a Nushell parameter to its JSON Schema, and from a JSON value back to that shape.

use serde_json::{Map, Value, json};

/// A parameter's syntax shape: the choices that data can fill, each with its JSON type and conversion.
pub(super) struct Shape(Vec<Choice>);

#[derive(Clone)]
struct Choice {
    kind: Option<&'static str>,
    items: Option<Box<Choice>>,
    conversion: &'static str,
}

const GLOB: &str = "into glob";
const CELL_PATH: &str =
    "split row '.' | each {|part| try { $part | into int } catch { $part } } | into cell-path";

impl Shape {
    /// Parses a syntax shape. A switch has none, and is a `bool`.
    pub fn of(spelled: Option<&str>) -> Self {
        Self(choices(spelled.unwrap_or("bool")))
    }

    pub fn is_code(&self) -> bool {
        self.0.is_empty()
    }

    pub fn schema(&self) -> Value {
        let mut kinds = Vec::from_iter(self.0.iter().map(|choice| choice.kind));
        kinds.sort();
        kinds.dedup();
        match (&self.0[..], &kinds[..]) {
            ([], _) => json!({"type": "string"}),
            ([choice, ..], [_]) => choice.schema(),
            (_, [None, ..]) => json!({}),
            _ => json!({ "type": kinds }),
        }
    }

    /// The commands that bring `value`, on the pipeline, into this shape. A path stays a literal unless `is_pattern`.
    pub fn conversion(&self, value: &Value, is_pattern: bool) -> String {
        let fits = |choice: &&Choice| {
            matches!(
                (choice.kind, value),
                (Some("string"), Value::String(_)) | (Some("array"), Value::Array(_))
            )
        };
        let is_under_home = value.as_str().is_some_and(|path| path == "~" || path.starts_with("~/"));
        match self.0.iter().find(fits) {
            // Nushell expands a `~` only in a glob.
            Some(Choice { conversion: GLOB, .. }) if !is_pattern && is_under_home => {
                " | path expand --no-symlink".into()
            }
            Some(Choice { conversion: GLOB, .. }) if !is_pattern => String::new(),
            choice => choice.map(Choice::conversion).unwrap_or_default(),
        }
    }
}

impl Choice {
    fn schema(&self) -> Value {
        let kind = self.kind.map(|kind| ("type".to_owned(), kind.into()));
        Map::from_iter(
            kind.into_iter().chain(self.items.as_ref().map(|items| ("items".to_owned(), items.schema()))),
        )
        .into()
    }

    fn conversion(&self) -> String {
        match (&self.items, self.conversion) {
            (Some(items), _) if !items.conversion.is_empty() => {
                format!(" | each {{ $in{} }}", items.conversion())
            }
            (_, "") => String::new(),
            (_, conversion) => format!(" | {conversion}"),
        }
    }
}

fn choices(spelled: &str) -> Vec<Choice> {
    let (head, within) = spelled
        .split_once('<')
        .map_or((spelled, ""), |(head, rest)| (head, rest.strip_suffix('>').unwrap_or(rest)));
    let plain = |kind, conversion| vec![Choice { kind: Some(kind), items: None, conversion }];
    // Deeper shapes occur in no command, and would be a way to exhaust the stack.
    let inner = |spelled: &str| if spelled.matches('<').count() < 8 { choices(spelled) } else { Vec::new() };
    match head.trim() {
        "oneof" => split_outside_brackets(within).flat_map(inner).collect(),
        "list" => {
            let items = inner(within).into_iter().next().or(choices("any").pop());
            vec![Choice { kind: Some("array"), items: items.map(Box::new), conversion: "" }]
        }
        "table" => choices("list<record>"),
        "any" => vec![Choice { kind: None, items: None, conversion: "" }],
        "string" | "path" | "directory" | "filepath" => plain("string", ""),
        "glob" => plain("string", GLOB),
        "cell-path" => plain("string", CELL_PATH),
        "duration" => plain("string", "into duration"),
        "filesize" => plain("string", "into filesize"),
        "datetime" => plain("string", "into datetime"),
        "binary" => plain("string", "into binary"),
        "int" => plain("integer", ""),
        "float" | "number" => plain("number", ""),
        "bool" => plain("boolean", ""),
        "record" => plain("object", ""),
        _ => Vec::new(),
    }
}

fn split_outside_brackets(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
        c == ',' && depth == 0
    })
}
