//! A Python file's public functions, each as the tool that Ollama's Python client sends for it.
//!
//! That schema is what the model will be shown, so its quirks are kept: a default does not make a parameter optional,
//! and choices and the types of items are lost.

mod hints;
mod tokens;

use std::collections::HashMap;

use serde_json::{Map, json};

use super::Found;
use crate::catalog::{ListedTool, Origin};
use hints::Module;
use tokens::{Line, Token, only_text, split};

const OTHER_SECTIONS: [&str; 3] = ["returns:", "yields:", "raises:"];

pub(super) fn read(source: &str) -> Result<Found, String> {
    let source = source.replace("\r\n", "\n");
    let lines = tokens::lines(&source)?;
    let statements =
        || lines.chunk_by(|_, next| next.is_indented).map(|lines| (&lines[0].tokens[..], &lines[1..]));
    let mut module = Module::default();
    statements().for_each(|(head, body)| module.define(head, body));

    let (mut found, mut places) = (Found::default(), HashMap::new());
    for (head, body) in statements() {
        let head = head.strip_prefix(&[Token::Word("async")]).unwrap_or(head);
        let [Token::Word("def"), Token::Word(name), signature @ ..] = head else { continue };
        if name.starts_with('_') {
            continue;
        }
        match tool(name, signature, body, &module) {
            // A later definition takes the place of an earlier one, as of an overload.
            Ok(tool) => {
                let place = *places.entry(name).or_insert(found.tools.len());
                found.tools.splice(place..found.tools.len().min(place + 1), [tool]);
            }
            Err(hint) => found.warnings.push(format!(
                "`{name}` is left out: it takes {hint}, whose schema only Python can work out. Save what \
                 ollama._utils.convert_function_to_tool gives for it, and import that"
            )),
        }
    }
    Ok(found)
}

fn tool(name: &str, signature: &[Token], body: &[Line], module: &Module) -> Result<ListedTool, String> {
    let [Token::Sign('('), parameters @ ..] = split(signature, ')')[0] else {
        return Err("a type parameter".into());
    };
    let same_line = split(signature, ':').get(1).copied().filter(|rest| !rest.is_empty());
    let doc = same_line.or(body.first().map(|line| &line.tokens[..])).and_then(only_text).unwrap_or_default();
    let (description, described) = read_docstring(&doc);

    let (mut hints, mut properties, mut required) = (module.hints(), Map::new(), Vec::new());
    for parameter in split(parameters, ',') {
        let declared = split(parameter, '=')[0];
        let stars = declared.iter().take_while(|token| **token == Token::Sign('*')).count();
        let (name, mut kinds) = match &declared[stars..] {
            // Pydantic takes such a name for a private attribute.
            [Token::Word(name), ..] if name.starts_with('_') => continue,
            [Token::Word(name), Token::Sign(':'), hint @ ..] => (*name, hints.types(hint, 0)?),
            [Token::Word(name)] => (*name, vec!["string"]),
            _ => continue,
        };
        required.extend((!kinds.contains(&"null")).then_some(name));
        kinds.retain(|&kind| kind != "null");
        let description = described.get(name).map_or("", String::as_str);
        properties.insert(name.to_owned(), json!({"type": kinds.join(", "), "description": description}));
    }

    let mut schema = json!({"type": "object"});
    let verbatim = !hints.definitions.is_empty();
    if verbatim {
        schema["$defs"] = hints.definitions.into();
    }
    if !properties.is_empty() {
        schema["required"] = required.into();
    }
    schema["properties"] = properties.into();
    let warning =
        "has a `Literal`, whose choices Ollama's Python client does not send; name them in the docstring";
    Ok(ListedTool {
        definition: json!({"name": name, "description": description, "parameters": schema}),
        origin: Origin { name: name.to_owned(), verbatim, ..Origin::default() },
        warning: hints.has_choices.then(|| warning.to_owned()),
    })
}

/// The description of a docstring in Google's style, and that of each parameter under `Args:`.
fn read_docstring(doc: &str) -> (String, HashMap<&str, String>) {
    let (mut description, mut arguments, mut ignored) = (Vec::new(), Vec::new(), Vec::new());
    let mut section = &mut description;
    for line in doc.trim().lines().map(str::trim) {
        match line.to_lowercase() {
            heading if heading.starts_with("args:") => section = &mut arguments,
            heading if OTHER_SECTIONS.iter().any(|other| heading.starts_with(other)) => {
                section = &mut ignored
            }
            _ => section.push(line),
        }
    }
    // The client keeps the section and the parameters in one map, so `*args` is described by the whole section.
    let whole = String::from_iter(arguments.iter().map(|line| format!("{line}\n")));
    let (mut described, mut last) = (HashMap::from([("args", whole)]), "");
    for line in arguments {
        let Some((before, after)) = line.split_once(':') else {
            let continued = described.get_mut(last).filter(|_| !line.is_empty() && !last.is_empty());
            continued.into_iter().for_each(|text| text.extend([" ", line]));
            continue;
        };
        let bracket =
            before.find('(').and_then(|open| Some((&line[..open], line[open + 1..].split_once(')')?)));
        let (name, text) = match bracket {
            Some((name, ("", rest))) => (name, rest),
            Some((name, (_, rest))) => (name, rest.split_once(':').map_or(rest, |(_, text)| text)),
            None => (before, after),
        };
        last = name.trim();
        described.insert(last, text.trim().to_owned());
    }
    (description.join("\n").trim().to_owned(), described)
}
