//! The head and each target's log-probability, in one pass over the vocabulary.
//!
//! The gradient of a token's cross entropy is the softmax-weighted mean of the head's rows, less its
//! target's row. As in flash attention, that mean can be gathered a chunk of logits at a time, rescaled
//! whenever the largest logit so far rises. So logits are neither kept nor computed twice: the backward
//! pass only scales each token's gradient by minus the weight of its log-probability.
//! Under a soft cap, each row also counts by the slope of the cap at its logit.

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::{
    Cpu,
    buffer::Buffer,
    host::Host,
    isa::vectorized,
    math,
    matmul::{Left, Right, Rows, TILE_ROWS, View, ViewMut, Write, blocks, split},
    weights::Stack,
};
use crate::{
    Frozen, Operation,
    memory::{F32, HeadShape, KernelMemory},
};

/// Tokens that go through the vocabulary together.
const TOKEN_BLOCK: usize = 64 * TILE_ROWS;
/// Logits held for each token.
const CHUNK: usize = 384;
/// The vocabulary is summed in this many parts, however many threads there are.
const PARTS: usize = 16;
/// A part of the vocabulary starts at a multiple of this.
const PART_UNIT: usize = 128;

fn token_blocks(tokens: usize) -> usize {
    tokens.div_ceil(TOKEN_BLOCK)
}

/// Keeps the gradient. A block takes each [`Part`]'s weighted rows, and a chunk of logits with its packed copy.
pub(crate) fn memory(HeadShape { tokens, width, vocabulary }: HeadShape) -> KernelMemory {
    let block = tokens.div_ceil(token_blocks(tokens).max(1));
    let parts = PARTS.min(vocabulary.div_ceil(PART_UNIT));
    KernelMemory {
        kept: tokens * width * F32,
        forward_scratch: block * (parts * width + 2 * CHUNK) * F32,
        ..KernelMemory::NONE
    }
}

/// What one part of the vocabulary adds, for each token of a block.
struct Part {
    largest: Vec<f32>,
    /// The sum of `exp(logit - largest)`.
    sum: Vec<f32>,
    /// The target's logit, or zero where the target is in another part.
    target_logit: Vec<f32>,
    /// The head's rows weighted as in `sum`, if a gradient is wanted.
    weighted: Option<Buffer>,
}

impl Cpu {
    pub(super) fn log_probs(
        self,
        input: Tensor<2>,
        head: &Frozen,
        soft_cap: Option<f32>,
        targets: &[u32],
    ) -> Tensor<2> {
        let (hidden, head) = (Host::of(&input), Stack::new(self.isa, std::slice::from_ref(head)));
        assert!(targets.len() == hidden.rows && targets.iter().all(|&target| (target as usize) < head.rows));
        let (shape, wants_gradient) = (hidden.shape(), input.is_tracked());
        let mut gradient = Buffer::dirty(hidden.len());
        let mut log_probs = Buffer::dirty(hidden.rows);
        for tokens in split(hidden.rows, token_blocks(hidden.rows), TILE_ROWS) {
            let (left, targets) =
                (self.large_kernel().left(hidden.view().rows(tokens.clone())), &targets[tokens.clone()]);
            let ranges: Vec<_> = split(head.rows, PARTS, PART_UNIT).collect();
            let scan = |ids| self.scan(&left, &head, soft_cap, ids, targets, wants_gradient);
            let parts: Vec<Part> = ranges.into_par_iter().with_max_len(1).map(scan).collect();
            let gradients = gradient[tokens.start * head.cols..].par_chunks_mut(head.cols);
            gradients.zip(&mut log_probs[tokens]).enumerate().for_each(|(token, (gradient, log_prob))| {
                *log_prob = self.join(&parts, token, &head, soft_cap, targets[token], gradient);
            });
        }
        Host::new(log_probs, [hidden.rows, 1]).record(Operation::LogProbs, [input], || {
            move |weights| {
                for (row, weight) in gradient.chunks_mut(shape[1]).zip(weights.iter()) {
                    math::scale(self.isa, row, -weight);
                }
                [Some(Host::new(gradient, shape))]
            }
        })
    }

    fn scan(
        self,
        hidden: &Left,
        head: &Stack,
        soft_cap: Option<f32>,
        ids: Range<usize>,
        targets: &[u32],
        wants_gradient: bool,
    ) -> Part {
        let (kernel, tokens, width) = (self.large_kernel(), targets.len(), head.cols);
        let mut part = Part {
            largest: vec![f32::MIN; tokens],
            sum: vec![0.0; tokens],
            target_logit: vec![0.0; tokens],
            weighted: wants_gradient.then(|| Buffer::zeroed(tokens * width)),
        };
        let (mut logits, mut slopes) = (Buffer::dirty(tokens * CHUNK), [0.0; CHUNK]);
        for ids in blocks(ids, CHUNK) {
            let (rows, shape) = (Right::new(head, ids.clone(), 0..width), [tokens, ids.len()]);
            kernel.multiply(
                hidden,
                &rows.clone().transposed(),
                ViewMut::new(&mut logits, shape, CHUNK),
                Write::Replace,
            );
            for (token, logits) in logits.chunks_mut(CHUNK).enumerate() {
                let (logits, target) = (&mut logits[..ids.len()], targets[token] as usize);
                if let Some(cap) = soft_cap {
                    apply_cap(self.isa, cap, logits, &mut slopes);
                }
                if ids.contains(&target) {
                    part.target_logit[token] = logits[target - ids.start];
                }
                let largest = math::maximum(self.isa, logits);
                if largest > part.largest[token] {
                    let shrink = math::exp(part.largest[token] - largest);
                    part.largest[token] = largest;
                    part.sum[token] *= shrink;
                    if let Some(weighted) = &mut part.weighted {
                        math::scale(self.isa, &mut weighted[token * width..][..width], shrink);
                    }
                }
                math::exponentiate(self.isa, logits, part.largest[token]);
                part.sum[token] += math::sum(self.isa, logits);
                if soft_cap.is_some() {
                    logits.iter_mut().zip(&slopes).for_each(|(weight, slope)| *weight *= slope);
                }
            }
            if let Some(weighted) = &mut part.weighted {
                let weights = kernel.left(View::new(&logits, shape, CHUNK));
                kernel.multiply(&weights, &rows, ViewMut::new(weighted, [tokens, width], width), Write::Add);
            }
        }
        part
    }

    /// Returns one token's log-probability, and writes its cross entropy's gradient if the parts hold one.
    fn join(
        self,
        parts: &[Part],
        token: usize,
        head: &Stack,
        soft_cap: Option<f32>,
        target: u32,
        gradient: &mut [f32],
    ) -> f32 {
        let largest = parts.iter().map(|part| part.largest[token]).fold(f32::MIN, math::larger);
        let weight = |part: &Part| math::exp(part.largest[token] - largest);
        let sum: f32 = parts.iter().map(|part| weight(part) * part.sum[token]).sum();
        head.read(target as usize, 0, gradient);
        let target_logit: f32 = parts.iter().map(|part| part.target_logit[token]).sum();
        math::scale(self.isa, gradient, -soft_cap.map_or(1.0, |cap| 1.0 - (target_logit / cap).powi(2)));
        for part in parts {
            if let Some(weighted) = &part.weighted {
                math::add_scaled(self.isa, gradient, &weighted[token * head.cols..], weight(part) / sum);
            }
        }
        (f64::from(target_logit - largest) - f64::from(sum).ln()) as f32
    }
}

vectorized! {
    /// Caps `logits`, and writes the slope of the cap at each.
    fn apply_cap(cap: f32, logits: &mut [f32], slopes: &mut [f32]) {
        for (logit, slope) in logits.iter_mut().zip(slopes) {
            let tanh = 1.0 - 2.0 / (math::exp(*logit * (2.0 / cap)) + 1.0);
            (*logit, *slope) = (cap * tanh, 1.0 - tanh * tanh);
        }
    }
}
