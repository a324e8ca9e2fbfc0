//! A nameless scratch file, in which rows wait while their fate is decided.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::DataError;
use crate::build::body::Body;

pub(crate) struct Spill {
    file: Mutex<File>,
    dir: PathBuf,
}

/// Where some bytes lie in the file.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    offset: u64,
    pub len: usize,
}

impl Spill {
    /// On the disk that will hold `path`, since the system's scratch folder may be memory.
    pub fn near(path: &Path) -> Result<Self, DataError> {
        let dir = path.ancestors().find(|dir| dir.is_dir()).unwrap_or(Path::new("."));
        let file = tempfile::tempfile_in(dir).map_err(DataError::io("write in", dir))?;
        Ok(Self { file: Mutex::new(file), dir: dir.to_owned() })
    }

    fn with<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T, DataError> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut file).map_err(DataError::io("use a scratch file in", &self.dir))
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Slot, DataError> {
        self.with(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(bytes).map(|()| Slot { offset, len: bytes.len() })
        })
    }

    pub fn get(&self, slot: Slot) -> Result<Vec<u8>, DataError> {
        let mut bytes = vec![0; slot.len];
        self.with(|file| file.seek(SeekFrom::Start(slot.offset)).and_then(|_| file.read_exact(&mut bytes)))?;
        Ok(bytes)
    }

    /// Each of the five parts follows its length.
    pub fn put_body(&self, body: &Body) -> Result<Slot, DataError> {
        let bounds = |ranges: &[Range<usize>]| -> Vec<u8> {
            ranges
                .iter()
                .flat_map(|range| [range.start, range.end])
                .flat_map(|at| (at as u32).to_le_bytes())
                .collect()
        };
        let ids: Vec<_> = body.ids.iter().map(|id| id.to_le_bytes()).collect();
        let (spans, learned) = (bounds(&body.label_spans), bounds(&body.label_ids));
        let mut bytes = Vec::new();
        for part in [body.json.as_bytes(), body.text.as_bytes(), &spans, ids.as_flattened(), &learned] {
            bytes.extend((part.len() as u32).to_le_bytes());
            bytes.extend_from_slice(part);
        }
        self.put(&bytes)
    }

    pub fn get_body(&self, slot: Slot) -> Result<Body, DataError> {
        let bytes = self.get(slot)?;
        let mut rest = bytes.as_slice();
        let [json, text, spans, ids, learned] = [(); 5].map(|()| {
            let (len, after) = rest.split_first_chunk().expect("a body has five parts");
            let (part, after) = after.split_at(u32::from_le_bytes(*len) as usize);
            rest = after;
            part
        });
        let string = |part: &[u8]| String::from_utf8(part.to_vec()).expect("it was written from a string");
        let words =
            |part: &[u8]| Vec::from_iter(part.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
        let ranges = |part| {
            words(part).as_chunks().0.iter().map(|&[start, end]| start as usize..end as usize).collect()
        };
        Ok(Body {
            json: string(json),
            text: string(text),
            label_spans: ranges(spans),
            ids: words(ids),
            label_ids: ranges(learned),
        })
    }
}
