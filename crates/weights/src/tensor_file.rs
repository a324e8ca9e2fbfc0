//! One safetensors file.
//!
//! Data is read, not mapped: mapped pages would count against the process, and a file that shrinks under a
//! map kills it without a message.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Map, json};
use tooltune_files::PendingFile;

use crate::{Result, WeightsError};

/// The largest header that safetensors allows.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(crate) struct TensorFile {
    path: PathBuf,
    file: Mutex<File>,
    header: Metadata,
    data_start: u64,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let damaged = |problem: String| WeightsError::Damaged { path: path.to_owned(), problem };
        let mut file = File::open(path).map_err(WeightsError::reading(path))?;
        let size = file.metadata().map_err(WeightsError::reading(path))?.len();

        let mut start = [0; 8];
        file.read_exact(&mut start).map_err(|_| damaged(format!("it has only {size} bytes")))?;
        if &start == b"version " {
            return Err(damaged("it is a Git LFS pointer, which `git lfs pull` replaces".to_owned()));
        }
        let header_bytes = u64::from_le_bytes(start);
        if header_bytes > MAX_HEADER_BYTES.min(size.saturating_sub(8)) {
            return Err(damaged(format!("its header claims {header_bytes} bytes, and the file has {size}")));
        }
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header).map_err(WeightsError::reading(path))?;
        // Parsing also checks each tensor's offsets against its shape and type.
        let header: Metadata =
            serde_json::from_slice(&header).map_err(|e| damaged(format!("its header is broken ({e})")))?;

        let data_start = 8 + header_bytes;
        let expected = data_start.saturating_add(header.data_len() as u64);
        if size != expected {
            return Err(damaged(format!("it has {size} bytes where its header needs {expected}")));
        }
        Ok(Self { path: path.to_owned(), file: Mutex::new(file), header, data_start })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn dtype(&self, name: &str) -> Result<Dtype> {
        Ok(self.info(name)?.dtype)
    }

    /// A tensor's size in bytes.
    pub fn len(&self, name: &str) -> Result<usize> {
        self.info(name).map(|info| info.data_offsets.1 - info.data_offsets.0)
    }

    pub fn bytes(&self, name: &str, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.read_stored(self.info(name)?, range.start, &mut bytes).map(|()| bytes)
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// Checks that the tensor exists, holds floats that `read` converts, and has this shape.
    pub fn check(&self, name: &str, shape: &[usize]) -> Result<()> {
        let info = self.info(name)?;
        let (path, name) = (self.path.clone(), name.to_owned());
        if !matches!(info.dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32) {
            return Err(WeightsError::WrongType { path, name, dtype: info.dtype.to_string() });
        }
        if info.shape != shape {
            let (found, expected) = (info.shape.clone(), shape.to_vec());
            return Err(WeightsError::WrongShape { path, name, found, expected });
        }
        Ok(())
    }

    /// Fills `out` from a tensor that has passed `check`, starting at its element `first`.
    pub fn read(&self, name: &str, first: usize, out: &mut [f32]) -> Result<()> {
        let info = self.info(name)?;
        assert!(first + out.len() <= info.shape.iter().product(), "read past the end of {name}");
        match info.dtype {
            Dtype::BF16 => {
                let mut stored = vec![bf16::ZERO; out.len()];
                self.read_stored(info, first, &mut stored)?;
                // A plain shift vectorizes; `to_f32` tests for NaN.
                for (value, stored) in out.iter_mut().zip(stored) {
                    *value = f32::from_bits(u32::from(stored.to_bits()) << 16);
                }
            }
            Dtype::F16 => {
                let mut stored = vec![f16::ZERO; out.len()];
                self.read_stored(info, first, &mut stored)?;
                stored.convert_to_f32_slice(out);
            }
            _ => self.read_stored(info, first, out)?,
        }
        // Quantizing would turn NaN into an ordinary weight. A fold, unlike `all`, vectorizes.
        if out.iter().fold(true, |finite, value| finite & value.is_finite()) {
            Ok(())
        } else {
            Err(WeightsError::NotFinite { path: self.path.clone(), name: name.to_owned() })
        }
    }

    fn read_stored<T: Pod>(&self, info: &TensorInfo, first: usize, out: &mut [T]) -> Result<()> {
        let offset = self.data_start + (info.data_offsets.0 + first * size_of::<T>()) as u64;
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.read_exact(bytemuck::cast_slice_mut(out)))
            .map_err(WeightsError::reading(&self.path))
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        let missing = || WeightsError::MissingTensor { path: self.path.clone(), name: name.to_owned() };
        self.header.info(name).ok_or_else(missing)
    }
}

/// A tensor to write.
pub(crate) struct Stored<'a> {
    pub name: String,
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    pub bytes: &'a [u8],
}

/// Unlike the safetensors crate's writer, this one gives the same bytes each time and flushes them to disk.
pub(crate) fn write_tensors(path: &Path, metadata: &[(&str, &str)], tensors: &[Stored]) -> Result<()> {
    let mut file = PendingFile::create(path)?;
    file.write(&header(
        metadata,
        tensors.iter().map(|one| (one.name.clone(), one.shape.clone(), one.dtype)),
    ))?;
    tensors.iter().try_for_each(|tensor| file.write(tensor.bytes))?;
    Ok(file.commit()?)
}

/// The header of a file of tensors with these names, shapes and types.
pub(crate) fn header(
    metadata: &[(&str, &str)],
    tensors: impl Iterator<Item = (String, Vec<usize>, Dtype)>,
) -> Vec<u8> {
    let metadata =
        [("format", "pt")].iter().chain(metadata).map(|&(key, text)| (key.to_owned(), json!(text)));
    let mut header = Map::from_iter([("__metadata__".to_owned(), Map::from_iter(metadata).into())]);
    let mut end = 0;
    for (name, shape, dtype) in tensors {
        let data_offsets = (end, end + shape.iter().product::<usize>() * dtype.bitsize() / 8);
        header.insert(name, json!(TensorInfo { dtype, shape, data_offsets }));
        end = data_offsets.1;
    }
    let mut header = json!(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    [&(header.len() as u64).to_le_bytes(), &header[..]].concat()
}
