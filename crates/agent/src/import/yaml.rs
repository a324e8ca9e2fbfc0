//! YAML as a JSON value, within limits: aliases can make a short text a huge tree.

use std::collections::HashMap;
use std::str::Chars;

use serde_json::{Map, Value};
use yaml_rust2::parser::Parser;
use yaml_rust2::scanner::TScalarStyle;
use yaml_rust2::{Event, Yaml};

const MOST_DEPTH: usize = 128;
/// The most that anchors and aliases may copy. A value counts as its bytes and this overhead.
const MOST_COPIED_BYTES: usize = 256 << 20;
const BYTES_A_VALUE: usize = 80;

struct Reader<'a> {
    parser: Parser<Chars<'a>>,
    anchors: HashMap<usize, Value>,
    copied: usize,
}

/// The first document of `text`.
pub(super) fn parse(text: &str) -> Result<Value, String> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), copied: 0 };
    Ok(reader.value(0)?.unwrap_or_default())
}

impl Reader<'_> {
    /// `None` at the end of a list, a map or the text.
    fn value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        if depth > MOST_DEPTH {
            return Err(too_deep());
        }
        let (event, _) = self.parser.next_token().map_err(|error| format!("it is not YAML: {error}"))?;
        let (value, anchor) = match event {
            Event::StreamStart | Event::DocumentStart => return self.value(depth),
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) => (plain(text), anchor),
            Event::Scalar(text, _, anchor, _) => (text.into(), anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or("an alias stands inside its own anchor")?;
                (copy(value, depth, &mut self.copied)?, 0)
            }
            Event::SequenceStart(anchor, _) => {
                (std::iter::from_fn(|| self.value(depth + 1).transpose()).collect::<Result<_, _>>()?, anchor)
            }
            Event::MappingStart(anchor, _) => (self.entries(depth + 1)?.into(), anchor),
            _ => return Ok(None),
        };
        if anchor > 0 {
            self.anchors.insert(anchor, copy(&value, 0, &mut self.copied)?);
        }
        Ok(Some(value))
    }

    fn entries(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut entries = Map::new();
        while let Some(key) = self.value(depth)? {
            let value = self.value(depth)?.unwrap_or_default();
            if key != "<<" {
                entries.insert(key.as_str().map_or_else(|| key.to_string(), str::to_owned), value);
                continue;
            }
            let merged = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            for (key, value) in merged.iter().filter_map(Value::as_object).flatten() {
                entries.entry(key).or_insert_with(|| value.clone());
            }
        }
        Ok(entries)
    }
}

fn plain(text: String) -> Value {
    match Yaml::from_str(&text) {
        Yaml::Null => Value::Null,
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Integer(number) => number.into(),
        other => other.as_f64().filter(|number| number.is_finite()).map_or(text.into(), Value::from),
    }
}

fn too_deep() -> String {
    format!("it nests deeper than the limit of {MOST_DEPTH} levels")
}

fn copy(value: &Value, depth: usize, copied: &mut usize) -> Result<Value, String> {
    *copied += BYTES_A_VALUE + value.as_str().map_or(0, str::len);
    match value {
        _ if depth > MOST_DEPTH => Err(too_deep()),
        _ if *copied > MOST_COPIED_BYTES => {
            Err(format!("its aliases expand past the limit of {} MiB", MOST_COPIED_BYTES >> 20))
        }
        Value::Array(items) => items.iter().map(|item| copy(item, depth + 1, copied)).collect(),
        Value::Object(entries) => {
            *copied += entries.keys().map(String::len).sum::<usize>();
            entries.iter().map(|(key, item)| Ok((key, copy(item, depth + 1, copied)?))).collect()
        }
        scalar => Ok(scalar.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn aliases_and_merges_are_expanded_within_limits() {
        let text = "a: &a {n: 1.5, s: '1'}\nb: {<<: *a, s: ~}\n200: [true, no]";
        let expected = json!({"a": {"n": 1.5, "s": "1"}, "b": {"n": 1.5, "s": null}, "200": [true, "no"]});
        assert_eq!(parse(text), Ok(expected));
        let doubling = String::from_iter((1..60).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)));
        assert!(parse(&format!("k0: &a0 x\n{doubling}")).unwrap_err().contains("aliases expand"));
        assert!(parse(&"- ".repeat(100_000)).unwrap_err().contains("nests deeper"));
    }
}
