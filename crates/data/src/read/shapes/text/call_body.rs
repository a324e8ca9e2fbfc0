//! The syntaxes in which a model writes the calls themselves: JSON, Python and three kinds of XML.

use serde_json::{Deserializer, Map, Value, json};
use tooltune_chat::{Call, Tool};

use super::super::{Part, RowParser, unreadable};
use super::trim;
use crate::check::schema::typed_argument;
use crate::types::fault::Fault;
use crate::util::{literal, python};

impl RowParser<'_> {
    /// Parses one or more calls, which must make up all of `text`.
    pub(in crate::read::shapes) fn call_body(&mut self, text: &str) -> Result<Vec<Part>, Fault> {
        let text = trim(text, self.repairs);
        let is_json = text.trim_start_matches(|c: char| c == '[' || c.is_whitespace()).starts_with('{');
        let named_json = text.find('{').map(|at| text.split_at(at)).and_then(|(name, arguments)| {
            let name = name.trim().trim_end_matches("[ARGS]");
            self.tools
                .iter()
                .any(|tool| tool.name() == name)
                .then(|| json!({"name": name, "arguments": arguments}))
        });
        if text.starts_with('<') {
            self.elements(text)
        } else if let Some(start) = text.find("<arg_key>").filter(|_| !is_json) {
            self.keys_and_values(text[..start].trim(), &text[start..]).map(|call| vec![call])
        } else if let Some(call) = named_json {
            self.calls(&call, "a call")
        } else if !is_json && text.ends_with([')', ']']) && text.contains('(') {
            self.python_calls(text)
        } else {
            let values = one_after_another(text).or_else(|| Some(vec![with_quoted_arguments(text)?]));
            let values = values
                .map_or_else(|| literal::parse(text, "a call", self.repairs).map(|one| vec![one]), Ok)?;
            let mut calls = Vec::new();
            for value in &values {
                let wrapped =
                    ["tool_calls", "function_call", "tool_call"].iter().find_map(|&key| value.get(key));
                let is_only_key = value.as_object().is_some_and(|keys| keys.len() == 1);
                calls.extend(self.calls(wrapped.filter(|_| is_only_key).unwrap_or(value), "a call")?);
            }
            if calls.is_empty() { Err(unreadable("a list of calls is empty")) } else { Ok(calls) }
        }
    }

    /// Parses Python calls: `[f(a=1), g()]`, or one call a line.
    fn python_calls(&self, text: &str) -> Result<Vec<Part>, Fault> {
        let names = Vec::from_iter(self.tools.iter().map(Tool::name));
        let listed = if text.starts_with('[') {
            text.to_owned()
        } else {
            format!("[{}]", text.replace(")\n", "),\n"))
        };
        let calls = python::parse_calls(&listed, &names)
            .map_err(|problem| unreadable(format!("a list of calls is broken: {problem}")))?;
        Ok(calls.into_iter().map(|call| Part::Call { id: None, call }).collect())
    }

    /// Parses Qwen's and Llama's `<function=f>`, and Anthropic's `<invoke name="f">`, with parameters or JSON inside.
    fn elements(&mut self, mut text: &str) -> Result<Vec<Part>, Fault> {
        let mut calls = Vec::new();
        while !text.is_empty() {
            let (name, mut inside, after) =
                element(text, "function").or_else(|| element(text, "invoke")).ok_or_else(broken)?;
            let mut arguments = Map::new();
            if inside.starts_with('{') {
                arguments = self.arguments(&std::mem::take(&mut inside).into())?;
            }
            while !inside.is_empty() {
                let (key, value, rest) = element(inside, "parameter").ok_or_else(broken)?;
                arguments.insert(key.to_owned(), self.typed(name, key, value));
                inside = rest;
            }
            calls.push(Part::Call { id: None, call: Call { name: name.to_owned(), arguments } });
            text = after;
        }
        Ok(calls)
    }

    /// Parses GLM's `<arg_key>` and `<arg_value>`, which follow the tool's name.
    fn keys_and_values(&self, name: &str, mut text: &str) -> Result<Part, Fault> {
        let mut arguments = Map::new();
        while !text.is_empty() {
            let (_, key, rest) = element(text, "arg_key").ok_or_else(broken)?;
            let (_, value, rest) = element(rest, "arg_value").ok_or_else(broken)?;
            arguments.insert(key.to_owned(), self.typed(name, key, value));
            text = rest;
        }
        Ok(Part::Call { id: None, call: Call { name: name.to_owned(), arguments } })
    }

    fn typed(&self, tool: &str, key: &str, text: &str) -> Value {
        let tool = self.tools.iter().find(|offered| offered.name() == tool);
        tool.map_or(text.into(), |tool| typed_argument(tool, key, text))
    }
}

fn broken() -> Fault {
    unreadable("a call in XML is broken, or of an unknown syntax")
}

/// The name and the content of the `<tag=name>` or `<tag name="name">` that `text` opens with, and the text after it.
fn element<'a>(text: &'a str, tag: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let (name, rest) = text.strip_prefix('<')?.strip_prefix(tag)?.split_once('>')?;
    let name = name.strip_prefix(" name").unwrap_or(name).trim_start_matches('=').trim_matches(['"', '\'']);
    let (inside, after) = rest.split_once(&format!("</{tag}>"))?;
    // A value keeps its own indentation: only the line breaks beside its tags are the syntax's.
    let inside = if tag.contains("value") || tag == "parameter" {
        let inside = inside.strip_prefix('\n').unwrap_or(inside);
        inside.strip_suffix('\n').unwrap_or(inside)
    } else {
        inside.trim()
    };
    Some((name, inside, after.trim_start()))
}

/// Parses JSON values with only blanks, commas or semicolons between them.
pub(super) fn one_after_another(mut text: &str) -> Option<Vec<Value>> {
    let mut values = Vec::new();
    while values.is_empty() || !text.is_empty() {
        let mut stream = Deserializer::from_str(text).into_iter();
        values.push(stream.next()?.ok()?);
        text = text[stream.byte_offset()..]
            .trim_start_matches(|c: char| c.is_whitespace() || matches!(c, ',' | ';'));
    }
    Some(values)
}

/// Parses Glaive's call, which has its arguments in single quotes and only sometimes escapes an apostrophe in them.
fn with_quoted_arguments(text: &str) -> Option<Value> {
    let (before, rest) =
        text.split_once('\'').filter(|(before, _)| before.trim_end().ends_with("\"arguments\":"))?;
    let (arguments, after) = rest.rsplit_once('\'')?;
    let parse = |arguments: &str| serde_json::from_str(&[before, arguments, after].concat()).ok();
    parse(arguments).or_else(|| parse(&arguments.replace("\\'", "'")))
}
