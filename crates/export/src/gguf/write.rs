//! Writes a GGUF file from its start to its end.

use crc32fast::Hasher;
use tooltune_files::{PendingFile, Result};

use super::{ALIGNMENT, CHECKSUM_KEY, Encode, MAGIC, Metadata, TensorInfo};

pub(crate) struct GgufWriter {
    file: PendingFile,
    checksum: Hasher,
    checksum_at: usize,
    written: usize,
    /// The size of the finished file.
    pub bytes: u64,
}

impl GgufWriter {
    /// Writes all that comes before the first tensor's data.
    pub fn create(mut file: PendingFile, metadata: Metadata, tensors: &[TensorInfo]) -> Result<Self> {
        let mut header = MAGIC.to_vec();
        (tensors.len() as u64).encode(&mut header);
        (metadata.count + 1).encode(&mut header);
        CHECKSUM_KEY.encode(&mut header);
        u32::TYPE.encode(&mut header);
        let checksum_at = header.len();
        0u32.encode(&mut header);
        header.extend(metadata.bytes);

        let mut offset = 0u64;
        for tensor in tensors {
            tensor.name.as_str().encode(&mut header);
            (tensor.shape.len() as u32).encode(&mut header);
            tensor.shape.iter().rev().for_each(|&size| (size as u64).encode(&mut header));
            (tensor.encoding as u32).encode(&mut header);
            offset.encode(&mut header);
            offset += tensor.bytes().next_multiple_of(ALIGNMENT) as u64;
        }
        header.resize(header.len().next_multiple_of(ALIGNMENT), 0);

        let mut checksum = Hasher::new();
        file.write(&header)?;
        checksum.update(&header[checksum_at + size_of::<u32>()..]);
        Ok(Self { file, checksum, checksum_at, written: header.len(), bytes: header.len() as u64 + offset })
    }

    pub fn written(&self) -> u64 {
        self.written as u64
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        self.written += bytes.len();
        self.file.write(bytes)
    }

    pub fn end_tensor(&mut self) -> Result<()> {
        self.write(&[0; ALIGNMENT][..self.written.next_multiple_of(ALIGNMENT) - self.written])
    }

    pub fn finish(mut self) -> Result<PendingFile> {
        self.file.write_at(self.checksum_at as u64, &self.checksum.finalize().to_le_bytes())?;
        Ok(self.file)
    }
}
