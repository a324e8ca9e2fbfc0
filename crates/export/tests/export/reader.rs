//! Enough of a GGUF reader to look into an f32 export. The peer tests use readers that we did not write.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

pub struct Gguf {
    pub metadata: BTreeMap<String, Value>,
    pub tensors: BTreeMap<String, Vec<f32>>,
}

impl Gguf {
    pub fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let mut input = Input(&bytes);
        assert_eq!(&input.array(), b"GGUF\x03\0\0\0");
        let (tensor_count, key_count) = (input.size(), input.size());
        let metadata = (0..key_count)
            .map(|_| {
                let (key, kind) = (input.text(), input.word());
                (key, input.value(kind))
            })
            .collect();
        let table: Vec<_> = (0..tensor_count)
            .map(|_| {
                let name = input.text();
                let values: usize = (0..input.word()).map(|_| input.size()).product();
                assert_eq!(input.word(), 0, "{name} is not f32");
                (name, values, input.size())
            })
            .collect();
        let data = &bytes[(bytes.len() - input.0.len()).next_multiple_of(32)..];
        let tensors = table
            .into_iter()
            .map(|(name, values, offset)| (name, bytemuck::pod_collect_to_vec(&data[offset..][..4 * values])))
            .collect();
        Self { metadata, tensors }
    }

    pub fn tokenizer(&self, key: &str) -> &Value {
        self.metadata.get(&format!("tokenizer.ggml.{key}")).unwrap_or(&Value::Null)
    }
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn array<const N: usize>(&mut self) -> [u8; N] {
        self.0.split_off(..N).unwrap().try_into().unwrap()
    }

    fn word(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    fn size(&mut self) -> usize {
        u64::from_le_bytes(self.array()) as usize
    }

    fn text(&mut self) -> String {
        let length = self.size();
        String::from_utf8(self.0.split_off(..length).unwrap().to_vec()).unwrap()
    }

    fn value(&mut self, kind: u32) -> Value {
        match kind {
            4 | 5 => json!(self.word()),
            6 => json!(f32::from_bits(self.word())),
            7 => json!(self.array() == [1]),
            8 => json!(self.text()),
            9 => {
                let kind = self.word();
                (0..self.size()).map(|_| self.value(kind)).collect()
            }
            _ => panic!("unexpected type {kind}"),
        }
    }
}
