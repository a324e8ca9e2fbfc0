//! Picks the cheapest way to train that fits in memory, from the shapes alone.

mod layers;
mod parts;
mod strategy;
mod work;

pub use tooltune_ops::Backend;
use tooltune_ops::{Precision, memory::MemoryModel};
use tooltune_weights::{Architecture, Base};

use crate::RowSize;
pub use parts::Parts;
pub use strategy::{KeptProducts, Strategy};
pub use work::Work;

/// All that the memory of a run depends on.
#[derive(Clone, Debug)]
pub struct Workload {
    pub architecture: Architecture,
    pub base: Base,
    /// The rank of the adapters.
    pub rank: usize,
    /// Whether frozen reference adapters are held beside the trained ones.
    pub has_reference: bool,
    pub backend: Backend,
    pub precision: Precision,
    /// The largest row.
    pub row: RowSize,
}

/// The bytes that a run may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub device: u64,
    /// The limit on what a plan offloads from a GPU.
    pub host: u64,
    /// The limit on a single buffer of the device.
    pub buffer: u64,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub workload: Workload,
    /// The strategy for the largest row.
    pub strategy: Strategy,
    pub parts: Parts,
    pub fits: bool,
    /// Whether smaller rows may take cheaper strategies.
    adapts: bool,
}

impl Workload {
    /// The cheapest strategy that fits or, if none does, the one that needs the least of the device.
    pub fn plan(&self, limits: Limits) -> Plan {
        let fits = |parts: &Parts| {
            parts.peak() <= limits.device
                && parts.host <= limits.host
                && parts.largest_tensor.max(self.table_bytes()) <= limits.buffer
        };
        let expanded =
            self.can_keep_expanded().then_some(Strategy { expanded_weights: true, ..Strategy::KEEP_ALL });
        let lean = Strategy { host_embedding: self.can_move_embedding(), ..Strategy::KEEP_ALL };
        let strategies = expanded.into_iter().chain([Strategy::KEEP_ALL]).chain(self.by_cost(self.row, lean));
        let (strategy, parts) = self.choose(self.row, strategies, fits, Parts::peak);
        Plan { workload: self.clone(), strategy, parts, fits: fits(&parts), adapts: true }
    }

    /// The plan to run every row by `strategy`, whatever that needs.
    pub fn plan_exactly(&self, strategy: Strategy) -> Plan {
        let parts = self.predict(self.row, strategy);
        Plan { workload: self.clone(), strategy, parts, fits: true, adapts: false }
    }

    /// The most tokens, up to `at_most`, that a row can have and fit with all of them labelled.
    pub fn longest_fitting(&self, limits: Limits, at_most: usize) -> Option<usize> {
        let fits = |tokens| Self { row: RowSize::all_labelled(tokens), ..self.clone() }.plan(limits).fits;
        let (mut fitting, mut too_long) = (0, at_most + 1);
        while too_long - fitting > 1 {
            let tokens = fitting.midpoint(too_long);
            if fits(tokens) { fitting = tokens } else { too_long = tokens }
        }
        (fitting > 0).then_some(fitting)
    }

    fn memory(&self) -> MemoryModel {
        MemoryModel::new(self.backend, self.precision)
    }

    /// A tied table is the head, all of which every row reads.
    fn can_move_embedding(&self) -> bool {
        self.backend != Backend::Cpu && !self.architecture.tie_word_embeddings
    }

    /// CUDA's products take a bf16 matrix where it lies.
    fn can_keep_expanded(&self) -> bool {
        (self.backend, self.precision, self.base) == (Backend::Cuda, Precision::Bf16, Base::Nf4)
    }

    /// The first of `strategies` for `row` that `fits`, or else the one of least `size`.
    fn choose(
        &self,
        row: RowSize,
        strategies: impl Iterator<Item = Strategy> + Clone,
        fits: impl Fn(&Parts) -> bool,
        size: fn(&Parts) -> u64,
    ) -> (Strategy, Parts) {
        let options = strategies.map(|strategy| (strategy, self.predict(row, strategy)));
        let fitting = options.clone().find(|(_, parts)| fits(parts));
        fitting.or_else(|| options.min_by_key(|(_, parts)| size(parts))).expect("there are strategies")
    }
}

impl Plan {
    /// The cheapest strategy under which `row` needs no more than the largest row does. Nor may one of its tensors
    /// be larger, since a GPU's pool would then start on larger pages and leave the old ones unused.
    pub(crate) fn strategy_for(&self, row: RowSize) -> Strategy {
        if !self.adapts {
            return self.strategy;
        }
        let fits = |parts: &Parts| {
            parts.tensors() <= self.parts.tensors() && parts.largest_tensor <= self.parts.largest_tensor
        };
        let Strategy { host_embedding, expanded_weights, .. } = self.strategy;
        let loaded = Strategy { host_embedding, expanded_weights, ..Strategy::KEEP_ALL };
        self.workload.choose(row, self.workload.by_cost(row, loaded), fits, Parts::tensors).0
    }

    /// The bytes of the largest single buffer on the device.
    pub fn largest_buffer(&self) -> u64 {
        self.parts.largest_tensor.max(self.workload.table_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn large(tokens: usize) -> Workload {
        Workload {
            architecture: Architecture::shape("gemma3-12b").unwrap(),
            base: Base::Nf4,
            rank: 16,
            has_reference: false,
            backend: Backend::Cuda,
            precision: Precision::Bf16,
            row: RowSize::all_labelled(tokens),
        }
    }

    #[test]
    fn a_shorter_row_takes_no_larger_tensor_than_the_longest() {
        let plan = large(24_576).plan(Limits { device: 22 << 30, host: u64::MAX, buffer: u64::MAX });
        assert_eq!(plan.strategy.mlp_chunk, Some(4096));
        let chunk = |tokens| plan.strategy_for(RowSize::all_labelled(tokens)).mlp_chunk;
        assert_eq!([chunk(12_000), chunk(4000)], [Some(4096), None]);
    }

    #[test]
    fn no_buffer_is_planned_beyond_the_limit() {
        let workload = large(65_536);
        let plan = |gibibytes: u64| {
            workload.plan(Limits { device: u64::MAX, host: u64::MAX, buffer: gibibytes << 30 })
        };
        // The gate and `up` take 3.75 GiB, and the embedding table 1.88.
        assert_eq!([plan(4).strategy.mlp_chunk, plan(3).strategy.mlp_chunk], [None, Some(8192)]);
        assert_eq!([plan(3).fits, plan(1).fits], [true, false]);
    }
}
