//! The spill file: an unnamed scratch file that holds rows and examples until the store is written.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::DataError;
use crate::build::body::ExampleBody;

pub(crate) struct Spill {
    file: Mutex<File>,
    dir: PathBuf,
}

/// The position and length of an item in the spill file.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    offset: u64,
    len: usize,
}

impl Spill {
    /// Creates the file on the disk that will hold `path`, since the system's scratch folder may be in memory.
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

    pub fn put_body(&self, body: &ExampleBody) -> Result<Slot, DataError> {
        self.put(&postcard::to_stdvec(body).expect("strings and lists can be serialized"))
    }

    pub fn get_body(&self, slot: Slot) -> Result<ExampleBody, DataError> {
        Ok(postcard::from_bytes(&self.get(slot)?).expect("the slot was written by `put_body`"))
    }
}
