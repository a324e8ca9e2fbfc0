//! The GGUF container, version 3: metadata, a table of tensors, then their data.

use crate::Quant;

const VERSION: u32 = 3;
/// The format's default, so no key states it.
const ALIGNMENT: usize = 32;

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
#[derive(Default)]
pub(crate) struct Metadata {
    count: u64,
    bytes: Vec<u8>,
}

impl Metadata {
    pub fn put<T: Encode>(&mut self, key: &str, value: T) {
        self.count += 1;
        key.encode(&mut self.bytes);
        T::TYPE.encode(&mut self.bytes);
        value.encode(&mut self.bytes);
    }
}

pub(crate) struct TensorInfo {
    pub name: String,
    /// Outermost first, as in the checkpoint.
    pub shape: Vec<usize>,
    pub quant: Quant,
}

impl TensorInfo {
    /// What must follow the tensor's data.
    pub fn padding(&self) -> &'static [u8] {
        &[0; ALIGNMENT][..self.bytes().next_multiple_of(ALIGNMENT) - self.bytes()]
    }

    fn bytes(&self) -> usize {
        self.quant.bytes_for(self.shape.iter().product())
    }
}

/// All that comes before the first tensor's data, and the size of the whole file.
pub(crate) fn header<'a>(
    metadata: Metadata,
    tensors: impl ExactSizeIterator<Item = &'a TensorInfo>,
) -> (Vec<u8>, u64) {
    let mut out = b"GGUF".to_vec();
    VERSION.encode(&mut out);
    (tensors.len() as u64).encode(&mut out);
    metadata.count.encode(&mut out);
    out.extend(metadata.bytes);

    let mut offset = 0u64;
    for tensor in tensors {
        tensor.name.as_str().encode(&mut out);
        (tensor.shape.len() as u32).encode(&mut out);
        tensor.shape.iter().rev().for_each(|&size| (size as u64).encode(&mut out));
        tensor.quant.tensor_type().encode(&mut out);
        offset.encode(&mut out);
        offset += (tensor.bytes() + tensor.padding().len()) as u64;
    }
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
    let total = out.len() as u64 + offset;
    (out, total)
}
