use super::*;
use crate::{Activation, AdamW, Heads, Moments, Norm, Rotation};

const SHAPES: [[usize; 2]; 3] = [[1, 6], [13, 70], [101, 334]];

fn norm(seed: u64, width: usize, engine: &Engine) -> Norm {
    Norm::new(Random::new(seed).floats(width), 1e-2, &engine.device())
}

#[test]
fn rms_norm_agrees_also_on_residuals_near_a_million() {
    for (shape, scale) in SHAPES.into_iter().flat_map(|shape| [(shape, 1.0), (shape, 1e6)]) {
        check(&format!("{shape:?} at {scale}"), [Random::new(1).matrix(shape)], |engine, [x]| {
            engine.rms_norm(x * scale, &norm(2, shape[1], engine))
        });
    }
}

#[test]
fn gradients_that_meet_at_a_residual_add_up() {
    for shape in SHAPES {
        check(&format!("{shape:?}"), [1, 2].map(|seed| Random::new(seed).matrix(shape)), |engine, [x, y]| {
            let sum = engine.add(x, y);
            engine.add(sum.clone(), engine.rms_norm(sum, &norm(3, shape[1], engine)))
        });
    }
}

#[test]
fn gated_activations_agree_near_zero_and_far_from_it() {
    for activation in [Activation::Silu, Activation::GeluTanh] {
        for (shape, scale) in SHAPES.into_iter().zip([1.0, 200.0, 4.0]) {
            check(&format!("{activation:?} {shape:?}"), [Random::new(1).matrix(shape)], |engine, [x]| {
                engine.gated(x * scale, activation)
            });
        }
    }
}

#[test]
fn rope_agrees_with_and_without_head_norms() {
    for (tokens, size, normed) in [(1, 6, true), (67, 22, false), (131, 70, true)] {
        let (layout, heads) = (Random::new(1).forest(tokens), Heads { query: 4, key_value: 2, size });
        check(&format!("{tokens} x {size}"), [Random::new(2).matrix([tokens, 8 * size])], |engine, [qkv]| {
            let rotation = Rotation::new(&layout, &Random::new(3).floats(size / 2), &engine.device());
            let norms = normed.then(|| [4, 5].map(|seed| norm(seed, size, engine)));
            engine.rope(qkv, heads, norms.as_ref(), &rotation)
        });
    }
}

#[test]
fn selected_rows_may_repeat() {
    check("select", [Random::new(1).matrix([7, 19])], |engine, [x]| engine.select(x, &[6, 0, 3, 3, 6, 3]));
}

#[test]
fn embedding_agrees() {
    let embed = |engine: &Engine| {
        let table = Random::new(1).frozen([50, 37], false, &engine.device());
        values(engine.embed(&table, &[49, 0, 7, 7], 1.7))
    };
    for (engine, tolerance) in engines() {
        assert_close(&embed(&engine), &embed(&Engine::reference()), tolerance, &engine.name());
    }
}

#[test]
fn adamw_and_the_global_norm_agree() {
    let descend = |engine: &Engine| {
        let mut random = Random::new(1);
        let mut draw = || SHAPES.map(|shape| Tensor::<2>::from_data(random.matrix(shape), &engine.device()));
        let mut weights = draw();
        let mut moments = draw().map(|like| Moments { first: like.zeros_like(), second: like.zeros_like() });
        for step in 1..=5 {
            let gradients = draw();
            // Small enough that epsilon matters, and with it the norm.
            let gradient_scale = 1e-5 / engine.global_norm(&gradients);
            engine.adamw(
                &AdamW { step, lr: 0.1, weight_decay: 0.2, gradient_scale },
                &mut weights,
                &gradients,
                &mut moments,
            );
        }
        weights.into_iter().flat_map(values).collect::<Vec<_>>()
    };
    for (engine, _) in engines() {
        assert_close(&descend(&engine), &descend(&Engine::reference()), 1e-5, &engine.name());
    }
}
