//! Reads what Python's `repr` writes for JSON-like data. JSON's own spellings may be mixed in, as they are in real rows.

use serde_json::{Map, Value};
use tooltune_chat::Call;

/// The limit on nesting, so that no row can exhaust the stack.
const MAX_DEPTH: usize = 64;

pub(crate) fn parse(text: &str) -> Result<Value, String> {
    let mut parser = Parser { rest: text };
    let value = parser.value(0);
    parser.finish(value, text)
}

/// Reads `[name(key=value, ..), ..]`. A name may hold anything, brackets too if it is among `names`.
pub(crate) fn parse_calls(text: &str, names: &[&str]) -> Result<Vec<Call>, String> {
    let mut parser = Parser { rest: text };
    let mut calls = Vec::new();
    let read = if parser.eat('[') {
        parser.items(']', |parser| parser.call(names).map(|call| calls.push(call)))
    } else {
        Err("expected a bracket")
    };
    parser.finish(read.map(|_| calls), text)
}

type Parsed<T> = Result<T, &'static str>;

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn finish<T>(&self, read: Parsed<T>, text: &str) -> Result<T, String> {
        let whole = read
            .and_then(|read| self.rest.trim_start().is_empty().then_some(read).ok_or("text after the value"));
        whole.map_err(|problem| format!("{problem} at byte {}", text.len() - self.rest.len()))
    }

    fn call(&mut self, names: &[&str]) -> Parsed<Call> {
        let text = self.rest;
        let known =
            names.iter().filter(|&name| text.strip_prefix(name).is_some_and(|rest| rest.starts_with('(')));
        let end = known.map(|name| name.len()).max().or(text.find('(')).ok_or("expected a call")?;
        self.rest = &text[end + 1..];
        let mut arguments = Map::new();
        self.items(')', |parser| {
            let (key, rest) = parser.rest.split_once('=').ok_or("expected a named argument")?;
            parser.rest = rest;
            arguments.insert(key.trim().to_owned(), parser.value(1)?);
            Ok(())
        })?;
        Ok(Call { name: text[..end].trim().to_owned(), arguments })
    }

    fn value(&mut self, depth: usize) -> Parsed<Value> {
        if depth > MAX_DEPTH {
            return Err("nesting too deep");
        }
        if self.eat('{') {
            let mut object = Map::new();
            self.items('}', |parser| {
                let key = parser.key()?;
                object.insert(key, parser.value(depth + 1)?);
                Ok(())
            })?;
            return Ok(object.into());
        }
        for (open, close) in [('[', ']'), ('(', ')')] {
            if self.eat(open) {
                let mut list = Vec::new();
                let has_comma =
                    self.items(close, |parser| parser.value(depth + 1).map(|item| list.push(item)))?;
                // `(1)` is a number in brackets, and `(1,)` a tuple.
                return Ok(if open == '(' && list.len() == 1 && !has_comma {
                    list.remove(0)
                } else {
                    list.into()
                });
            }
        }
        self.scalar()
    }

    /// Reads up to `close`, and says whether there was a comma.
    fn items(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<bool> {
        let mut has_comma = false;
        while !self.eat(close) {
            item(self)?;
            if self.eat(',') {
                has_comma = true;
            } else if !self.rest.starts_with(close) {
                return Err("expected a comma or a closing bracket");
            }
        }
        Ok(has_comma)
    }

    /// Reads a key and its colon. A key that is not a string is spelled as `json.dumps` would spell it.
    fn key(&mut self) -> Parsed<String> {
        let key = match self.scalar()? {
            Value::String(key) => key,
            other => other.to_string(),
        };
        if self.eat(':') { Ok(key) } else { Err("expected a colon") }
    }

    fn scalar(&mut self) -> Parsed<Value> {
        if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) {
            return self.string(quote).map(Value::from);
        }
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '+' | '-' | '.'));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        let value = match word {
            "True" => true.into(),
            "False" => false.into(),
            "None" => Value::Null,
            _ => serde_json::from_str(word).map_err(|_| "expected a value")?,
        };
        self.rest = rest;
        Ok(value)
    }

    fn string(&mut self, quote: char) -> Parsed<String> {
        let mut text = String::new();
        loop {
            match self.next()? {
                c if c == quote => return Ok(text),
                '\\' => self.escape(&mut text)?,
                c => text.push(c),
            }
        }
    }

    fn escape(&mut self, text: &mut String) -> Parsed<()> {
        let code = match self.next()? {
            'n' => 0x0a,
            'r' => 0x0d,
            't' => 0x09,
            'b' => 0x08,
            'f' => 0x0c,
            c @ ('\\' | '\'' | '"') => c.into(),
            'x' => self.hex(2)?,
            'U' => self.hex(8)?,
            'u' => self.utf16()?,
            // `repr` writes no other escape, and Python and JSON disagree on what they mean.
            _ => return Err("unknown escape"),
        };
        text.push(char::from_u32(code).ok_or("an escape that is no character")?);
        Ok(())
    }

    fn utf16(&mut self) -> Parsed<u32> {
        let first = self.hex(4)?;
        let Some(rest) = self.rest.strip_prefix("\\u").filter(|_| (0xd800..0xdc00).contains(&first)) else {
            return Ok(first);
        };
        self.rest = rest;
        let pair = char::decode_utf16([first as u16, self.hex(4)? as u16]).next();
        pair.and_then(Result::ok).map(u32::from).ok_or("half of a surrogate pair")
    }

    fn hex(&mut self, digits: usize) -> Parsed<u32> {
        (0..digits)
            .try_fold(0, |code, _| Ok(code * 16 + self.next()?.to_digit(16).ok_or("expected a hex digit")?))
    }

    fn next(&mut self) -> Parsed<char> {
        let next = self.rest.chars().next().ok_or("a string that never ends")?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    /// Skips blanks, then `expected` if it is next.
    fn eat(&mut self, expected: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_what_repr_writes() {
        let text = r#"{'a': [True, False, None, -1.5e-07], "it's": ('x\'\\\n\x01\u200b\U0001f600',), 3: (4), 'e': (),}"#;
        let expected =
            json!({"a": [true, false, null, -1.5e-7], "it's": ["x'\\\n\u{1}\u{200b}😀"], "3": 4, "e": []});
        assert_eq!(parse(text), Ok(expected));
        assert_eq!(parse(r#"["\ud83d\ude00", true]"#), Ok(json!(["😀", true])));
    }

    #[test]
    fn refuses_what_has_no_one_reading() {
        for text in [
            "",
            "{'a' 1}",
            "[1 2]",
            "[,]",
            "'open",
            "nan",
            "1+2",
            "f(1)",
            "{1, 2}",
            r"'\d'",
            r"'\ud83d'",
            "1 2",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert_eq!(parse("{'a': oops}"), Err("expected a value at byte 6".to_owned()));
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse(&nested(MAX_DEPTH)).is_ok());
        assert!(parse(&nested(MAX_DEPTH + 1)).unwrap_err().contains("too deep"));
        assert!(parse(&"{'a':(".repeat(1_000_000)).unwrap_err().contains("too deep"));
    }

    pub(crate) fn values() -> impl Strategy<Value = Value> {
        let scalar = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            "(?s).{0,8}".prop_map(Value::from),
        ];
        scalar.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec(("(?s).{0,4}", inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_a_json_parser_on_json(value in values()) {
            prop_assert_eq!(parse(&format!("{value:#}")), Ok(value));
        }

        #[test]
        fn reads_calls_with_any_name_and_values(name in "[a-z][a-z ()/.]{0,8}[a-z)]", value in values()) {
            let text = format!("[{name}(page-size={value}, b = {value:#}), g()]");
            let arguments = Map::from_iter([("page-size".into(), value.clone()), ("b".into(), value)]);
            let expected = vec![Call { name: name.clone(), arguments }, Call { name: "g".into(), arguments: Map::new() }];
            prop_assert_eq!(parse_calls(&text, &[&name]), Ok(expected));
        }

        #[test]
        fn never_panics(text in r#"[\[\](){}'"\\:, uUxdf08é😀-]{0,24}"#) {
            if let Err(problem) = parse(&text) {
                prop_assert!(problem.contains(" at byte "));
            }
        }
    }
}
