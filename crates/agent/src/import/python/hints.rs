//! From a type hint to the names of the JSON types that Pydantic gives it.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::tokens::{self, Line, Token, only_text, split};

/// Hints within hints, or aliases of aliases, and the parts of them all.
const MOST_DEPTH: usize = 32;
const MOST_PARTS: usize = 4096;
const NAMES: [(&str, &str); 7] = [
    ("string", "str bytes Any object date datetime time timedelta Path PurePath UUID"),
    ("integer", "int"),
    ("number", "float"),
    ("boolean", "bool"),
    ("null", "None"),
    ("array", "list List tuple Tuple set Set frozenset FrozenSet deque Deque Sequence Iterable"),
    ("object", "dict Dict Mapping MutableMapping OrderedDict"),
];

/// What a module defines that a hint may name.
#[derive(Default)]
pub(super) struct Module<'a> {
    aliases: HashMap<&'a str, &'a [Token<'a>]>,
    /// Each enumeration's entry in `$defs`.
    enums: HashMap<&'a str, Value>,
}

/// The reading of one function's hints.
pub(super) struct Hints<'a> {
    module: &'a Module<'a>,
    pub definitions: Map<String, Value>,
    /// Whether a hint lists its choices.
    pub has_choices: bool,
    parts: usize,
}

impl<'a> Module<'a> {
    /// Takes note of a top-level statement, if it is an alias or an enumeration.
    pub fn define(&mut self, head: &'a [Token<'a>], body: &'a [Line<'a>]) {
        match (head, &split(head, '=')[..]) {
            ([Token::Word("class"), Token::Word(name), bases @ ..], _) => {
                let is_enum =
                    bases.iter().any(|base| matches!(base, Token::Word(base) if base.ends_with("Enum")));
                self.enums.extend(enumeration(name, body).filter(|_| is_enum).map(|schema| (*name, schema)));
            }
            (_, [[Token::Word(name)] | [Token::Word(name), Token::Sign(':'), ..], hint]) => {
                self.aliases.insert(name, hint);
            }
            _ => {}
        }
    }

    pub fn hints(&'a self) -> Hints<'a> {
        Hints { module: self, definitions: Map::new(), has_choices: false, parts: 0 }
    }
}

/// `None` unless each member is a literal.
fn enumeration(name: &str, body: &[Line]) -> Option<Value> {
    let is_method = |line: &Line| matches!(line.tokens[0], Token::Word("def") | Token::Sign('@'));
    let members = body.iter().take_while(|line| !is_method(line)).filter_map(|line| match &line.tokens[..] {
        [Token::Word(_), Token::Sign('='), value @ ..] => Some(literal(value)),
        _ => None,
    });
    let values = members.collect::<Option<Vec<_>>>()?;
    let mut schema = json!({"enum": values, "title": name});
    if let Some(kind) = common_type(&values) {
        schema["type"] = kind.into();
    }
    if let Some(doc) = body.first().and_then(|line| only_text(&line.tokens)) {
        schema["description"] = Vec::from_iter(doc.trim().lines().map(str::trim)).join("\n").into();
    }
    Some(schema)
}

fn literal(tokens: &[Token]) -> Option<Value> {
    match tokens {
        [Token::Word("None")] => Some(Value::Null),
        [Token::Word(word)] => word.to_lowercase().parse().ok(),
        [Token::Sign('-'), Token::Word(number)] => format!("-{number}").parse().ok(),
        text => only_text(text).map(Value::from),
    }
}

fn common_type(values: &[Value]) -> Option<&'static str> {
    let mut kinds = values.iter().map(|value| match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        _ => "string",
    });
    kinds.next().filter(|first| kinds.all(|kind| kind == *first))
}

impl Hints<'_> {
    /// The client takes whatever has no one type for a string. The error is the name that is not understood.
    pub fn types(&mut self, hint: &[Token], depth: usize) -> Result<Vec<&'static str>, String> {
        self.parts += 1;
        if depth > MOST_DEPTH || self.parts > MOST_PARTS {
            return Err("a type without end".into());
        }
        let (name, arguments) = match (hint, &split(hint, '|')[..]) {
            (_, choices @ [_, _, ..]) => return self.union(choices, depth),
            ([Token::Text(quoted)], _) => {
                let lines = tokens::lines(quoted)?;
                return self.types(lines.first().map_or(&[], |line| &line.tokens), depth + 1);
            }
            ([Token::Sign('('), inner @ .., Token::Sign(')')], _) => return self.types(inner, depth + 1),
            ([Token::Word(name)], _) => (*name, Vec::new()),
            ([Token::Word(name), Token::Sign('['), inner @ .., Token::Sign(']')], _) => {
                (*name, split(inner, ','))
            }
            _ => return Err("a hint that is an expression".into()),
        };
        let arguments =
            Vec::from_iter(arguments.into_iter().filter(|part| !matches!(part, [] | [Token::Word("...")])));
        if let Some(alias) = self.module.aliases.get(name) {
            return self.types(alias, depth + 1);
        } else if let Some(schema) = self.module.enums.get(name) {
            self.definitions.insert(name.to_owned(), schema.clone());
            return Ok(vec!["string"]);
        }
        match (name.rsplit('.').next().unwrap_or(name), &arguments[..]) {
            ("Optional", [inner]) => self.union(&[inner, &[Token::Word("None")]], depth),
            ("Union", choices) => self.union(choices, depth),
            ("Annotated", [inner, ..]) => self.types(inner, depth + 1),
            ("Decimal", []) => Ok(vec!["number", "string"]),
            ("Literal", choices) => {
                let values = choices.iter().map(|choice| literal(choice)).collect::<Option<Vec<_>>>();
                self.has_choices = true;
                Ok(vec![common_type(&values.ok_or("a `Literal` of names")?).unwrap_or("string")])
            }
            (bare, items) => {
                let known = NAMES.iter().find(|(_, names)| names.split(' ').any(|known| known == bare));
                let &(kind, _) = known.ok_or_else(|| format!("`{name}`"))?;
                // The items' types are lost, but their enumerations are still defined.
                self.union(items, depth).map(|_| vec![kind])
            }
        }
    }

    fn union(&mut self, choices: &[&[Token]], depth: usize) -> Result<Vec<&'static str>, String> {
        let mut kinds = Vec::new();
        for choice in choices {
            for kind in self.types(choice, depth + 1)? {
                kinds.extend((!kinds.contains(&kind)).then_some(kind));
            }
        }
        Ok(kinds)
    }
}
