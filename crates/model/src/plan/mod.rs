//! Picks the cheapest way to train that fits in memory, from the shapes alone.

mod layers;
mod parts;
mod work;

use serde::Serialize;
pub use tooltune_ops::Backend;
use tooltune_ops::{Precision, memory::MemoryModel};
use tooltune_weights::{Architecture, Base};

use crate::RowSize;
pub use parts::Parts;
pub use work::Work;

/// Each chunk expands the MLP's weights again, which starts to show below the last of these.
const MLP_CHUNKS: [usize; 4] = [8192, 4096, 2048, 1024];

/// All that the memory of a run depends on.
#[derive(Clone, Debug)]
pub struct Workload {
    pub architecture: Architecture,
    pub base: Base,
    /// The rank of the adapters.
    pub rank: usize,
    pub backend: Backend,
    pub precision: Precision,
    /// The largest row.
    pub row: RowSize,
}

/// How a row is run. It changes time and memory, and the gradient only by the order of its sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Strategy {
    /// Activation checkpointing: the first this many layers keep only their inputs, and are run again in the backward pass.
    #[serde(rename = "recomputed")]
    pub checkpointed: usize,
    /// The checkpointed layers run their MLP on this many tokens at a time.
    pub mlp_chunk: Option<usize>,
    /// The first this many checkpointed layers' inputs are offloaded to host memory.
    #[serde(rename = "parked")]
    pub offloaded: usize,
    /// The embedding table stays in host memory. This has no effect where the table is the head too.
    pub host_embedding: bool,
}

impl Strategy {
    pub const KEEP_ALL: Self = Self { checkpointed: 0, mlp_chunk: None, offloaded: 0, host_embedding: false };
}

/// The bytes that a run may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub device: u64,
    /// The limit on what a plan offloads from a GPU.
    pub host: u64,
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
        let fits = |parts: &Parts| parts.peak() <= limits.device && parts.host <= limits.host;
        let (strategy, parts) = self.choose(self.row, self.can_move_embedding(), fits, Parts::peak);
        let plan = |strategy, parts| Plan {
            workload: self.clone(),
            strategy,
            parts,
            fits: fits(&parts),
            adapts: true,
        };
        let roomy = plan(Strategy::KEEP_ALL, self.predict(self.row, Strategy::KEEP_ALL));
        if roomy.fits { roomy } else { plan(strategy, parts) }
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

    /// The first strategy for `row` that `fits`, or else the one of least `size`.
    fn choose(
        &self,
        row: RowSize,
        host_embedding: bool,
        fits: impl Fn(&Parts) -> bool,
        size: fn(&Parts) -> u64,
    ) -> (Strategy, Parts) {
        let options =
            self.by_cost(row, host_embedding).map(|strategy| (strategy, self.predict(row, strategy)));
        let fitting = options.clone().find(|(_, parts)| fits(parts));
        fitting.or_else(|| options.min_by_key(|(_, parts)| size(parts))).expect("there are strategies")
    }

    /// The strategies from the fastest to the leanest. Checkpointing a layer frees some twenty times what
    /// offloading its input does, in no more time, and chunks free about one layer's worth in all. So each
    /// measure begins only when the one before is used up.
    fn by_cost(&self, row: RowSize, host_embedding: bool) -> impl Iterator<Item = Strategy> + Clone {
        let layers = self.architecture.layers.len();
        let checkpointing =
            move |count| Strategy { checkpointed: count, host_embedding, ..Strategy::KEEP_ALL };
        let chunks = MLP_CHUNKS.into_iter().filter(move |&chunk| chunk < row.tokens);
        let chunking = chunks.map(move |chunk| Strategy { mlp_chunk: Some(chunk), ..checkpointing(layers) });
        let leanest = chunking.clone().next_back().unwrap_or(checkpointing(layers));
        let offloadable = if self.backend == Backend::Cpu { 0 } else { layers };
        let offloading = (1..=offloadable).map(move |count| Strategy { offloaded: count, ..leanest });
        (0..=layers).map(checkpointing).chain(chunking).chain(offloading)
    }
}

impl Plan {
    /// The cheapest strategy under which `row` needs no more than the largest row does.
    pub(crate) fn strategy_for(&self, row: RowSize) -> Strategy {
        if !self.adapts {
            return self.strategy;
        }
        let fits = |parts: &Parts| parts.tensors() <= self.parts.tensors();
        self.workload.choose(row, self.strategy.host_embedding, fits, Parts::tensors).0
    }

    pub(crate) fn largest_tensor(&self) -> u64 {
        self.workload.largest_tensor(self.workload.row, self.strategy)
    }
}
