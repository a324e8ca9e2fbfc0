//! Splits a file into rows, one at a time. The file's kind is detected from its content, since names often mislead.

mod arrow;
mod csv;
mod fence;
mod json;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde_json::Value;

use crate::types::fault::{Fault, Repairs};
use crate::types::source_file::{Content, SourceFile};
use crate::util::literal;
use crate::{DataError, Reason};

const MAX_ROW_BYTES: usize = 16 << 20;
/// The part of a file that is looked at to tell its kind.
const HEAD_BYTES: u64 = 64 << 10;
/// Limits against decompression bombs. A compressed file may always hold `FEW_ROWS` and `FEW_BYTES`; past those, it
/// must keep to the two ratios below, which real data does easily.
const FEW_ROWS: u64 = 100_000;
const FEW_BYTES: u64 = 64 << 20;
const LEAST_BYTES_A_ROW: u64 = 4;
const MOST_EXPANSION: u64 = 400;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One row of a file, not yet parsed.
pub(crate) struct RawRow {
    /// The line that the row starts on, from 1, if it has a line of its own.
    pub line: Option<usize>,
    /// The row's text, which is JSON unless there is a `fault`.
    pub text: String,
    pub fault: Option<Fault>,
    pub is_from_table: bool,
}

impl RawRow {
    fn json(line: Option<usize>, text: String) -> Self {
        Self { line, text, fault: None, is_from_table: false }
    }

    pub fn parse(&self, repairs: &mut Repairs) -> Result<Value, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let read = serde_json::from_str(&self.text)
            .or_else(|error| literal::parse_lenient(&self.text, repairs).map_err(|_| error));
        read.map_err(|error| {
            let within = format!(" line {} ", error.line());
            let place = match self.line {
                Some(line) if error.line() > 1 => format!(" line {} ", line + error.line() - 1),
                _ => " ".to_owned(),
            };
            let cause = literal::cause(&self.text)
                .map_or_else(|| error.to_string().replace(&within, &place), str::to_owned);
            Reason::Unreadable.because(format!("not valid JSON: {cause}"))
        })
    }
}

/// An error that ends the reading of a file: a problem in the file, or an error from the sink.
enum ReadError {
    Problem(String),
    Sink(DataError),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Problem(error.to_string())
    }
}

fn too_large(line: usize) -> ReadError {
    ReadError::Problem(format!("the row on line {line} is over the limit of {} MiB", MAX_ROW_BYTES >> 20))
}

fn not_utf8(line: usize) -> ReadError {
    ReadError::Problem(format!("line {line} is not UTF-8; save the file in UTF-8"))
}

/// Decodes bytes that start on `line`.
fn utf8(bytes: Vec<u8>, line: usize) -> Result<String, ReadError> {
    String::from_utf8(bytes).map_err(|error| {
        not_utf8(
            line + error.as_bytes()[..error.utf8_error().valid_up_to()]
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count(),
        )
    })
}

type Sink<'a> = &'a mut dyn FnMut(RawRow) -> Result<(), ReadError>;
/// Takes each row, with a function that gives the number of bytes of the file read so far.
type Consumer<'a> = &'a mut dyn FnMut(RawRow, &dyn Fn() -> u64) -> Result<(), DataError>;

pub(crate) fn read(file: &SourceFile, consume: Consumer) -> Result<(), DataError> {
    read_content(&file.name, &file.content, consume)
}

fn read_content(name: &str, content: &Content, consume: Consumer) -> Result<(), DataError> {
    let read = match content {
        Content::Builtin(bytes) => {
            read_text_rows(*bytes, &mut |row| consume(row, &|| 0).map_err(ReadError::Sink))
        }
        Content::File(path) => {
            let file = File::open(path).map_err(DataError::io("read", path))?;
            let position = || (&file).stream_position().unwrap_or(0);
            read_file(&file, &mut |row| consume(row, &position).map_err(ReadError::Sink))
        }
    };
    read.map_err(|stop| match stop {
        ReadError::Problem(problem) => DataError::BadFile { file: name.to_owned(), problem },
        ReadError::Sink(error) => error,
    })
}

fn read_file(mut file: &File, sink: Sink) -> Result<(), ReadError> {
    let mut magic = Vec::new();
    file.take(6).read_to_end(&mut magic)?;
    file.rewind()?;
    let len = file.metadata()?.len();
    match magic[..] {
        [b'P', b'A', b'R', b'1', ..] => arrow::parquet(file, &mut bounded(sink, || len)),
        [b'A', b'R', b'R', b'O', b'W', b'1'] => arrow::ipc_file(file, &mut bounded(sink, || len)),
        [0xff, 0xff, 0xff, 0xff, ..] => arrow::ipc_stream(file, &mut bounded(sink, || len)),
        [0x1f, 0x8b, ..] => {
            let mut text = MultiGzDecoder::new(file).take(FEW_BYTES.max(len.saturating_mul(MOST_EXPANSION)));
            let position = || { file }.stream_position().unwrap_or(len);
            let read = read_text_rows(&mut text, &mut bounded(sink, position));
            if text.limit() == 0 { Err(too_dense(format!("it expands over {MOST_EXPANSION} times"))) } else { read }
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(ReadError::Problem(
            "it is a workbook (Excel, Numbers or OpenDocument) or a zip archive; save the sheet as CSV, or unpack it".into(),
        )),
        _ => read_text_rows(file, sink),
    }
}

/// Stops a compressed file whose rows come too fast for the bytes that `position` says have been read.
fn bounded(sink: Sink, position: impl Fn() -> u64) -> impl FnMut(RawRow) -> Result<(), ReadError> {
    let mut rows = 0u64;
    move |row| {
        rows += 1;
        if rows.is_multiple_of(FEW_ROWS) && position() < rows * LEAST_BYTES_A_ROW {
            return Err(too_dense(format!(
                "its first {rows} rows take under {LEAST_BYTES_A_ROW} bytes each"
            )));
        }
        sink(row)
    }
}

fn too_dense(problem: String) -> ReadError {
    ReadError::Problem(format!(
        "{problem}, which is past the limit for a compressed file; if that is right, save it as plain JSONL"
    ))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, to UTF-8 without such a mark.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

fn read_text_rows(bytes: impl Read, sink: Sink) -> Result<(), ReadError> {
    let mut text = decode(bytes);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let whole = BufReader::with_capacity(1 << 18, head.chain(text));
    let start = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if let Some(header) = csv::Header::find(start) {
        header.read(whole, sink)
    } else if start.starts_with("version https://git-lfs") {
        Err(ReadError::Problem("it is a Git LFS pointer, and not the data; run `git lfs pull`".into()))
    } else if let Some(block) = fence::first_block(start) {
        read_json(block, BufReader::new(fence::Unfenced::new(whole)), sink)
    // The head may end inside a character.
    } else if start.len() + 3 < head.len() && !start.contains(['{', '[']) {
        Err(not_utf8(start.split('\n').count()))
    } else {
        read_json(start, whole, sink)
    }
}

/// Reads `whole` as JSON or JSONL, judging by `start`, its first bytes.
fn read_json(start: &str, whole: impl BufRead, sink: Sink) -> Result<(), ReadError> {
    match start.trim_start().bytes().next() {
        Some(b'[') => json::values(whole, sink),
        Some(b'{') if json::spans_lines(start) => json::values(whole, sink),
        // JSONL's first line may be a broken one.
        Some(_) if !start.lines().any(|line| line.trim_start().starts_with('{')) => Err(ReadError::Problem(
            "it is not JSON, JSONL, Parquet or Arrow, nor a CSV whose header names `request` and `tool`"
                .into(),
        )),
        _ => json::lines(whole, sink),
    }
}

pub struct JsonRow {
    /// The file, with the row's line or else its number.
    pub place: String,
    pub value: Value,
    /// Whether the row's keys are a CSV file's columns.
    pub is_from_table: bool,
}

/// Reads every row of a file of any kind that `prepare` reads. Here a broken row is an error.
pub fn read_json_rows(path: &Path) -> Result<Vec<JsonRow>, DataError> {
    let name = path.display().to_string();
    let mut rows = Vec::new();
    read_content(&name, &Content::File(path.to_owned()), &mut |row, _| {
        let place =
            row.line.map_or(format!("{name}, row {}", rows.len()), |line| format!("{name}, line {line}"));
        let value = row
            .parse(&mut Repairs::new())
            .map_err(|fault| DataError::BadFile { file: place.clone(), problem: fault.detail })?;
        rows.push(JsonRow { place, value, is_from_table: row.is_from_table });
        Ok(())
    })?;
    Ok(rows)
}

/// Reads a text file of at most one row's size, and turns its line ends into line feeds.
pub fn read_text(path: &Path) -> Result<String, DataError> {
    let mut text = String::new();
    let read = File::open(path)
        .and_then(|file| decode(file).take(MAX_ROW_BYTES as u64 + 1).read_to_string(&mut text));
    if read.map_err(DataError::io("read", path))? > MAX_ROW_BYTES {
        let problem = format!("it is over the limit of {} MiB", MAX_ROW_BYTES >> 20);
        return Err(DataError::BadFile { file: path.display().to_string(), problem });
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
