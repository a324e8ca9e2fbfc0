//! Splits a JSON, JSONL or Parquet file into rows. The content tells which it is, since names often mislead.

use std::error::Error;
use std::fs::File;
use std::path::Path;

use arrow::json::LineDelimitedWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rayon::prelude::*;
use serde_json::Value;

use crate::report::Fault;
use crate::source::{Content, SourceFile};
use crate::{DataError, Reason};

pub(crate) struct Row {
    /// From 1, in a JSONL file.
    pub line: Option<usize>,
    pub value: Result<Value, Fault>,
}

pub(crate) fn read(file: &SourceFile) -> Result<Vec<Row>, DataError> {
    let bad = |problem| DataError::BadFile { file: file.name.clone(), problem };
    let bytes = file.bytes()?;
    if let Content::File(path) = &file.content
        && bytes.starts_with(b"PAR1")
    {
        let jsonl = parquet_as_jsonl(path).map_err(|error| bad(error.to_string()))?;
        return Ok(lines(&jsonl).into_iter().map(|row| Row { line: None, ..row }).collect());
    }

    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        bad(format!("line {line} is not UTF-8; save the file as JSON or JSONL in UTF-8, or as Parquet"))
    })?;
    let text = text.trim_start_matches('\u{feff}');
    let whole = |value| Row { line: None, value: Ok(value) };
    match serde_json::from_str(text) {
        Ok(Value::Array(rows)) => Ok(rows.into_iter().map(whole).collect()),
        Ok(row) => Ok(vec![whole(row)]),
        Err(error) if text.trim_start().starts_with('[') => {
            Err(bad(format!("it is not valid JSON: {error}")))
        }
        Err(_) => Ok(lines(text)),
    }
}

fn lines(text: &str) -> Vec<Row> {
    // Files joined with `cat` have a byte-order mark at each seam.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
    let filled: Vec<_> = (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty()).collect();
    let parse = |line| {
        serde_json::from_str(line).map_err(|error| {
            let error = error.to_string().replace(" line 1 ", " ");
            Reason::Unreadable
                .because(format!("not valid JSON: {error}; JSONL has one whole row on each line"))
        })
    };
    filled.into_par_iter().map(|(number, line)| Row { line: Some(number), value: parse(line) }).collect()
}

/// Null fields are left out: Arrow gives every row each field that any row has, and fills the gaps with nulls.
fn parquet_as_jsonl(path: &Path) -> Result<String, Box<dyn Error>> {
    let mut writer = LineDelimitedWriter::new(Vec::new());
    for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.build()? {
        writer.write(&batch?)?;
    }
    writer.finish()?;
    Ok(String::from_utf8(writer.into_inner())?)
}
