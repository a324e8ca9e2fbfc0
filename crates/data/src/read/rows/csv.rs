//! Reads a CSV table of requests and their calls, as a spreadsheet saves it.

use std::collections::HashSet;
use std::io::{self, Read};

use csv::{ByteRecord, ReaderBuilder, StringRecord};
use serde_json::Value;

use super::{MAX_ROW_BYTES, RawRow, ReadError, Sink, not_utf8, too_large};
use crate::Reason;
use crate::util::spelling::resembles;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The most lines above the header, where a title and notes may stand.
const MOST_LINES_ABOVE: usize = 20;
/// A last row that is appended to detect an unclosed quotation mark, which swallows it.
const SENTINEL: &str = "\0end";

/// Each column's name, and then its aliases.
const COLUMNS: [&[&str]; 8] = [
    &["request", "query", "prompt", "question", "user"],
    &["tool", "function", "tool_name", "function_name"],
    &["arguments", "args", "parameters", "params", "tool_input", "tool_args", "tool_arguments"],
    &["answer", "reply", "response"],
    &["system", "system_prompt"],
    &["category"],
    &["split"],
    &["expects"],
];

pub(super) struct Header {
    separator: u8,
    /// The number of bytes, and then of lines, before the header's line.
    offset: usize,
    lines_above: usize,
    /// Whether a space follows each separator.
    is_spaced: bool,
    /// Whether the table stands in a Markdown code block.
    is_fenced: bool,
    /// The standard name of each column. `None` for a column that keeps its own name, and may be a tool's parameter.
    columns: Vec<Option<&'static str>>,
    names: StringRecord,
}

fn builder(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder
}

fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```")
}

fn own_name(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

/// Maps a header's cells to standard names. An alias does not count if the standard name is there too: beside
/// `request`, `query` is a tool's parameter.
fn columns(cells: &StringRecord) -> Vec<Option<&'static str>> {
    let spelled = |cell| {
        own_name(cell).to_lowercase().replace([' ', '-'], "_").trim_start_matches("expected_").to_owned()
    };
    let all = Vec::from_iter(cells.iter().map(spelled));
    let column = |name: &String| {
        let names = COLUMNS.iter().find(|names| names.contains(&name.as_str()))?;
        (name == names[0] || all.iter().all(|other| other != names[0])).then_some(names[0])
    };
    all.iter().map(column).collect()
}

impl Header {
    pub fn find(head: &str) -> Option<Self> {
        let mut offset = 0;
        for line in head.split_inclusive(['\n', '\r']).take(2 * MOST_LINES_ABOVE) {
            // Skip lines of JSON, whose commas and words such as "tool" could pass for a header.
            let is_json =
                line.contains(['{', '}']) || line.contains("\":") || line.trim_start().starts_with('[');
            for separator in SEPARATORS.into_iter().filter(|_| !is_json) {
                let names = builder(separator).from_reader(line.as_bytes()).into_records().flatten().next();
                let names = names.unwrap_or_default();
                let columns = columns(&names);
                if ["request", "tool"].iter().all(|&name| columns.contains(&Some(name))) {
                    let lines_above = head[..offset].replace("\r\n", "\n").matches(['\n', '\r']).count();
                    let is_spaced = names.iter().skip(1).all(|name| name.starts_with(' '));
                    let is_fenced = head[..offset].lines().any(is_fence);
                    return Some(Self {
                        separator,
                        offset,
                        lines_above,
                        is_spaced,
                        is_fenced,
                        columns,
                        names,
                    });
                }
            }
            offset += line.len();
        }
        None
    }

    pub fn read(&self, mut text: impl Read, sink: Sink) -> Result<(), ReadError> {
        self.ambiguity().map_or(Ok(()), |problem| Err(ReadError::Problem(problem)))?;
        io::copy(&mut text.by_ref().take(self.offset as u64), &mut io::sink())?;
        let ending = format!("\n{SENTINEL}\n");
        let spaced_by = self.is_spaced.then_some(self.separator);
        let text = Normalized { text, spaced_by, previous: b'\n', last_kept: b'\n', in_quotes: false }
            .chain(ending.as_bytes());
        let mut reader = builder(self.separator).from_reader(text.take(0));
        let mut is_prose = false;
        loop {
            reader.get_mut().set_limit(MAX_ROW_BYTES as u64);
            let before = self.lines_above + reader.position().line() as usize;
            let mut cells = ByteRecord::new();
            let is_read =
                reader.read_byte_record(&mut cells).map_err(|error| ReadError::Problem(error.to_string()))?;
            if reader.get_ref().limit() == 0 {
                return Err(too_large(before));
            }
            if !is_read || &cells[0] == SENTINEL.as_bytes() {
                return Ok(());
            }
            if cells.as_slice().ends_with(ending.as_bytes()) {
                return Err(ReadError::Problem(format!(
                    "a quotation mark in the row on line {before} is never closed"
                )));
            }
            // The reader counts skipped blank lines as this row's, so its line is found from its end.
            let breaks = cells.as_slice().iter().filter(|&&byte| byte == b'\n').count();
            let line = self.lines_above + reader.position().line() as usize - breaks - 1;
            let cells = StringRecord::from_byte_record(cells).map_err(|_| not_utf8(line))?;
            let is_header = columns(&cells) == self.columns;
            if self.is_fenced && cells.len() == 1 && is_fence(&cells[0]) {
                is_prose = !is_prose;
            } else if !is_prose && !is_header && !cells.as_slice().trim().is_empty() {
                sink(self.row(&cells, line))?;
            }
        }
    }

    fn ambiguity(&self) -> Option<String> {
        let count = |name| self.columns.iter().filter(|&&column| column == Some(name)).count();
        let unread = || {
            self.names.iter().zip(&self.columns).filter_map(|(name, column)| column.is_none().then_some(name))
        };
        let mut seen = HashSet::new();
        if let Some(name) = unread().map(own_name).find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Some(format!("two columns of its header are named `{name}`; rename one"));
        }
        COLUMNS.iter().map(|names| names[0]).find_map(|name| match count(name) {
            0 => unread().find(|found| resembles(found, name)).map(|found| {
                format!("its column `{found}` would not be read; name it `{name}`, or else less like that")
            }),
            1 => None,
            _ => Some(format!("two columns of its header mean `{name}`; rename one")),
        })
    }

    fn row(&self, cells: &StringRecord, line: usize) -> RawRow {
        let keys =
            self.columns.iter().zip(&self.names).map(|(column, name)| column.unwrap_or(own_name(name)));
        let filled =
            keys.zip(cells.iter().map(str::trim)).filter(|(key, cell)| !key.is_empty() && !cell.is_empty());
        let text = Value::from_iter(filled).to_string();
        RawRow {
            line: Some(line),
            text,
            is_from_table: true,
            fault: self.misquoting(cells).map(|problem| Reason::Unreadable.because(problem)),
        }
    }

    fn misquoting(&self, cells: &StringRecord) -> Option<String> {
        let width = self.columns.len();
        let separator = char::from(self.separator);
        // An open quotation mark takes in the rest of its row, and runs on to the next mark, whose partner is then left over.
        let takes_in_its_row = |(index, cell): (usize, &str)| {
            cell.split_once('\n')
                .is_some_and(|(first, _)| index + first.matches(separator).count() + 1 >= width)
        };
        if cells.as_slice().matches('"').count() % 2 == 1 && cells.iter().enumerate().any(takes_in_its_row) {
            let lines = cells.as_slice().matches('\n').count() + 1;
            return Some(format!("a quotation mark is left open, which makes one row of {lines} lines"));
        }
        cells.iter().skip(width).any(|cell| !cell.trim().is_empty()).then(|| {
            let count = cells.len();
            let separator = separator.escape_default();
            format!("{count} cells under a header of {width}; put a cell that holds `{separator}` in quotation marks")
        })
    }
}

/// A reader that ends every line with a line feed alone, which is all that the CSV reader counts lines by. It also
/// removes the spaces after a separator, behind which the CSV reader would not see an opening quotation mark.
struct Normalized<R> {
    text: R,
    spaced_by: Option<u8>,
    previous: u8,
    last_kept: u8,
    in_quotes: bool,
}

impl<R> Normalized<R> {
    fn normalize(&mut self, byte: u8) -> Option<u8> {
        let ends_line_twice = std::mem::replace(&mut self.previous, byte) == b'\r' && byte == b'\n';
        let follows_separator = !self.in_quotes && Some(self.last_kept) == self.spaced_by;
        if ends_line_twice || follows_separator && byte == b' ' {
            return None;
        }
        self.in_quotes ^=
            byte == b'"' && (self.in_quotes || follows_separator || b"\n\"".contains(&self.last_kept));
        self.last_kept = if byte == b'\r' { b'\n' } else { byte };
        Some(self.last_kept)
    }
}

impl<R: Read> Read for Normalized<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(bytes)?;
            let mut kept = 0;
            for at in 0..count {
                if let Some(byte) = self.normalize(bytes[at]) {
                    bytes[kept] = byte;
                    kept += 1;
                }
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
