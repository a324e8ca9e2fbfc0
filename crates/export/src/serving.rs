//! An estimate of the memory that Ollama takes to serve a file, and the settings that lower it.

use serde::Serialize;
use tooltune_weights::{Architecture, Layer};

/// Tokens that Ollama reads at a time.
const BATCH: usize = 512;
/// The driver's context and the libraries' workspace.
const RUNTIME: u64 = 600 << 20;
/// What a card of 24 GB has left beside a desktop.
const CARD: u64 = 22 << 30;

/// The KV cache's type, as in `OLLAMA_KV_CACHE_TYPE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheType {
    F16,
    Q8_0,
    Q4_0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Serving {
    pub context: usize,
    /// `OLLAMA_FLASH_ATTENTION`, without which the cache stays f16.
    pub flash_attention: bool,
    pub cache_type: CacheType,
    pub bytes: u64,
}

impl Serving {
    /// The estimate with Ollama's plainest settings.
    pub fn plain(architecture: &Architecture, file_bytes: u64, context: usize) -> Self {
        Self::new(architecture, file_bytes, context, false, CacheType::F16)
    }

    /// The settings that lose least and fit 24 GB, with a shorter context if need be. `None` if nothing does.
    pub fn within_24_gb(architecture: &Architecture, file_bytes: u64, context: usize) -> Option<Self> {
        let settings = [
            (false, CacheType::F16),
            (true, CacheType::F16),
            (true, CacheType::Q8_0),
            (true, CacheType::Q4_0),
        ];
        let contexts = std::iter::successors(Some(context), |context| {
            Some(context / 2).filter(|&half| half >= 4 * BATCH)
        });
        contexts
            .flat_map(|context| {
                settings.map(|(flash, cache)| Self::new(architecture, file_bytes, context, flash, cache))
            })
            .find(|serving| serving.bytes <= CARD)
    }

    fn new(
        architecture: &Architecture,
        file_bytes: u64,
        context: usize,
        flash_attention: bool,
        cache_type: CacheType,
    ) -> Self {
        let cached_values = |layer: &Layer| {
            layer.attention.window.map_or(context, |size| context.min(size + BATCH)) * layer.cached_width()
        };
        let bytes_for_32 = match cache_type {
            CacheType::F16 => 64,
            CacheType::Q8_0 => 34,
            CacheType::Q4_0 => 18,
        };
        let cache = architecture.layers.iter().map(cached_values).sum::<usize>() * bytes_for_32 / 32;
        let working_values = |Layer { attention, mlp, .. }: &Layer| {
            // A batch's mask, and without flash attention its scores too.
            let scores = context * if flash_attention { 1 } else { 1 + attention.heads };
            scores.max(3 * mlp.size)
        };
        let widest = architecture.layers.iter().map(working_values).fold(architecture.vocab_size, usize::max);
        let working = BATCH * size_of::<f32>() * (4 * architecture.hidden_size + widest);
        Self { context, flash_attention, cache_type, bytes: file_bytes + (cache + working) as u64 + RUNTIME }
    }
}
