//! Reads back a file that [`super::GgufWriter`] wrote.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use super::{ALIGNMENT, CHECKSUM_KEY, MAGIC, TensorInfo};
use crate::encoding::Encoding;

/// The longest key or tensor name that is accepted.
const LONGEST_NAME: u64 = 1 << 16;

pub(crate) struct GgufFile {
    file: Mutex<File>,
    data_start: u64,
    /// Each tensor, with the offset of its data.
    tensors: HashMap<String, (TensorInfo, u64)>,
}

impl GgufFile {
    /// Reads the whole file once, to compare its checksum.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut input = Input(BufReader::with_capacity(1 << 20, File::open(path)?));
        require(&input.array()? == MAGIC, "it is no GGUF file of version 3")?;
        let (tensor_count, key_count) = (input.size()?, input.size()?);
        require(input.name()? == CHECKSUM_KEY && input.word()? == 4, "tune did not write it")?;
        let checksum = input.word()?;
        require(
            input.checksum_of_rest()? == checksum,
            "its checksum shows that it has changed since it was written",
        )?;

        for _ in 1..key_count {
            input.name()?;
            input.word().and_then(|kind| input.skip_value(kind))?;
        }
        let tensors = (0..tensor_count).map(|_| input.tensor()).collect::<io::Result<_>>()?;
        let data_start = input.0.stream_position()?.next_multiple_of(ALIGNMENT as u64);
        Ok(Self { file: Mutex::new(input.0.into_inner()), data_start, tensors })
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|(info, _)| &info.shape[..])
    }

    /// The values of some rows of a tensor that the file has. A vector is one row.
    pub fn rows(&self, name: &str, rows: Range<usize>) -> io::Result<Vec<f32>> {
        let (TensorInfo { shape, encoding, .. }, offset) = &self.tensors[name];
        let row_bytes = encoding.bytes(shape[shape.len() - 1]);
        let mut bytes = vec![0; rows.len() * row_bytes];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset.saturating_add(self.data_start + (rows.start * row_bytes) as u64)))?;
        file.read_exact(&mut bytes)?;
        drop(file);
        Ok(encoding.decode(&bytes))
    }
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}

struct Input(BufReader<File>);

impl Input {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn word(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn name(&mut self) -> io::Result<String> {
        let len = self.size()?.min(LONGEST_NAME);
        io::read_to_string(self.0.by_ref().take(len))
    }

    fn checksum_of_rest(&mut self) -> io::Result<u32> {
        let (start, mut checksum) = (self.0.stream_position()?, crc32fast::Hasher::new());
        while let bytes @ [_, ..] = self.0.fill_buf()? {
            let len = bytes.len();
            checksum.update(bytes);
            self.0.consume(len);
        }
        self.0.seek(SeekFrom::Start(start)).map(|_| checksum.finalize())
    }

    fn skip_value(&mut self, kind: u32) -> io::Result<()> {
        match kind {
            4..=6 => self.word().map(drop),
            7 => self.array::<1>().map(drop),
            8 => self.size().and_then(|len| self.0.seek_relative(i64::from(len as u32))),
            9 => {
                let kind = self.word()?;
                require(kind != 9, "it nests lists")?;
                (0..self.size()?).try_for_each(|_| self.skip_value(kind))
            }
            _ => require(false, "a key has an unknown type"),
        }
    }

    fn tensor(&mut self) -> io::Result<(String, (TensorInfo, u64))> {
        let name = self.name()?;
        let mut shape =
            (0..self.word()?).map(|_| Ok(self.size()? as usize)).collect::<io::Result<Vec<_>>>()?;
        shape.reverse();
        let number = self.word()?;
        let fits =
            |encoding: &Encoding| shape.last().is_some_and(|&cols| encoding.for_width(cols) as u32 == number);
        let encoding = Encoding::ALL.into_iter().filter(|&encoding| encoding as u32 == number).find(fits);
        let encoding = encoding.ok_or_else(|| io::Error::other(format!("{name} has an unknown type")))?;
        Ok((name.clone(), (TensorInfo { name, shape, encoding }, self.size()?)))
    }
}
