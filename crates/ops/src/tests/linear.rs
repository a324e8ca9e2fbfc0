use super::*;
use crate::{Dropout, Lora};

struct Case {
    tokens: usize,
    inputs: usize,
    outputs: Vec<usize>,
    rank: usize,
    nf4: bool,
    dropout: f32,
}

impl Case {
    fn inputs(&self) -> [TensorData; 3] {
        let (outputs, mut random) = (self.outputs.iter().sum(), Random::new(1));
        [[self.tokens, self.inputs], [self.outputs.len() * self.rank, self.inputs], [outputs, self.rank]]
            .map(|shape| random.matrix(shape))
    }

    fn base(&self, engine: &Engine) -> Vec<Frozen> {
        let mut random = Random::new(2);
        self.outputs
            .iter()
            .map(|&rows| random.frozen([rows, self.inputs], self.nf4, &engine.device()))
            .collect()
    }

    fn apply(&self, engine: &Engine, [x, a, b]: [Tensor<2>; 3]) -> Tensor<2> {
        let dropout = (self.dropout > 0.0).then(|| Dropout {
            probability: self.dropout,
            token_keys: Random::new(3).indices(self.tokens, 1 << 30).into(),
            projection_keys: Random::new(4).indices(self.outputs.len(), 1 << 30),
        });
        engine.linear(x, &self.base(engine), Some(Lora { a, b, scale: 0.7, dropout }))
    }

    fn check(&self) {
        let name = format!("{} x {} to {:?}, rank {}", self.tokens, self.inputs, self.outputs, self.rank);
        check(&name, self.inputs(), |engine, inputs| self.apply(engine, inputs));
        let [x, ..] = self.inputs();
        check(&format!("{name}, base alone"), [x], |engine, [x]| engine.linear(x, &self.base(engine), None));
    }
}

fn spanning_several_blocks() -> Case {
    Case { tokens: 211, inputs: 832, outputs: vec![640, 128, 131], rank: 16, nf4: true, dropout: 0.05 }
}

#[test]
fn linear_agrees_on_random_odd_sizes() {
    for seed in 0..24 {
        let mut random = Random::new(seed);
        Case {
            tokens: if seed < 2 { 1 } else { 1 + random.below(60) },
            inputs: 1 + random.below(150),
            outputs: (0..=random.below(3)).map(|_| 1 + random.below(90)).collect(),
            rank: 1 + random.below(40),
            nf4: seed % 2 == 0,
            dropout: if seed % 3 == 0 { 0.0 } else { 0.3 },
        }
        .check();
    }
}

#[test]
fn linear_agrees_across_cache_blocks() {
    spanning_several_blocks().check();
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let case = spanning_several_blocks();
    let [one, seven] = [1, 7].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            run(&Engine::cpu(Precision::Bf16), &case.inputs(), |engine, inputs| case.apply(engine, inputs))
        })
    });
    assert!(one == seven);
}

#[test]
fn dropout_keeps_the_mean_and_draws_each_mask_anew() {
    let dropout =
        Dropout { probability: 0.25, token_keys: (0..100).collect(), projection_keys: vec![7, 1 << 20] };
    let factors = |projection| -> Vec<f32> {
        let masks = (0..100).map(|token| dropout.mask(projection, token));
        masks.flat_map(|mask| (0..1000).map(move |column| mask.factor(column))).collect()
    };
    let (first, second) = (factors(0), factors(1));
    assert!((first.iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.01);
    for (what, other) in [("projection", &second[..]), ("token", &first[1000..]), ("column", &first[1..])] {
        let both = first.iter().zip(other).filter(|&(a, b)| a + b == 0.0).count() as f32 / other.len() as f32;
        assert!((both - 0.0625).abs() < 0.004, "{both} are dropped together with the next {what}");
    }
}

#[test]
fn cross_entropy_agrees() {
    // The third has several chunks in each part of the vocabulary, and the last several blocks of tokens.
    for [tokens, width, vocabulary] in [[1, 5, 3], [37, 67, 1031], [7, 16, 13_001], [397, 8, 300]] {
        let targets = Random::new(1).indices(tokens, vocabulary);
        check(
            &format!("{tokens} x {vocabulary}"),
            [Random::new(2).matrix([tokens, width])],
            |engine, [hidden]| {
                let head = Random::new(3).frozen([vocabulary, width], false, &engine.device());
                engine.cross_entropy(hidden, &head, &targets)
            },
        );
    }
}

#[test]
fn cross_entropy_survives_large_logits_and_passes_nan_on() {
    let loss = |engine: &Engine, scale: f32| {
        let hidden = Tensor::from_data(Random::new(1).matrix([3, 32]), &engine.device()) * scale;
        let head = Random::new(2).frozen([9000, 32], false, &engine.device());
        values(engine.cross_entropy(hidden, &head, &[0, 4000, 8999]))
    };
    for (engine, tolerance) in engines() {
        assert_close(&loss(&engine, 500.0), &loss(&Engine::reference(), 500.0), tolerance, &engine.name());
        assert!(loss(&engine, f32::NAN)[0].is_nan(), "{}", engine.name());
    }
}
