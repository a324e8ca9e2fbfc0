//! The ways to run a row, from the fastest to the leanest.

use serde::Serialize;

use super::{Backend, Workload};
use crate::{RowSize, adapters::Group};

/// Each chunk expands the MLP's weights again, which starts to show below the last of these.
const MLP_CHUNKS: [usize; 4] = [8192, 4096, 2048, 1024];

/// How a row is run. It changes time and memory, and the gradient only by the order and rounding of its sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Strategy {
    /// Activation checkpointing: the first this many layers keep their inputs, and are run again in the backward pass.
    #[serde(rename = "recomputed")]
    pub checkpointed: usize,
    /// The products that checkpointed layers keep too. There are none with `mlp_chunk`.
    pub kept_products: KeptProducts,
    /// The checkpointed layers run their MLP on this many tokens at a time.
    pub mlp_chunk: Option<usize>,
    /// The first this many checkpointed layers' inputs are offloaded to host memory.
    #[serde(rename = "parked")]
    pub offloaded: usize,
    /// The embedding table stays in host memory. This has no effect where the table is the head too.
    pub host_embedding: bool,
    /// NF4 weights are expanded to bf16 once, as they are loaded.
    pub expanded_weights: bool,
}

/// Selective checkpointing: how many of the last checkpointed layers keep the output of each projection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct KeptProducts {
    pub gate_up: usize,
    /// The queries, keys and values, and attention's output projection.
    pub attention: usize,
    pub down: usize,
}

impl KeptProducts {
    /// Every product of this many layers.
    pub const fn all(layers: usize) -> Self {
        Self { gate_up: layers, attention: layers, down: layers }
    }

    /// All products of `layers`, less the first `count`. The down projection's go last: its output is as
    /// narrow as any, and saves about four times the arithmetic.
    fn without(layers: usize, count: usize) -> Self {
        let left = |turn: usize| layers.saturating_sub(count.saturating_sub(turn * layers));
        Self { gate_up: left(0), attention: left(1), down: left(2) }
    }
}

impl Strategy {
    pub const KEEP_ALL: Self = Self {
        checkpointed: 0,
        kept_products: KeptProducts::all(0),
        mlp_chunk: None,
        offloaded: 0,
        host_embedding: false,
        expanded_weights: false,
    };

    /// The groups whose products a checkpointed `layer` keeps.
    pub(crate) fn kept_groups(self, layer: usize) -> impl Iterator<Item = Group> {
        let KeptProducts { gate_up, attention, down } = self.kept_products;
        Group::ALL.into_iter().filter(move |group| {
            let keeping = match group {
                Group::Qkv | Group::Output => attention,
                Group::GateUp => gate_up,
                Group::Down => down,
            };
            layer + keeping >= self.checkpointed
        })
    }
}

impl Workload {
    /// The strategies of a model that is loaded as `loaded` says, from the fastest to the leanest.
    ///
    /// Each measure begins only when the one before is used up. Checkpointing a layer frees some twenty times
    /// what offloading its input does, in no more time, and chunks free about one layer's worth in all.
    pub(super) fn by_cost(&self, row: RowSize, loaded: Strategy) -> impl Iterator<Item = Strategy> + Clone {
        let layers = self.architecture.layers.len();
        // The CPU keeps only 16-bit copies anyway, and has no other memory to offload to.
        let on_gpu = usize::from(self.backend != Backend::Cpu);
        let checkpointing = (0..=layers).map(move |count| Strategy {
            checkpointed: count,
            kept_products: KeptProducts::all(on_gpu * count),
            ..loaded
        });
        let whole = Strategy { checkpointed: layers, ..loaded };
        let dropping = (1..=on_gpu * 3 * layers)
            .map(move |count| Strategy { kept_products: KeptProducts::without(layers, count), ..whole });
        let chunks = MLP_CHUNKS.into_iter().filter(move |&chunk| chunk < row.tokens);
        let chunking = chunks.map(move |chunk| Strategy { mlp_chunk: Some(chunk), ..whole });
        let leanest = chunking.clone().next_back().unwrap_or(whole);
        let offloading = (1..=on_gpu * layers).map(move |count| Strategy { offloaded: count, ..leanest });
        checkpointing.chain(dropping).chain(chunking).chain(offloading)
    }
}
