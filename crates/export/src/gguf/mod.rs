//! The GGUF container, version 3: metadata, a table of tensors, then their data.

mod read;
mod write;

use crate::encoding::Encoding;
pub(crate) use read::GgufFile;
pub(crate) use write::GgufWriter;

const MAGIC: &[u8; 8] = b"GGUF\x03\0\0\0";
/// The alignment of tensor data. It is the format's default, so no key states it.
const ALIGNMENT: usize = 32;
/// The CRC-32 of all that follows its value. It is the first key, so that little comes before.
const CHECKSUM_KEY: &str = "tooltune.crc32";

/// A value in GGUF's encoding.
pub(crate) trait Encode {
    const TYPE: u32;
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! encode_numbers {
    ($($number:ty = $type:literal),*) => {$(
        impl Encode for $number {
            const TYPE: u32 = $type;
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}
encode_numbers!(u32 = 4, i32 = 5, f32 = 6, u64 = 10);

impl Encode for bool {
    const TYPE: u32 = 7;
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Encode for &str {
    const TYPE: u32 = 8;
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u64).encode(out);
        out.extend(self.as_bytes());
    }
}

impl<T: Encode> Encode for Vec<T> {
    const TYPE: u32 = 9;
    fn encode(&self, out: &mut Vec<u8>) {
        T::TYPE.encode(out);
        (self.len() as u64).encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

/// Keys and values, already encoded.
#[derive(Clone, Default)]
pub(crate) struct Metadata {
    count: u64,
    bytes: Vec<u8>,
}

impl Metadata {
    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn put<T: Encode>(&mut self, key: &str, value: T) {
        self.count += 1;
        key.encode(&mut self.bytes);
        T::TYPE.encode(&mut self.bytes);
        value.encode(&mut self.bytes);
    }
}

pub(crate) struct TensorInfo {
    pub name: String,
    /// The dimensions, outermost first, as in the checkpoint.
    pub shape: Vec<usize>,
    pub encoding: Encoding,
}

impl TensorInfo {
    fn bytes(&self) -> usize {
        self.encoding.bytes(self.shape.iter().product())
    }
}
