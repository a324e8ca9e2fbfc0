//! The operations that only generation uses.

use burn::tensor::{DType, TensorData};

use super::{
    Depth::{Full, Large, Quick},
    comparison::{Comparison, Input, values},
    random::Random,
};
use crate::{Engine, Heads, KvCache, Layout, Lineage, Lora};

/// Values that every engine can hold.
fn activation(random: &mut Random, shape: [usize; 2]) -> Input {
    Input::Activation(random.matrix(shape, 1.0).convert_dtype(DType::BF16))
}

/// Two prompts that share a prefix, continued at the last token and at two inner ones. One sequence ends early.
/// `more` sequences start at inner tokens too, so that the prefix is worth a matrix product.
pub(super) fn kv_cache(comparison: &mut Comparison) {
    let heads = |query, key_value, size| Heads { query, key_value, size };
    for (heads, window, prefix, more) in comparison.within([
        (Quick, (heads(3, 1, 64), None, 300, 3)),
        (Quick, (heads(2, 1, 128), Some(1), 20, 0)),
        (Quick, (heads(4, 2, 256), Some(9), 20, 0)),
        (Full, (heads(6, 3, 35), Some(20), 20, 0)),
        (Full, (heads(2, 2, 6), Some(129), 500, 0)),
        (Full, (heads(11, 1, 32), None, 115, 0)),
        (Full, (heads(2, 1, 512), None, 130, 0)),
        (Full, (heads(6, 2, 35), Some(120), 130, 22)),
        (Large, (heads(16, 8, 256), None, 2300, 0)),
    ]) {
        comparison.compare(format!("{heads:?}, window {window:?}, {prefix} shared tokens"), |engine| {
            let (mut random, width) = (Random::new(1), heads.qkv_width());
            let prompts = Layout::from_positions((0..prefix + 11).chain(prefix..prefix + 12).collect());
            let steps: [&[bool]; 4] = [&[true; 3], &[true; 3], &[true, false, true], &[true; 2]];
            let steps = steps.map(|goes_on| [goes_on, &vec![true; more as usize]].concat());
            let tips =
                Vec::from_iter([prefix + 22, 0, prefix + 5].into_iter().chain(prefix - 3..prefix - 3 + more));
            let mut lineage = Lineage::new(&prompts, &tips, window, steps.len());
            let mut cache = KvCache::new(engine, heads, &lineage);
            let mut qkv = |tokens| activation(&mut random, [tokens, width]).on(engine);
            engine.append_kv(&qkv(prompts.tokens()), &mut cache, &lineage);
            let step = |goes_on: Vec<bool>| {
                lineage.advance(&goes_on);
                let new = qkv(goes_on.iter().filter(|&&goes_on| goes_on).count());
                engine.append_kv(&new, &mut cache, &lineage);
                let scale = 3.0 / (heads.size as f32).sqrt();
                let output = values(engine.cached_attention(&new, &cache, &lineage, scale));
                // A result for each sequence: a short one's large values would hide a long one's errors.
                Vec::from_iter(output.chunks(heads.query * heads.size).map(<[f32]>::to_vec))
            };
            steps.into_iter().flat_map(step).collect()
        });
    }
}

/// Products of few tokens that need no gradient, with and without adapters.
pub(super) fn linear(comparison: &mut Comparison) {
    let cases: Vec<(_, _, &[usize], _, _)> = comparison.within([
        (Quick, (7, 1216, &[64, 40, 24], 16, true)),
        (Quick, (19, 128, &[48], 16, true)),
        (Full, (1, 32, &[1], 1, true)),
        (Full, (12, 96, &[171, 33], 5, true)),
        (Full, (100, 2144, &[35], 40, true)),
        (Full, (9, 352, &[33, 7, 64], 8, false)),
        (Large, (8, 3840, &[4096, 2048, 2048], 16, true)),
        (Large, (64, 15_360, &[3840], 16, true)),
    ]);
    for (tokens, inputs, outputs, rank, nf4) in cases {
        comparison.compare(format!("decoding {tokens} x {inputs} to {outputs:?}, rank {rank}"), |engine| {
            let mut random = Random::new(1);
            let x = activation(&mut random, [tokens, inputs]).on(engine);
            let frozen = |&rows| random.frozen([rows, inputs], nf4, &engine.device());
            let base = Vec::from_iter(outputs.iter().map(frozen));
            let [a, b] = [[outputs.len() * rank, inputs], [outputs.iter().sum(), rank]]
                .map(|shape| Input::Adapter(random.matrix(shape, 1.0)).on(engine));
            // A small scale, so that the adapters' share does not hide an error of the base's.
            let loras = [Some(Lora { a, b, scale: 0.2, dropout: None }), None];
            loras.map(|lora| values(engine.linear(x.clone().into(), &base, lora))).into()
        });
    }
}

pub(super) fn sample(comparison: &mut Comparison) {
    for [tokens, width, vocabulary] in comparison.within([
        (Quick, [5, 256, 528]),
        (Full, [1, 5, 3]),
        (Full, [37, 67, 1031]),
        (Full, [70, 128, 256]),
        (Large, [8, 128, 262_208]),
    ]) {
        comparison.compare(format!("logits of {tokens} x {vocabulary}"), |engine| {
            let hidden = activation(&mut Random::new(1), [tokens, width]).on(engine);
            let head = Random::new(2).frozen([vocabulary, width], false, &engine.device());
            let logits = engine.logits(hidden, &head);
            assert_eq!(logits.dtype(), DType::F32, "the type of logits");
            vec![values(logits)]
        });
    }
    for [rows, vocabulary] in comparison.within([(Quick, [6, 9001]), (Full, [40, 3]), (Large, [8, 262_208])])
    {
        // Whole numbers, so that many tie. Each row's largest start further on.
        let mut random = Random::new(3);
        let logit = |at: usize| {
            let raised = at % vocabulary >= at / vocabulary * vocabulary / rows;
            random.below(if raised { 9 } else { 8 }) as f32 - 20.0
        };
        let logits = TensorData::new((0..rows * vocabulary).map(logit).collect(), [rows, vocabulary]);
        let keys = Random::new(4).indices(rows, u32::MAX as usize);
        for temperature in [0.0, 0.7, 5.0] {
            let draw = |engine: &Engine| {
                engine.sample(Input::Adapter(logits.clone()).on(engine), temperature, &keys)
            };
            comparison.compare(
                format!("bits of ids below {vocabulary}, temperature {temperature}"),
                |engine| {
                    // Bit by bit, since a neighbouring id would be within the tolerance.
                    let bits = |id: u32| (0..u32::BITS).map(|bit| (id >> bit & 1) as f32).collect();
                    draw(engine).into_iter().map(bits).collect()
                },
            );
        }
    }
}
