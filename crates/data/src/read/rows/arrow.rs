//! Reads Parquet and Arrow files as JSON rows.

use std::fs::File;
use std::io::BufReader;
use std::panic::{self, AssertUnwindSafe};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_json::LineDelimitedWriter;
use arrow_schema::ArrowError;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{MAX_ROW_BYTES, RawRow, ReadError, Sink, utf8};

const ROWS_AT_ONCE: usize = 64;

fn problem(error: impl ToString) -> ReadError {
    ReadError::Problem(error.to_string())
}

/// Turns a panic into an error: Arrow's readers trust the offsets in a file, and panic on some damaged ones.
fn guarded<T>(read: impl FnOnce() -> T) -> Result<T, ReadError> {
    panic::catch_unwind(AssertUnwindSafe(read)).map_err(|_| problem("it is damaged"))
}

pub(super) fn parquet(file: &File, sink: Sink) -> Result<(), ReadError> {
    let file = file.try_clone()?;
    let open = || ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(ROWS_AT_ONCE).build();
    rows(guarded(open)?.map_err(problem)?, sink)
}

pub(super) fn ipc_file(file: &File, sink: Sink) -> Result<(), ReadError> {
    rows(guarded(|| FileReader::try_new(BufReader::new(file), None))?.map_err(problem)?, sink)
}

/// Reads Arrow's stream format, which the `datasets` library saves.
pub(super) fn ipc_stream(file: &File, sink: Sink) -> Result<(), ReadError> {
    rows(guarded(|| StreamReader::try_new(BufReader::new(file), None))?.map_err(problem)?, sink)
}

/// Passes each row on as JSON, without null fields: Arrow gives every row each field that any row has, and fills the
/// gaps with nulls.
fn rows(
    mut batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
    sink: Sink,
) -> Result<(), ReadError> {
    while let Some(batch) = guarded(|| batches.next())? {
        let batch = batch.map_err(problem)?;
        for first in (0..batch.num_rows()).step_by(ROWS_AT_ONCE) {
            let mut writer = LineDelimitedWriter::new(Vec::new());
            writer.write(&batch.slice(first, ROWS_AT_ONCE.min(batch.num_rows() - first))).map_err(problem)?;
            for text in utf8(writer.into_inner(), 1)?.lines() {
                if text.len() > MAX_ROW_BYTES {
                    return Err(problem(format!("a row is over the limit of {} MiB", MAX_ROW_BYTES >> 20)));
                }
                sink(RawRow::json(None, text.to_owned()))?;
            }
        }
    }
    Ok(())
}
