//! Flash attention over a forest, with no matrix of scores.
//!
//! The forward pass keeps the log of each query's softmax sum, from which the backward pass rebuilds the
//! weights. One kernel then writes the queries' gradients and another the keys' and values', so no sum
//! needs atomics and every run gives the same bits.

mod cached;
mod forest;
mod plain;
mod tiled;
mod visits;

use std::sync::Arc;

use burn::tensor::{DType, Tensor};
use cubecl::prelude::*;

use super::{Gpu, tensor::Matrix};
use crate::{Heads, Layout, Operation};
use forest::Forest;
pub(super) use forest::Forests;
use tiled::Tiling;

/// Arrays of one value a token are padded to a multiple of this, so that a tile can read past the last.
const PADDING: usize = 64;

struct Attention {
    gpu: Gpu,
    heads: Heads,
    forest: Arc<Forest>,
    scale: f32,
    qkv: Matrix,
    /// The log of each softmax's sum, `[query heads, padded tokens]`. The tiled kernels take it to base 2.
    log_sums: Matrix,
}

/// The sizes of one call. They are arguments, so a kernel is compiled once for each head size.
#[derive(CubeLaunch, CubeType)]
struct Sizes {
    tokens: usize,
    padded: usize,
    query_heads: usize,
    key_heads: usize,
    /// Query heads that share a key head.
    group: usize,
    window: u32,
    scale: f32,
}

#[cube]
impl Sizes {
    /// The heads in a row of `qkv`.
    fn heads(&self) -> usize {
        self.query_heads + 2 * self.key_heads
    }

    /// Where in `qkv` the keys of `query_head` are. Its values are `key_heads` further on.
    fn keys_of(&self, query_head: usize) -> usize {
        self.query_heads + query_head / self.group
    }
}

impl Gpu {
    pub(super) fn attention(
        &self,
        input: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Tensor<2> {
        let (qkv, padded) = (self.input(&input), layout.tokens().next_multiple_of(PADDING));
        assert_eq!(qkv.shape(), [layout.tokens(), heads.qkv_width()]);
        let forest = self.forest(layout, window);
        let output = self.activation([qkv.rows, heads.query * heads.size]);
        let attention = Attention {
            gpu: self.clone(),
            heads,
            forest,
            scale,
            qkv,
            log_sums: self.empty([heads.query, padded], DType::F32),
        };
        let tiling = Tiling::of(self, heads.size, scale);
        match tiling {
            Some(tiling) => attention.tiled_forward(tiling, &output),
            None => attention.plain_forward(&output),
        }
        output.clone().record(Operation::Attention, [input], || {
            move |dy: Matrix| {
                let gradient = attention.gpu.activation(attention.qkv.shape());
                match tiling {
                    Some(tiling) => attention.tiled_backward(tiling, &output, &dy, &gradient),
                    None => attention.plain_backward(&output, &dy, &gradient),
                }
                [Some(gradient)]
            }
        })
    }
}

impl Attention {
    fn sizes(&self) -> SizesLaunch {
        let Self { heads, qkv, forest, .. } = self;
        let group = heads.query / heads.key_value;
        SizesLaunch::new(
            qkv.rows,
            forest.ends.cols,
            heads.query,
            heads.key_value,
            group,
            forest.window,
            self.scale,
        )
    }
}
