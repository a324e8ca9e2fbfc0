//! Prepared examples on disk: a Parquet table, and a manifest that vouches for it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanBuilder, ListArray, ListBuilder, RecordBatch, StringArray, UInt64Array,
};
use arrow::datatypes::{UInt32Type, UInt64Type};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{DataError, DroppedRow, Example, Split, Summary};

pub(crate) const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const TABLE: &str = "examples.parquet";
/// The key in the table's metadata for what is not a column, so that one checksum covers everything.
const METADATA_KEY: &str = "tune";
const ROWS_PER_BATCH: usize = 1024;

pub(crate) struct Contents {
    pub summary: Summary,
    pub examples: Vec<Example>,
    pub packs: Vec<Vec<usize>>,
    pub dropped: Vec<DroppedRow>,
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn is_store(dir: &Path) -> bool {
    dir.join(TABLE).exists() || dir.join(MANIFEST).exists()
}

/// `None` for a store that is missing or damaged, since it can be made again.
pub(crate) fn load(dir: &Path) -> Result<Option<Contents>, DataError> {
    let manifest = fs::read(dir.join(MANIFEST)).unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    if let Some(found) = manifest["version"].as_u64().filter(|&found| found > VERSION.into()) {
        return Err(DataError::NewerStore { dir: dir.to_owned(), found, supported: VERSION });
    }
    let table = dir.join(TABLE);
    let intact = manifest["version"] == VERSION
        && fs::read(&table).is_ok_and(|bytes| manifest["sha256"] == sha256(&bytes));
    Ok(intact.then(|| read_table(&table)).flatten())
}

/// Writes under a temporary name and renames, so that a store is whole or absent.
pub(crate) fn save(dir: &Path, contents: &Contents) -> Result<(), DataError> {
    let write = || -> io::Result<()> {
        let root = dir.parent().unwrap_or(dir);
        fs::create_dir_all(root)?;
        let scratch = tempfile::Builder::new().prefix(".writing-").tempdir_in(root)?;
        let new = scratch.path().join("new");
        fs::create_dir(&new)?;
        let table = table_bytes(contents).map_err(io::Error::other)?;
        let manifest = json!({"version": VERSION, "sha256": sha256(&table), "summary": contents.summary});
        for (name, bytes) in [(TABLE, table), (MANIFEST, format!("{manifest:#}\n").into_bytes())] {
            fs::write(new.join(name), bytes)?;
        }

        // Another process may have stored the same examples meanwhile, and then its copy will do.
        let is_whole = || matches!(load(dir), Ok(Some(_)));
        if dir.exists() && !is_whole() {
            fs::rename(dir, scratch.path().join("damaged"))?;
        }
        fs::rename(&new, dir).or_else(|error| if is_whole() { Ok(()) } else { Err(error) })
    };
    write().map_err(DataError::io("write", dir))
}

fn table_bytes(contents: &Contents) -> parquet::errors::Result<Vec<u8>> {
    let metadata = json!([contents.summary, contents.packs, contents.dropped]).to_string();
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![KeyValue::new(METADATA_KEY.to_owned(), metadata)]));
    let mut writer = ArrowWriter::try_new(Vec::new(), to_batch(&[])?.schema(), Some(properties.build()))?;
    for examples in contents.examples.chunks(ROWS_PER_BATCH) {
        writer.write(&to_batch(examples)?)?;
    }
    writer.into_inner()
}

fn read_table(path: &Path) -> Option<Contents> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).ok()?).ok()?;
    let metadata = reader.metadata().file_metadata().key_value_metadata()?;
    let metadata = metadata.iter().find(|entry| entry.key == METADATA_KEY)?.value.as_ref()?;
    let (summary, packs, dropped) = serde_json::from_str(metadata).ok()?;
    let mut examples = Vec::new();
    for batch in reader.with_batch_size(ROWS_PER_BATCH).build().ok()? {
        let batch = batch.ok()?;
        for index in 0..batch.num_rows() {
            examples.push(from_batch(&batch, index)?);
        }
    }
    Some(Contents { summary, examples, packs, dropped })
}

fn to_batch(examples: &[Example]) -> arrow::error::Result<RecordBatch> {
    let strings = |of: fn(&Example) -> &str| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(examples.iter().map(of)))
    };
    let rows = UInt64Array::from_iter_values(examples.iter().map(|example| example.row as u64));
    let spans = examples.iter().map(|example| {
        Some(example.learned_spans.iter().flat_map(|span| [Some(span.start as u64), Some(span.end as u64)]))
    });
    let ids = examples.iter().map(|example| Some(example.ids.iter().copied().map(Some)));
    let mut learned = ListBuilder::new(BooleanBuilder::new());
    learned.extend(examples.iter().map(|example| Some(example.learned.iter().copied().map(Some))));
    RecordBatch::try_from_iter([
        ("source", strings(|example| &example.source)),
        ("row", Arc::new(rows)),
        ("split", strings(|example| example.split.name())),
        ("text", strings(|example| &example.text)),
        ("learned_spans", Arc::new(ListArray::from_iter_primitive::<UInt64Type, _, _>(spans))),
        ("ids", Arc::new(ListArray::from_iter_primitive::<UInt32Type, _, _>(ids))),
        ("learned", Arc::new(learned.finish())),
    ])
}

fn from_batch(batch: &RecordBatch, index: usize) -> Option<Example> {
    let string = |name| Some(batch.column_by_name(name)?.as_string_opt::<i32>()?.value(index));
    let list = |name| Some(batch.column_by_name(name)?.as_list_opt::<i32>()?.value(index));
    let bounds = list("learned_spans")?;
    let (spans, _) = bounds.as_primitive_opt::<UInt64Type>()?.values().as_chunks();
    let split = string("split")?;
    Some(Example {
        source: string("source")?.to_owned(),
        row: batch.column_by_name("row")?.as_primitive_opt::<UInt64Type>()?.value(index) as usize,
        split: [Split::Train, Split::Holdout].into_iter().find(|known| known.name() == split)?,
        text: string("text")?.to_owned(),
        learned_spans: spans.iter().map(|&[start, end]| start as usize..end as usize).collect(),
        ids: list("ids")?.as_primitive_opt::<UInt32Type>()?.values().to_vec(),
        learned: list("learned")?.as_boolean_opt()?.values().iter().collect(),
    })
}
