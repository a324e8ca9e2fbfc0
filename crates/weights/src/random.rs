//! Seeded weights that are a pure function of their place, so any block can be made alone, on any thread.

use crate::nf4::{NF4_BLOCK, NF4_NESTED_BLOCK};
use crate::{Architecture, Nf4Matrix, Norm, Result, Tensors, Weight};

/// The weights under one of NF4's nested scales.
const GROUP: usize = NF4_BLOCK * NF4_NESTED_BLOCK;
/// A prime number of groups, so that few rows of a matrix are alike.
const PERIOD: usize = 61 * GROUP;

pub(crate) struct Random {
    pub architecture: Architecture,
    pub seed: u64,
}

impl Tensors for Random {
    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<()> {
        fill(&self.architecture, self.seed, weight, first, out);
        Ok(())
    }
}

/// Matrices that repeat one run of values, which is drawn and quantized only once.
pub(crate) struct Repeating {
    random: Random,
    /// [`PERIOD`] values of variance 1.
    values: Vec<f32>,
    quantized: Nf4Matrix,
}

impl Repeating {
    pub fn new(random: Random) -> Self {
        let stream = mix(random.seed);
        let values = Vec::from_iter((0..PERIOD as u64).map(|index| bell(mix(stream.wrapping_add(index)))));
        Self { random, quantized: Nf4Matrix::quantize(1, PERIOD, &values), values }
    }

    /// The group of the run at which a matrix starts, and the deviation of its values.
    fn place(&self, weight: Weight) -> (usize, f32) {
        let architecture = &self.random.architecture;
        let group = mix(number(architecture, weight) as u64) as usize % (PERIOD / GROUP);
        (group, (weight.shape(architecture).1 as f32).sqrt().recip())
    }
}

impl Tensors for Repeating {
    fn read(&self, weight: Weight, first: usize, out: &mut [f32]) -> Result<()> {
        if weight.is_vector() {
            return self.random.read(weight, first, out);
        }
        let (group, deviation) = self.place(weight);
        let values = repeat(&self.values, group * GROUP + first, out.len());
        out.iter_mut().zip(values).for_each(|(out, value)| *out = value * deviation);
        Ok(())
    }

    fn nf4(&self, weight: Weight) -> Option<Result<Nf4Matrix>> {
        let (rows, cols) = weight.shape(&self.random.architecture);
        let (group, deviation) = self.place(weight);
        let (run, count) = (&self.quantized, rows * cols);
        let scales = repeat(&run.nested_absmax, group, count.div_ceil(GROUP));
        Some(Ok(Nf4Matrix {
            rows,
            cols,
            codes: repeat(&run.codes, group * GROUP / 2, count.div_ceil(2)),
            absmax: repeat(&run.absmax, group * NF4_NESTED_BLOCK, count.div_ceil(NF4_BLOCK)),
            nested_absmax: scales.iter().map(|scale| scale * deviation).collect(),
            nested_offset: run.nested_offset * deviation,
        }))
    }
}

/// `len` items of `run` repeated without end, from `first` on.
fn repeat<T: Copy>(run: &[T], first: usize, len: usize) -> Vec<T> {
    let mut items = Vec::with_capacity(len);
    while items.len() < len {
        let rest = &run[(first + items.len()) % run.len()..];
        items.extend_from_slice(&rest[..rest.len().min(len - items.len())]);
    }
    items
}

/// All values are exact in bf16. A matrix has variance `1 / columns`, which keeps activations, logits and gradients
/// near unit size at any width. Norms vary around their identity, so that a norm in the wrong place shows.
fn fill(architecture: &Architecture, seed: u64, weight: Weight, first: usize, out: &mut [f32]) {
    let (mean, deviation) = match weight {
        Weight::OutputScale(_) => (0.8, 0.1),
        _ if weight.is_norm() => (1.0 - architecture.norm_offset, 0.1),
        _ => (0.0, (weight.shape(architecture).1 as f32).sqrt().recip()),
    };
    let stream = mix(mix(seed) ^ number(architecture, weight) as u64);
    for (index, value) in (first as u64..).zip(out) {
        let drawn = mean + deviation * bell(mix(stream.wrapping_add(index)));
        *value = f32::from_bits(drawn.to_bits() & 0xffff_0000);
    }
}

/// A number that no other tensor of the model has.
fn number(architecture: &Architecture, weight: Weight) -> usize {
    // The tensors that only some families have come after all others, so that those keep their values.
    let rare = |layer: usize, place: usize| (1 << 20) + 16 * layer + place;
    match weight {
        Weight::Bias(layer, projection) => rare(layer, projection as usize),
        Weight::OutputScale(layer) => rare(layer, 7),
        Weight::InputGate(layer) => rare(layer, 8),
        Weight::InputProjection(layer) => rare(layer, 9),
        Weight::Norm(layer, Norm::PostPerLayerInput) => rare(layer, 10),
        Weight::PerLayerEmbedding => rare(0, 11),
        Weight::PerLayerProjection => rare(0, 12),
        Weight::PerLayerNorm => rare(0, 13),
        Weight::Embedding => 0,
        Weight::Head => 1,
        Weight::FinalNorm => 2,
        Weight::Norm(layer, norm) => {
            16 * layer
                + 3
                + architecture.layers[layer].norms.iter().take_while(|module| module.role != norm).count()
        }
        Weight::Projection(layer, projection) => 16 * layer + 9 + projection as usize,
    }
}

/// SplitMix64's output for the state `n`.
fn mix(n: u64) -> u64 {
    let z = n.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The sum of three uniform numbers in (-1, 1): close to normal, with variance 1.
fn bell(bits: u64) -> f32 {
    let uniform = |shift: u32| i32::from((bits >> shift) as i16);
    (uniform(0) + uniform(16) + uniform(32)) as f32 / 32768.0
}
