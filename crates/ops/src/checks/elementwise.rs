use burn::tensor::DType;

use super::{
    Depth::{Full, Large, Quick},
    comparison::{Comparison, Input, values},
    random::Random,
};
use crate::{Activation, AdamW, Columns, Engine, HeadNorms, Heads, Moments, Norm, Rotation};

fn shapes(comparison: &Comparison) -> Vec<[usize; 2]> {
    comparison.within([
        (Quick, [37, 640]),
        (Quick, [3, 3840]),
        (Full, [1, 6]),
        (Full, [13, 70]),
        (Full, [101, 334]),
        (Large, [1031, 3840]),
    ])
}

fn activation(seed: u64, shape: [usize; 2], scale: f32) -> Input {
    Input::Activation(Random::new(seed).matrix(shape, scale))
}

fn norm(seed: u64, width: usize, engine: &Engine) -> Norm {
    Norm::new(Random::new(seed).floats(width), 1e-2, &engine.device())
}

pub(super) fn rms_norm(comparison: &mut Comparison) {
    // Some models' residuals come near a million, which f16 cannot hold.
    let large = if comparison.engine.activation_dtype() == DType::F16 { 1e3 } else { 1e6 };
    for (shape, scale) in shapes(comparison).into_iter().flat_map(|shape| [(shape, 1.0), (shape, large)]) {
        comparison.differentiate(
            format!("{shape:?} at {scale}"),
            [activation(1, shape, scale)],
            |engine, [x]| engine.rms_norm(x, &norm(2, shape[1], engine)).into_tensor(),
        );
    }
}

pub(super) fn add(comparison: &mut Comparison) {
    residual_stream(comparison);
    // The sum feeds two operations, so that their gradients must meet.
    for shape in shapes(comparison) {
        let inputs = [1, 2].map(|seed| activation(seed, shape, 1.0));
        comparison.differentiate(format!("{shape:?}"), inputs, |engine, [x, y]| {
            let sum = engine.add(x, y);
            engine.add(
                engine.scale(sum.clone(), -0.7),
                engine.rms_norm(sum, &norm(3, shape[1], engine)).into_tensor(),
            )
        });
    }
}

/// Two branches, as in a layer, with sandwich norms and without.
fn residual_stream(comparison: &mut Comparison) {
    for (shape, sandwich) in shapes(comparison).into_iter().zip([true, false].into_iter().cycle()) {
        let inputs = [1, 2].map(|seed| activation(seed, shape, 1.0));
        comparison.differentiate(format!("a stream of {shape:?}"), inputs, |engine, [x, other]| {
            let stream = [3, 5].into_iter().fold(x.into(), |stream, seed| {
                let (skip, normed) = engine.residual_norm(stream, &norm(seed, shape[1], engine));
                let after = Norm { epsilon: 0.5, ..norm(seed + 1, shape[1], engine) };
                skip.plus(engine.add(normed.into_tensor(), other.clone()), sandwich.then_some(&after))
            });
            engine.residual_sum(stream)
        });
    }
}

pub(super) fn gated(comparison: &mut Comparison) {
    for kind in [Activation::Silu, Activation::GeluTanh] {
        for (shape, scale) in shapes(comparison).into_iter().zip([4.0, 1.0, 200.0].into_iter().cycle()) {
            let case = format!("{kind:?} {shape:?} at {scale}");
            comparison.differentiate(case, [activation(1, shape, scale)], |engine, [x]| {
                engine.gated(x, kind).into_tensor()
            });
        }
    }
}

pub(super) fn rope(comparison: &mut Comparison) {
    // Where there are norms, the flag says whether the values get one. A layer that shares keys has only queries.
    for (tokens, size, key_value, normed) in comparison.within([
        (Quick, (19, 64, 2, None)),
        (Quick, (19, 128, 2, Some(false))),
        (Quick, (19, 256, 2, Some(false))),
        (Quick, (19, 512, 1, Some(true))),
        (Full, (1, 6, 2, Some(false))),
        (Full, (67, 22, 2, None)),
        (Full, (131, 70, 2, Some(true))),
        (Full, (19, 256, 0, Some(true))),
        (Large, (2051, 256, 2, Some(true))),
    ]) {
        let (layout, heads) = (Random::new(1).forest(tokens), Heads { query: 4, key_value, size });
        let qkv = activation(2, [tokens, heads.qkv_width()], 1.0);
        comparison.differentiate(format!("{tokens} x {size}"), [qkv], |engine, [qkv]| {
            let rotation =
                Rotation::new(layout.position(), &Random::new(3).floats(size / 2), &engine.device());
            let [query, key] = [4, 5].map(|seed| norm(seed, size, engine));
            let norms = normed.map(|values| HeadNorms { query, key, values });
            engine.rope(qkv, heads, norms.as_ref(), &rotation)
        });
    }
}

/// Some rows are taken several times, and some never.
pub(super) fn select(comparison: &mut Comparison) {
    for shape in shapes(comparison) {
        let rows = Random::new(2).indices(shape[0] + 2, shape[0]);
        comparison.differentiate(format!("{shape:?}"), [activation(1, shape, 1.0)], |engine, [x]| {
            engine.select(x, &rows)
        });
        let inputs = [activation(1, shape, 1.0), activation(2, [shape[0], 24], 1.0)];
        comparison.differentiate(format!("{shape:?}, side by side"), inputs, |engine, [x, y]| {
            let with_own =
                engine.join_columns(x.clone().into(), Columns { of: x, range: shape[1] / 2..shape[1] });
            engine.join_columns(Columns { of: y, range: 8..16 }, with_own.into())
        });
        comparison.compare(format!("{shape:?}, joined"), |engine| {
            let x = activation(1, shape, 1.0).on(engine);
            vec![values(engine.concat(vec![engine.select(x.clone(), &rows), x]))]
        });
    }
}

pub(super) fn embed(comparison: &mut Comparison) {
    for shape in shapes(comparison).into_iter().chain(comparison.within([(Full, [50, 37])])) {
        let ids = [vec![shape[0] as u32 - 1, 0], Random::new(2).indices(9, shape[0])].concat();
        comparison.compare(format!("{shape:?}"), |engine| {
            vec![values(engine.embed(&Random::new(1).frozen(shape, false, &engine.device()), &ids, 1.7))]
        });
    }
}

/// AdamW is checked together with the sum of its gradients, and the global norm that scales them.
pub(super) fn adamw(comparison: &mut Comparison) {
    // A GPU takes a layer's eight adapters in one launch.
    let shapes = [(1..=8).map(|rows| [rows, 48]).collect(), shapes(comparison)].concat();
    comparison.compare("five steps".into(), |engine| {
        let mut random = Random::new(1);
        let mut draw = || -> Vec<_> {
            shapes.iter().map(|&shape| Input::Adapter(random.matrix(shape, 1.0)).on(engine)).collect()
        };
        let mut weights = draw();
        let mut moments: Vec<_> = weights
            .iter()
            .map(|like| Moments { first: like.zeros_like(), second: like.zeros_like() })
            .collect();
        for step in 1..=5 {
            let mut gradients = draw();
            engine.accumulate(&mut gradients, draw(), step % 2 == 0);
            // The gradients become small enough that epsilon matters, and with it the norm.
            let gradient_scale = 1e-5 / engine.global_norm(&gradients);
            let step = AdamW { step, lr: 0.1, weight_decay: 0.2, gradient_scale };
            engine.adamw(&step, &mut weights, &gradients, &mut moments);
        }
        vec![weights.into_iter().flat_map(values).collect()]
    });
}
