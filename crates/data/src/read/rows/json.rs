//! Finds where JSON rows begin and end without parsing them, so that threads can share the parsing.

use std::io::{BufRead, Read};

use serde::de::IgnoredAny;

use super::{BYTE_ORDER_MARK, MAX_ROW_BYTES, RawRow, ReadError, Sink, too_large, utf8};

/// Whether the first row spans lines: its first line is an unfinished value, and the next line begins no row.
pub(super) fn spans_lines(head: &str) -> bool {
    let mut lines = head.lines().filter(|line| !line.trim().is_empty());
    let is_open = |line| serde_json::from_str::<IgnoredAny>(line).is_err_and(|error| error.is_eof());
    lines.next().is_some_and(is_open) && lines.next().is_some_and(|line| !line.starts_with('{'))
}

/// Splits JSONL, in which a broken line spoils only its own row.
pub(super) fn lines(mut text: impl BufRead, sink: Sink) -> Result<(), ReadError> {
    for line in 1.. {
        let mut bytes = Vec::new();
        match text.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? {
            0 => break,
            len if len > MAX_ROW_BYTES => return Err(too_large(line)),
            _ => {}
        }
        // Files joined with `cat` have a byte-order mark at each seam, and JSON holds no bare carriage return.
        let whole = utf8(bytes, line)?;
        let rows = whole.trim_start_matches('\u{feff}').split('\r').map(str::trim);
        // Rows that were copied out of an array keep its commas.
        for text in rows.map(|row| row.strip_suffix(',').unwrap_or(row)).filter(|row| !row.is_empty()) {
            sink(RawRow::json(Some(line), text.to_owned()))?;
        }
    }
    Ok(())
}

/// Splits the items of an array, or objects that follow each other, however they are laid out.
pub(super) fn values(mut text: impl BufRead, sink: Sink) -> Result<(), ReadError> {
    let mut scanner = Scanner { line: 1, row_line: 1, ..Scanner::default() };
    loop {
        let bytes = text.fill_buf()?;
        if bytes.is_empty() {
            return scanner.finish();
        }
        let len = bytes.len();
        scanner.scan(bytes, sink)?;
        text.consume(len);
    }
}

#[derive(Default)]
struct Scanner {
    line: usize,
    in_array: bool,
    /// The row so far. It is empty between rows.
    row: Vec<u8>,
    row_line: usize,
    /// Whether the row is the first to start on its line.
    has_own_line: bool,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Scanner {
    fn scan(&mut self, mut bytes: &[u8], sink: Sink) -> Result<(), ReadError> {
        while let Some((&byte, rest)) = bytes.split_first() {
            let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | b'\n');
            let plain = if self.in_string && !self.is_escaped {
                bytes.iter().take_while(is_plain).count()
            } else {
                0
            };
            if plain > 0 {
                self.row.extend_from_slice(&bytes[..plain]);
                bytes = &bytes[plain..];
            } else {
                self.step(byte, sink)?;
                self.line += usize::from(byte == b'\n');
                bytes = rest;
            }
            if self.row.len() > MAX_ROW_BYTES {
                return Err(too_large(self.row_line));
            }
        }
        Ok(())
    }

    fn step(&mut self, byte: u8, sink: Sink) -> Result<(), ReadError> {
        if self.in_string {
            if byte == b'\n' {
                return Err(self.broken(self.line, "a string does not end on its line"));
            }
            self.in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            self.row.push(byte);
            return Ok(());
        }
        if self.depth == 0 {
            if byte.is_ascii_whitespace() || byte == b',' || BYTE_ORDER_MARK.contains(&byte) {
                return self.emit(sink);
            }
            if byte == if self.in_array { b']' } else { b'[' } {
                self.in_array = !self.in_array;
                return self.emit(sink);
            }
            if matches!(byte, b'}' | b']' | b':') || !self.in_array && byte != b'{' {
                return Err(
                    self.broken(self.line, &format!("`{}` stands outside any row", byte.escape_ascii()))
                );
            }
        }
        if self.row.is_empty() {
            self.has_own_line = self.line > self.row_line || !self.in_array;
            self.row_line = self.line;
        }
        self.row.push(byte);
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth == 1 => {
                self.depth = 0;
                return self.emit(sink);
            }
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        Ok(())
    }

    fn emit(&mut self, sink: Sink) -> Result<(), ReadError> {
        if self.row.is_empty() {
            return Ok(());
        }
        let text = utf8(std::mem::take(&mut self.row), self.row_line)?;
        sink(RawRow::json(self.has_own_line.then_some(self.row_line), text))
    }

    fn finish(&self) -> Result<(), ReadError> {
        if !self.row.is_empty() {
            Err(self.broken(self.row_line, "the row that starts there is never closed"))
        } else if self.in_array {
            Err(self.broken(self.line, "the array is never closed"))
        } else {
            Ok(())
        }
    }

    fn broken(&self, line: usize, problem: &str) -> ReadError {
        ReadError::Problem(format!("line {line} is not valid JSON: {problem}"))
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;
    use crate::util::python::tests::values as json_values;

    /// Splits and parses `text` through a buffer so small that rows, strings and escapes are cut anywhere.
    fn scanned(text: &str) -> Option<Vec<Option<Value>>> {
        let mut rows = Vec::new();
        let mut sink = |row: RawRow| {
            rows.push(row.parse(&mut Default::default()).ok());
            Ok(())
        };
        values(BufReader::with_capacity(3, text.as_bytes()), &mut sink).ok().map(|()| rows)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_array_is_split_into_its_items_and_refused_if_cut_short(
            items in prop::collection::vec(json_values(), 0..5), pretty: bool, cut: prop::sample::Index
        ) {
            let array = Value::from(items.clone());
            let text = if pretty { format!("{array:#}") } else { array.to_string() };
            prop_assert_eq!(scanned(&text), Some(items.into_iter().map(Some).collect()));
            let end = text.floor_char_boundary(1 + cut.index(text.len() - 1));
            prop_assert_eq!(scanned(&text[..end]), None);
        }
    }
}
