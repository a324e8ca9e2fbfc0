//! Prepared data on disk: a Parquet table of examples, the dropped rows, and a manifest with the checksums of both.

mod export;
pub(crate) mod prepared;

use std::collections::BTreeSet;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt32Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, StringArray, UInt32Array, UInt64Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, Field};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tooltune_files::{Folder, sha256};

use crate::build::body::ExampleBody;
use crate::build::record::{PlannedExample, Record};
use crate::build::spill::Spill;
use crate::{DataError, DroppedRow, Example, Split, Summary, Tokens};

pub(crate) const VERSION: u32 = 1;
pub(crate) const DROPPED: &str = "dropped.jsonl";
const MANIFEST: &str = "manifest.json";
const TABLE: &str = "examples.parquet";
/// The key in the table's metadata for the [`StoreIndex`], so that the table's checksum covers it.
const METADATA_KEY: &str = "tune";
/// The bytes of examples in a Parquet row group, which the writer holds in memory.
const GROUP_BYTES: usize = 16 << 20;
const ROWS_PER_READ: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoreIndex {
    pub summary: Summary,
    pub packs: Vec<Vec<usize>>,
    #[serde(default)]
    pub branches: BTreeSet<usize>,
    #[serde(default)]
    pub prefixes: Vec<u64>,
}

pub(crate) fn is_store(dir: &Path) -> bool {
    dir.join(TABLE).exists() || dir.join(MANIFEST).exists()
}

fn checksums(dir: &Path) -> io::Result<Value> {
    [TABLE, DROPPED].into_iter().map(|name| Ok((name, sha256(File::open(dir.join(name))?)?))).collect()
}

/// Reads a store's index. `None` if the store is missing or damaged, since it can be made again.
pub(crate) fn open(dir: &Path) -> Result<Option<StoreIndex>, DataError> {
    let manifest = fs::read(dir.join(MANIFEST)).unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    if let Some(found) = manifest["version"].as_u64().filter(|&found| found > VERSION.into()) {
        return Err(DataError::NewerStore { dir: dir.to_owned(), found, supported: VERSION });
    }
    let intact =
        manifest["version"] == VERSION && checksums(dir).is_ok_and(|sums| manifest["sha256"] == sums);
    let read_index = || {
        let reader = TableReader::try_new(File::open(dir.join(TABLE)).ok()?).ok()?;
        let metadata = reader.metadata().file_metadata().key_value_metadata()?;
        serde_json::from_str(metadata.iter().find(|entry| entry.key == METADATA_KEY)?.value.as_ref()?).ok()
    };
    Ok(intact.then(read_index).flatten())
}

type Written = Result<(), Box<dyn Error + Send + Sync>>;

/// Writes a store atomically: it is either whole or absent.
pub(crate) fn save(
    dir: &Path,
    index: &StoreIndex,
    records: &[Record],
    examples: &[PlannedExample],
    spill: &Spill,
) -> Result<(), DataError> {
    let write = |new: &Path| -> io::Result<()> {
        write_table(File::create(new.join(TABLE))?, index, records, examples, spill)
            .map_err(io::Error::other)?;
        write_dropped(File::create(new.join(DROPPED))?, records, spill).map_err(io::Error::other)?;
        let manifest = json!({"version": VERSION, "sha256": checksums(new)?, "summary": index.summary});
        fs::write(new.join(MANIFEST), format!("{manifest:#}\n"))
    };
    let root = Folder::lock(dir.parent().unwrap_or(dir))?;
    // Another process may have stored the same examples meanwhile, and then its copy will do.
    let is_whole = || matches!(open(dir), Ok(Some(_)));
    if is_whole() {
        return Ok(());
    }
    let written = root.write_folder(dir, |new| write(new).map_err(DataError::io("write", dir)));
    written.or_else(|error| if is_whole() { Ok(()) } else { Err(error) })
}

fn write_dropped(file: File, records: &[Record], spill: &Spill) -> Written {
    let mut out = BufWriter::new(file);
    for (record, row) in records.iter().filter_map(|record| Some((record, record.dropped()?))) {
        let content = match record.stats {
            Some(_) => spill.get_body(record.slot)?.json,
            None => String::from_utf8(spill.get(record.slot)?)?,
        };
        writeln!(out, "{}", json!(DroppedRow { content: Some(content), ..row }))?;
    }
    Ok(out.flush()?)
}

fn write_table(
    file: File,
    index: &StoreIndex,
    records: &[Record],
    mut examples: &[PlannedExample],
    spill: &Spill,
) -> Written {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_key_value_metadata(Some(vec![KeyValue::new(METADATA_KEY.to_owned(), json!(index).to_string())]));
    let mut writer = ArrowWriter::try_new(file, to_batch(&[])?.schema(), Some(properties.build()))?;
    while !examples.is_empty() {
        let mut group = Vec::new();
        let mut bytes = 0;
        while bytes < GROUP_BYTES
            && let Some(example) = examples.split_off_first()
        {
            let body = spill.get_body(example.slot)?;
            bytes += column_bytes(&body);
            group.push((&records[example.record], example, body));
        }
        writer.write(&to_batch(&group)?)?;
        writer.flush()?;
    }
    writer.close()?;
    Ok(())
}

/// The bytes that a body takes in its six Arrow columns, with one 32-bit offset in each.
fn column_bytes(body: &ExampleBody) -> usize {
    let bounds = 2 * (body.label_spans.len() + body.label_ids.len());
    let texts = body.json.len() + body.text.len() + body.rejected.as_ref().map_or(0, String::len);
    texts + size_of::<u32>() * (body.ids.len() + bounds + 6)
}

type Parts<'a> = (&'a Record<'a>, &'a PlannedExample, ExampleBody);

fn to_batch(examples: &[Parts]) -> Result<RecordBatch, ArrowError> {
    fn strings<T: AsRef<str>>(values: impl Iterator<Item = T>) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(values))
    }
    let lists = |of: fn(&ExampleBody) -> Vec<u32>| -> ArrayRef {
        let lists: Vec<_> = examples.iter().map(|(_, _, body)| of(body)).collect();
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
        let values = UInt32Array::from(lists.concat());
        Arc::new(ListArray::new(
            Arc::new(Field::new_list_field(DataType::UInt32, false)),
            offsets,
            Arc::new(values),
            None,
        ))
    };
    fn bounds(ranges: &[Range<usize>]) -> Vec<u32> {
        ranges.iter().flat_map(|range| [range.start as u32, range.end as u32]).collect()
    }
    let each = || examples.iter();
    let columns = [
        ("source", strings(each().map(|(record, ..)| &record.file.name))),
        ("row", Arc::new(UInt64Array::from_iter_values(each().map(|(record, ..)| record.row as u64)))),
        ("split", strings(each().map(|(record, ..)| record.split.name()))),
        ("phrasing", Arc::new(UInt64Array::from_iter(each().map(|(record, ..)| record.phrasing)))),
        ("augmented", strings(each().map(|(_, example, _)| json!(example.augmented).to_string()))),
        ("conversation", strings(each().map(|(.., body)| &body.json))),
        ("text", strings(each().map(|(.., body)| &body.text))),
        ("learned_spans", lists(|body| bounds(&body.label_spans))),
        ("ids", lists(|body| body.ids.clone())),
        ("learned_ids", lists(|body| bounds(&body.label_ids))),
        ("rejected", Arc::new(StringArray::from_iter(each().map(|(.., body)| body.rejected.as_ref())))),
    ];
    RecordBatch::try_from_iter_with_nullable(
        columns.map(|(name, values)| (name, values, ["phrasing", "rejected"].contains(&name))),
    )
}

fn unreadable(path: &Path, problem: impl ToString) -> DataError {
    DataError::BadFile { file: path.display().to_string(), problem: problem.to_string() }
}

type TableReader = ParquetRecordBatchReaderBuilder<File>;

/// Reads each row that `narrow` leaves in the table.
fn rows<T, F: FnOnce(TableReader) -> TableReader>(
    dir: &Path,
    narrow: F,
    read: fn(&RecordBatch, usize) -> Option<T>,
) -> Result<impl Iterator<Item = Result<T, DataError>> + use<T, F>, DataError> {
    let path = dir.join(TABLE);
    let file = File::open(&path).map_err(DataError::io("read", &path))?;
    let batches =
        TableReader::try_new(file).and_then(|reader| narrow(reader).with_batch_size(ROWS_PER_READ).build());
    Ok(batches.map_err(|error| unreadable(&path, error))?.flat_map(move |batch| match batch {
        Err(error) => vec![Err(unreadable(&path, error))],
        Ok(batch) => {
            let row = |index| read(&batch, index).ok_or_else(|| unreadable(&path, "a column is missing"));
            (0..batch.num_rows()).map(row).collect()
        }
    }))
}

pub(crate) fn examples(
    dir: &Path,
) -> Result<impl Iterator<Item = Result<Example, DataError>> + use<>, DataError> {
    rows(dir, std::convert::identity, example)
}

pub(crate) fn tokens_at(dir: &Path, places: &BTreeSet<usize>) -> Result<Vec<Tokens>, DataError> {
    let narrow = |reader: TableReader| {
        let columns = ProjectionMask::columns(reader.parquet_schema(), ["ids", "learned_ids"]);
        let total = reader.metadata().file_metadata().num_rows() as usize;
        let places = RowSelection::from_consecutive_ranges(places.iter().map(|&at| at..at + 1), total);
        reader.with_projection(columns).with_row_selection(places)
    };
    rows(dir, narrow, tokens)?.collect()
}

pub(crate) fn dropped(
    path: PathBuf,
) -> Result<impl Iterator<Item = Result<DroppedRow, DataError>>, DataError> {
    let file = BufReader::new(File::open(&path).map_err(DataError::io("read", &path))?);
    let rows = serde_json::Deserializer::from_reader(file).into_iter();
    Ok(rows.map(move |row| row.map_err(|error| unreadable(&path, error))))
}

fn list(batch: &RecordBatch, name: &str, index: usize) -> Option<Vec<u32>> {
    let list = batch.column_by_name(name)?.as_list_opt::<i32>()?.value(index);
    Some(list.as_primitive_opt::<UInt32Type>()?.values().to_vec())
}

fn ranges(batch: &RecordBatch, name: &str, index: usize) -> Option<Vec<Range<usize>>> {
    Some(
        list(batch, name, index)?
            .as_chunks()
            .0
            .iter()
            .map(|&[start, end]| start as usize..end as usize)
            .collect(),
    )
}

fn tokens(batch: &RecordBatch, index: usize) -> Option<Tokens> {
    let ids = list(batch, "ids", index)?;
    let mut loss_mask = vec![false; ids.len()];
    for range in ranges(batch, "learned_ids", index)? {
        loss_mask.get_mut(range)?.fill(true);
    }
    Some(Tokens { ids, loss_mask })
}

fn example(batch: &RecordBatch, index: usize) -> Option<Example> {
    let string = |name| Some(batch.column_by_name(name)?.as_string_opt::<i32>()?.value(index));
    let Tokens { ids, loss_mask } = tokens(batch, index)?;
    let split = string("split")?;
    // Stores of version 0.1 have no `phrasing` or `rejected` column.
    let phrasings =
        batch.column_by_name("phrasing").and_then(|column| column.as_primitive_opt::<UInt64Type>());
    let rejected = batch.column_by_name("rejected").and_then(|column| column.as_string_opt::<i32>());
    Some(Example {
        source: string("source")?.to_owned(),
        row: batch.column_by_name("row")?.as_primitive_opt::<UInt64Type>()?.value(index) as usize,
        split: Split::ALL.into_iter().find(|known| known.name() == split)?,
        phrasing: phrasings.and_then(|column| column.is_valid(index).then(|| column.value(index))),
        augmented: serde_json::from_str(string("augmented")?).ok()?,
        json: string("conversation")?.to_owned(),
        text: string("text")?.to_owned(),
        label_spans: ranges(batch, "learned_spans", index)?,
        ids,
        loss_mask,
        rejected: rejected
            .filter(|column| column.is_valid(index))
            .map(|column| column.value(index).to_owned()),
    })
}
