//! An OpenAPI 3 document: each operation is a tool, whose parameters are those of its URL and its body.

use serde_json::{Map, Value, json};

use super::Found;
use crate::catalog::{ListedTool, Origin};

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];
const FORMS: [&str; 2] = ["application/x-www-form-urlencoded", "multipart/form-data"];
/// The keywords of JSON Schema that are copied as they are. OpenAPI's own, such as `xml`, say nothing about a call.
const PLAIN_KEYWORDS: &str = "type description enum const default format pattern minimum maximum multipleOf \
    minLength maxLength minItems maxItems uniqueItems minProperties maxProperties examples";
/// Past these limits a schema is cut off, and takes any value.
const MOST_DEPTH: usize = 12;
const MOST_SUBSCHEMAS: usize = 1000;

type Object = Map<String, Value>;

pub(super) fn is_document(value: &Value) -> bool {
    ["openapi", "swagger"].iter().any(|&key| value.get(key).is_some())
}

pub(super) fn read(document: &Value) -> Result<Found, String> {
    if !document["openapi"].to_string().trim_start_matches('"').starts_with('3') {
        return Err(
            "it is not of OpenAPI's version 3; convert Swagger 2 first, as swagger2openapi does".into()
        );
    }
    let mut found = Found::default();
    for (path, item) in document["paths"].as_object().into_iter().flatten() {
        let mut reader = Reader { document, open: Vec::new(), subschemas: 0, warning: None };
        let item = reader.follow(item);
        found.warnings.extend(reader.warning.take().map(|warning| format!("the path {path} {warning}")));
        for (method, operation) in item.as_object().into_iter().flatten() {
            if METHODS.contains(&method.as_str()) {
                found.tools.push(reader.tool(method, path, item, operation));
            }
        }
    }
    Ok(found)
}

struct Reader<'a> {
    document: &'a Value,
    /// The references that are being expanded.
    open: Vec<&'a str>,
    subschemas: usize,
    warning: Option<String>,
}

impl<'a> Reader<'a> {
    fn tool(&mut self, method: &str, path: &str, item: &'a Value, operation: &'a Value) -> ListedTool {
        self.subschemas = 0;
        let (mut properties, mut required) = (Object::new(), Vec::new());
        // An operation's own parameter takes the place of its path's.
        for parameter in [item, operation].into_iter().flat_map(|owner| list(&owner["parameters"])) {
            let parameter = self.follow(parameter);
            let is_required = parameter["required"] == true || parameter["in"] == "path";
            // Optional headers and cookies are a client's business.
            let is_offered = is_required || parameter["in"] == "query";
            let Some(name) = parameter["name"].as_str().filter(|_| is_offered) else { continue };
            let schema = parameter.get("schema").or_else(|| content_schema(parameter));
            properties.insert(name.to_owned(), self.described(schema, parameter).into());
            required.retain(|other| other != name);
            required.extend(is_required.then(|| Value::from(name)));
        }

        let body = self.follow(&operation["requestBody"]);
        if !body.is_null() {
            let schema = self.described(content_schema(body), body);
            let fields = schema.get("properties").and_then(Value::as_object).filter(|fields| {
                !fields.is_empty() && fields.keys().all(|name| !properties.contains_key(name))
            });
            if let Some(fields) = fields {
                properties.extend(fields.clone());
                required.extend(schema.get("required").map_or(&[][..], list).iter().cloned());
            } else {
                let name = if properties.contains_key("body") { "request_body" } else { "body" };
                properties.insert(name.to_owned(), schema.into());
                required.extend((body["required"] == true).then(|| name.into()));
            }
        }

        let words = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let unnamed = || Vec::from_iter([method].into_iter().chain(words)).join("_");
        let name = operation["operationId"].as_str().map_or_else(unnamed, str::to_owned);
        let mut texts = Vec::from_iter(
            ["summary", "description"].map(|key| operation[key].as_str().unwrap_or("").trim()),
        );
        texts.dedup();
        texts.retain(|text| !text.is_empty());
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        ListedTool {
            definition: json!({"name": name, "description": texts.join("\n"), "parameters": parameters}),
            origin: Origin {
                name,
                category: operation["tags"][0].as_str().map(str::to_owned),
                ..Origin::default()
            },
            warning: self.warning.take(),
        }
    }

    /// What `value` refers to, or itself.
    fn follow(&mut self, mut value: &'a Value) -> &'a Value {
        for _ in 0..MOST_DEPTH {
            value = value["$ref"].as_str().map_or(value, |reference| self.resolve(reference));
        }
        value
    }

    fn resolve(&mut self, reference: &str) -> &'a Value {
        let pointer =
            reference.strip_prefix('#').map(|pointer| pointer.replace("%7B", "{").replace("%7D", "}"));
        pointer.and_then(|pointer| self.document.pointer(&pointer)).unwrap_or_else(|| {
            self.warning = Some(format!(
                "refers to {reference}, which is not in the file; bundle the document into one"
            ));
            &Value::Null
        })
    }

    fn described(&mut self, schema: Option<&'a Value>, owner: &Value) -> Object {
        let mut schema = schema.map(|schema| self.schema(schema, 0)).unwrap_or_default();
        schema
            .extend(owner["description"].as_str().map(|text| ("description".to_owned(), text.trim().into())));
        schema
    }

    /// JSON Schema with no references, and with each `allOf` merged.
    fn schema(&mut self, given: &'a Value, depth: usize) -> Object {
        self.subschemas += 1;
        if depth > MOST_DEPTH || self.subschemas > MOST_SUBSCHEMAS {
            self.warning = Some("has a schema past the limits, whose deepest parts take any value".into());
            return Object::new();
        }
        let mut schema = Object::new();
        for (key, value) in given.as_object().into_iter().flatten() {
            let mut inner = |value| Value::from(self.schema(value, depth + 1));
            let converted = match (key.as_str(), value) {
                ("items" | "additionalProperties", Value::Object(_)) => inner(value),
                ("oneOf" | "anyOf", Value::Array(choices)) => choices.iter().map(inner).collect(),
                ("properties", Value::Object(all)) => self.properties(all, depth).into(),
                ("required", Value::Array(_))
                | ("exclusiveMinimum" | "exclusiveMaximum", Value::Number(_)) => value.clone(),
                ("examples", _) if !value.is_array() => continue,
                _ if PLAIN_KEYWORDS.split_whitespace().any(|keyword| keyword == key) => value.clone(),
                _ => continue,
            };
            // A discriminator tells the choices apart, which their schemas alone may not.
            schema.insert(if key == "oneOf" { "anyOf".into() } else { key.clone() }, converted);
        }
        if let Some(reference) = given["$ref"].as_str().filter(|reference| !self.open.contains(reference)) {
            let target = self.resolve(reference);
            self.open.push(reference);
            merge(&mut schema, self.schema(target, depth + 1));
            self.open.pop();
        }
        list(&given["allOf"]).iter().for_each(|part| merge(&mut schema, self.schema(part, depth + 1)));
        if let Some(kind) =
            schema.get_mut("type").filter(|kind| kind.is_string() && given["nullable"] == true)
        {
            *kind = json!([kind.take(), "null"]);
        }
        // A property that only responses have is required only of them.
        if let Some(Value::Object(properties)) = schema.get("properties").cloned()
            && let Some(Value::Array(required)) = schema.get_mut("required")
        {
            required.retain(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
        }
        schema
    }

    fn properties(&mut self, all: &'a Object, depth: usize) -> Object {
        let mut kept = Object::new();
        for (name, property) in all {
            if property["readOnly"] != true && self.follow(property)["readOnly"] != true {
                kept.insert(name.clone(), self.schema(property, depth + 1).into());
            }
        }
        kept
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The schema of a body or a parameter: that of JSON, or else of a form, or else the first.
fn content_schema(owner: &Value) -> Option<&Value> {
    let rank = |kind: &str| (!kind.contains("json"), !FORMS.contains(&kind));
    owner["content"].as_object()?.iter().min_by_key(|(kind, _)| rank(kind))?.1.get("schema")
}

/// Adds what `schema` lacks of `more`.
fn merge(schema: &mut Object, more: Object) {
    for (key, value) in more {
        match (key.as_str(), schema.get_mut(&key), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                more.into_iter().for_each(|(name, property)| _ = own.entry(name).or_insert(property))
            }
            ("required", Some(Value::Array(own)), Value::Array(mut more)) => {
                more.retain(|name| !own.contains(name));
                own.extend(more);
            }
            (_, Some(_), _) => {}
            (_, None, value) => _ = schema.insert(key, value),
        }
    }
}
