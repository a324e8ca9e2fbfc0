//! The trainable weights: on the device, stacked as the fused projections use them.

use std::{array, sync::Arc};

use burn::tensor::{Tensor, TensorData};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tooltune_ops::{Dropout, Lora, mix};
use tooltune_weights::{Adapter, Architecture, Layer, LoraPair, Projection};

use crate::Model;

/// Projections that read the same input, and so run as one product.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Group {
    Qkv,
    Output,
    GateUp,
    Down,
}

impl Group {
    pub(crate) const ALL: [Self; 4] = [Self::Qkv, Self::Output, Self::GateUp, Self::Down];

    /// Those of the group's projections that `layer` has.
    pub(crate) fn projections(self, layer: &Layer) -> &'static [Projection] {
        use Projection::*;
        match self {
            Self::Qkv if !layer.projects(K) => &[Q],
            Self::Qkv if !layer.projects(V) => &[Q, K],
            Self::Qkv => &[Q, K, V],
            Self::Output => &[O],
            Self::GateUp => &[Gate, Up],
            Self::Down => &[Down],
        }
    }

    /// The index of the group's A among [`Adapters::tensors`]. B follows.
    pub(crate) fn first_tensor(self, layer: usize) -> usize {
        2 * (layer * Self::ALL.len() + self as usize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoraSettings {
    pub r: usize,
    pub alpha: f32,
    pub dropout: f32,
}

#[derive(Clone)]
pub struct Adapters {
    settings: LoraSettings,
    /// The matrices, by layer and then by group, A before B.
    tensors: Vec<Tensor<2>>,
}

impl Adapters {
    /// Initializes the adapters as PEFT does: A is uniform within `1 / sqrt(inputs)` and B is zero, so nothing changes yet.
    pub fn new(settings: LoraSettings, seed: u64, model: &Model) -> Self {
        Self::from_stored(&Self::fresh(settings, seed, model), model)
    }

    /// Adapters that start out equal in effect to `earlier`, which has the same rank, or else as new ones do. Only
    /// `targets` will learn: the other pairs are all zeros, and so never get a gradient.
    pub fn starting(
        earlier: Option<Adapter>,
        targets: &[Projection],
        settings: LoraSettings,
        seed: u64,
        model: &Model,
    ) -> Self {
        let mut start = Self::fresh(settings, seed, model);
        if let Some(earlier) = earlier {
            let factor = earlier.alpha / settings.alpha;
            for (pair, LoraPair { a, b }) in
                start.layers.iter_mut().flatten().zip(earlier.layers.into_iter().flatten())
            {
                // A pair of zeros stands for a projection that was left alone.
                if a.iter().any(|&value| value != 0.0) {
                    *pair = LoraPair { a, b: b.iter().map(|value| value * factor).collect() };
                }
            }
        }
        for pairs in &mut start.layers {
            let others = Projection::ALL.into_iter().filter(|projection| !targets.contains(projection));
            others.for_each(|projection| pairs[projection as usize].a.fill(0.0));
        }
        Self::from_stored(&start, model)
    }

    fn fresh(LoraSettings { r, alpha, dropout }: LoraSettings, seed: u64, model: &Model) -> Adapter {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut pair = |layer: usize, projection| {
            if !model.architecture().layers[layer].projects(projection) {
                return LoraPair::default();
            }
            let (outputs, inputs) = model.architecture().projection_shape(layer, projection);
            let bound = (inputs as f32).sqrt().recip();
            let a = (0..r * inputs).map(|_| random.random_range(-bound..bound)).collect();
            LoraPair { a, b: vec![0.0; outputs * r] }
        };
        let layers = (0..model.architecture().layers.len())
            .map(|layer| Projection::ALL.map(|projection| pair(layer, projection)))
            .collect();
        Adapter { r, alpha, dropout, layers }
    }

    /// `stored` must fit the model, as [`Adapter::load`] makes sure.
    pub fn from_stored(stored: &Adapter, model: &Model) -> Self {
        let &Adapter { r, alpha, dropout, .. } = stored;
        let tensor = |values: Vec<f32>, cols: usize| {
            let shape = [values.len() / cols, cols];
            Tensor::from_data(TensorData::new(values, shape), &model.engine().device())
        };
        let stack = |layer: usize, group: Group| {
            let projections = group.projections(&model.architecture().layers[layer]);
            let pairs = || projections.iter().map(|&projection| &stored.layers[layer][projection as usize]);
            let (_, inputs) = model.architecture().projection_shape(layer, projections[0]);
            let a = pairs().flat_map(|pair| &pair.a).copied().collect();
            [tensor(a, inputs), tensor(pairs().flat_map(|pair| &pair.b).copied().collect(), r)]
        };
        let tensors =
            (0..stored.layers.len()).flat_map(|layer| Group::ALL.map(|group| stack(layer, group))).flatten();
        Self { settings: LoraSettings { r, alpha, dropout }, tensors: tensors.collect() }
    }

    pub fn to_stored(&self, architecture: &Architecture) -> Adapter {
        let LoraSettings { r, alpha, dropout } = self.settings;
        let unstack = |(layer, tensors): (usize, &[Tensor<2>])| {
            let mut pairs: [LoraPair; 7] = array::from_fn(|_| LoraPair::default());
            for (group, tensors) in Group::ALL.iter().zip(tensors.as_chunks::<2>().0) {
                let data = tensors.each_ref().map(Tensor::to_data);
                let [mut a, mut b] = data.each_ref().map(|data| data.iter::<f32>());
                for &projection in group.projections(&architecture.layers[layer]) {
                    let (outputs, inputs) = architecture.projection_shape(layer, projection);
                    let (a, b) =
                        (a.by_ref().take(r * inputs).collect(), b.by_ref().take(outputs * r).collect());
                    pairs[projection as usize] = LoraPair { a, b };
                }
            }
            pairs
        };
        Adapter {
            r,
            alpha,
            dropout,
            layers: self.tensors.chunks(2 * Group::ALL.len()).enumerate().map(unstack).collect(),
        }
    }

    pub fn tensors(&self) -> &[Tensor<2>] {
        &self.tensors
    }

    pub fn tensors_mut(&mut self) -> &mut [Tensor<2>] {
        &mut self.tensors
    }

    /// Tensors of the same shapes, such as a gradient: `each` maps a tensor's index and value.
    pub fn map(&self, mut each: impl FnMut(usize, &Tensor<2>) -> Tensor<2>) -> Self {
        let tensors = self.tensors.iter().enumerate().map(|(index, tensor)| each(index, tensor)).collect();
        Self { settings: self.settings, tensors }
    }

    /// A group's adapters as the engine takes them. Without a `dropout_key`, nothing is dropped.
    pub(crate) fn lora(
        &self,
        architecture: &Architecture,
        layer: usize,
        group: Group,
        token_keys: Arc<[u32]>,
        dropout_key: Option<u32>,
    ) -> Lora {
        let LoraSettings { r, alpha, dropout: probability } = self.settings;
        let dropout = dropout_key.filter(|_| probability > 0.0).map(|key| {
            let place =
                |&projection: &Projection| (layer * Projection::ALL.len() + projection as usize) as u32;
            let projection_keys = group
                .projections(&architecture.layers[layer])
                .iter()
                .map(|projection| mix(key ^ mix(place(projection))));
            Dropout { probability, token_keys, projection_keys: projection_keys.collect() }
        });
        let [a, b] = [0, 1].map(|index| self.tensors[group.first_tensor(layer) + index].clone());
        Lora { a, b, scale: alpha / r as f32, dropout }
    }
}
