//! Reads FunctionGemma's calls.

use serde_json::{Map, Value};

use super::syntax::{CALL, ESCAPE};
use crate::{Call, Flaw};

/// The limit on a value's nesting, which is serde_json's.
const MAX_DEPTH: usize = 128;

pub(super) fn read_calls(text: &str, calls: &mut Vec<Call>) -> Result<(), Flaw> {
    for rest in text.split(CALL[0]).skip(1) {
        let (call, _) = rest.split_once(CALL[1]).ok_or(Flaw::UnclosedCall)?;
        calls.push(Reader(call).call().ok_or(Flaw::BadCall)?);
    }
    Ok(())
}

/// A cursor: the text that is left to read.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn call(&mut self) -> Option<Call> {
        self.skip("call:")?;
        let name = self.until(&['{'])?.to_owned();
        let Value::Object(arguments) = self.value(MAX_DEPTH)? else { return None };
        (self.0.trim().is_empty() && !name.is_empty()).then_some(Call { name, arguments })
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        let depth = depth.checked_sub(1)?;
        if self.skip(ESCAPE).is_some() {
            let (text, rest) = self.0.split_once(ESCAPE)?;
            self.0 = rest;
            Some(text.into())
        } else if self.skip("[").is_some() {
            self.list("]", |reader| reader.value(depth)).map(Value::Array)
        } else if self.skip("{").is_some() {
            let entry = |reader: &mut Self| {
                let key = reader.until(&[':'])?.to_owned();
                reader.skip(":")?;
                Some((key, reader.value(depth)?))
            };
            self.list("}", entry).map(|entries| Map::from_iter(entries).into())
        } else {
            self.until(&[',', ']', '}'])?.parse().ok().filter(|scalar: &Value| !scalar.is_string())
        }
    }

    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while self.skip(close).is_none() {
            if !items.is_empty() {
                self.skip(",")?;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    fn skip(&mut self, expected: &str) -> Option<()> {
        self.0.strip_prefix(expected).map(|rest| self.0 = rest)
    }

    fn until(&mut self, ends: &[char]) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at(self.0.find(ends)?);
        self.0 = rest;
        Some(taken)
    }
}
