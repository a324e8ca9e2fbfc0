//! A projection that recomputes its input, against one that keeps a copy.

use burn::tensor::Tensor;

use crate::{
    Activation, Engine, Heads, Lora, Norm, Precision, Recomputable,
    checks::{Input, random::Random, run},
};

const TOKENS: usize = 70;
const WIDTH: usize = 64;
const HEADS: Heads = Heads { query: 2, key_value: 1, size: WIDTH / 2 };

type Producer = fn(&Engine, Tensor<2>) -> Recomputable;

/// Each operation whose result is `WIDTH` wide and can be recomputed, with the width of its input.
const PRODUCERS: [(Producer, usize); 3] = [
    (|engine, x| engine.rms_norm(x, &Norm::new(Random::new(2).floats(WIDTH), 1e-2, &engine.device())), WIDTH),
    (|engine, x| engine.attention(x, HEADS, &Random::new(2).forest(TOKENS), None, 0.3), 2 * WIDTH),
    (|engine, x| engine.gated(x, Activation::Silu), 2 * WIDTH),
];

#[test]
fn recomputing_an_input_gives_the_gradients_that_keeping_it_gives() {
    let engine = Engine::cpu(Precision::F32);
    let base = [Random::new(3).frozen([40, WIDTH], true, &engine.device())];
    for (produce, width) in PRODUCERS {
        let mut random = Random::new(1);
        let inputs = [
            Input::Activation(random.matrix([TOKENS, width], 1.0)),
            Input::Adapter(random.matrix([8, WIDTH], 1.0)),
            Input::Adapter(random.matrix([40, 8], 1.0)),
        ];
        let [recomputed, kept] = [true, false].map(|recompute| {
            run(&engine, &inputs, |engine, [x, a, b]| {
                let is_tracked = x.is_tracked();
                let x = produce(engine, x);
                assert_eq!(x.recomputation.is_some(), is_tracked);
                let x = if recompute { x } else { x.into_tensor().into() };
                engine.linear(x, &base, Some(Lora { a, b, scale: 0.7, dropout: None }))
            })
        });
        assert!(recomputed == kept);
    }
}
