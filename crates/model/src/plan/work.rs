//! The floating-point operations of training on one row.

use tooltune_ops::Layout;
use tooltune_weights::Architecture;

use super::{Plan, Strategy};
use crate::Row;

#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// The FLOPs with every layer run once on every token.
    pub flops: f64,
    /// The FLOPs that activation checkpointing adds.
    pub recomputed_flops: f64,
}

impl Work {
    pub(crate) fn of(
        architecture: &Architecture,
        rank: usize,
        layout: &Layout,
        labels: usize,
        strategy: Strategy,
    ) -> Self {
        let tokens = layout.tokens() as f64;
        let head = 4.0 * labels as f64 * (architecture.vocab_size * architecture.hidden_size) as f64;
        let mut work = Self { flops: head, recomputed_flops: 0.0 };
        for (index, layer) in architecture.layers.iter().enumerate() {
            let shapes =
                layer.projections.iter().map(|module| architecture.projection_shape(index, module.role));
            let frozen =
                tokens * shapes.clone().map(|(outputs, inputs)| outputs * inputs).sum::<usize>() as f64;
            let lora =
                tokens * shapes.map(|(outputs, inputs)| rank * (outputs + inputs)).sum::<usize>() as f64;
            let attention =
                layout.visible_pairs(layer.attention.window) as f64 * layer.attention.query_width() as f64;
            work.flops += 4.0 * frozen + 6.0 * lora + 12.0 * attention;
            if index < strategy.checkpointed {
                let kept = strategy.kept_groups(index).flat_map(|group| group.projections(layer));
                let kept = kept.map(|&projection| architecture.projection_shape(index, projection));
                let kept: usize =
                    kept.map(|(outputs, inputs)| outputs * inputs + rank * (outputs + inputs)).sum();
                work.recomputed_flops += 2.0 * (frozen + lora - tokens * kept as f64) + 4.0 * attention;
            }
        }
        work
    }
}

impl Plan {
    /// The work of the largest row, if it is one example.
    pub fn work(&self) -> Work {
        let (workload, row) = (&self.workload, self.workload.row);
        let layout = Layout::from_positions((0..row.tokens as u32).collect());
        Work::of(&workload.architecture, workload.rank, &layout, row.labels, self.strategy)
    }

    /// The work of `row`, under the strategy that it would take.
    pub fn work_of(&self, row: &Row) -> Work {
        let (workload, size) = (&self.workload, row.size());
        Work::of(&workload.architecture, workload.rank, &row.layout, size.labels, self.strategy_for(size))
    }
}
