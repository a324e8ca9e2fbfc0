use burn::tensor::{DType, Tensor};

use super::{
    Depth::{Full, Large, Quick},
    comparison::{Comparison, Input, values},
    random::Random,
};
use crate::{Activation, Dropout, Engine, Frozen, KeptProduct, LinearInput, Lora, backward_from};

pub(crate) struct Case {
    tokens: usize,
    inputs: usize,
    outputs: Vec<usize>,
    rank: usize,
    nf4: bool,
    dropout: f32,
    /// The input is a gate and `up`, as the down projection's is.
    gated: Option<Activation>,
}

impl Case {
    fn usual(tokens: usize, inputs: usize, outputs: &[usize]) -> Self {
        Self { tokens, inputs, outputs: outputs.to_vec(), rank: 16, nf4: true, dropout: 0.05, gated: None }
    }

    pub(crate) fn spanning_several_blocks() -> Self {
        Self::usual(211, 832, &[640, 128, 131])
    }

    fn odd(seed: u64) -> Self {
        let mut random = Random::new(seed);
        Self {
            tokens: if seed < 2 { 1 } else { 1 + random.below(60) },
            inputs: 1 + random.below(150),
            outputs: (0..=random.below(3)).map(|_| 1 + random.below(90)).collect(),
            rank: 1 + random.below(40),
            nf4: seed.is_multiple_of(2),
            dropout: if seed.is_multiple_of(3) { 0.0 } else { 0.3 },
            gated: (seed % 5 == 4).then_some(Activation::Silu),
        }
    }

    pub(crate) fn inputs(&self) -> [Input; 3] {
        let (outputs, mut random) = (self.outputs.iter().sum(), Random::new(1));
        [
            Input::Activation(random.matrix([self.tokens, self.inputs * (1 + self.gated.iter().len())], 1.0)),
            Input::Adapter(random.matrix([self.outputs.len() * self.rank, self.inputs], 1.0)),
            Input::Adapter(random.matrix([outputs, self.rank], 1.0)),
        ]
    }

    fn base(&self, engine: &Engine) -> Vec<Frozen> {
        let mut random = Random::new(2);
        let frozen = |&rows| random.frozen([rows, self.inputs], self.nf4, &engine.device());
        self.outputs.iter().map(frozen).collect()
    }

    fn input(&self, x: Tensor<2>) -> LinearInput {
        match self.gated {
            Some(activation) => LinearInput::Gated(x, activation),
            None => LinearInput::Plain(x.into()),
        }
    }

    pub(crate) fn apply(&self, engine: &Engine, inputs: [Tensor<2>; 3]) -> Tensor<2> {
        self.keeping(engine, inputs, None)
    }

    fn keeping(
        &self,
        engine: &Engine,
        [x, a, b]: [Tensor<2>; 3],
        kept: Option<&mut KeptProduct>,
    ) -> Tensor<2> {
        let dropout = (self.dropout > 0.0).then(|| Dropout {
            probability: self.dropout,
            token_keys: Random::new(3).indices(self.tokens, 1 << 30).into(),
            projection_keys: Random::new(4).indices(self.outputs.len(), 1 << 30),
        });
        engine.fused_linear(self.input(x), &self.base(engine), Some(Lora { a, b, scale: 0.7, dropout }), kept)
    }

    fn compare(&self, comparison: &mut Comparison) {
        let name = format!("{} x {} to {:?}, rank {}", self.tokens, self.inputs, self.outputs, self.rank);
        comparison.differentiate(name.clone(), self.inputs(), |engine, inputs| self.apply(engine, inputs));
        let [x, a, b] = self.inputs();
        // The first layer's input needs no gradient.
        comparison.differentiate(format!("{name}, fixed input"), [a, b], |engine, [a, b]| {
            self.apply(engine, [x.on(engine), a, b])
        });
        comparison.differentiate(format!("{name}, base alone"), [x], |engine, [x]| {
            engine.fused_linear(self.input(x), &self.base(engine), None, None)
        });
    }
}

pub(super) fn linear(comparison: &mut Comparison) {
    let down = |tokens, inputs, outputs, activation| Case {
        gated: Some(activation),
        ..Case::usual(tokens, inputs, &[outputs])
    };
    let listed = comparison.within([
        (Quick, Case::usual(133, 256, &[256, 128, 128])),
        (Quick, Case::usual(70, 128, &[192, 192])),
        (Quick, Case::usual(70, 192, &[128])),
        (Quick, down(70, 192, 128, Activation::GeluTanh)),
        (Quick, Case { nf4: false, dropout: 0.0, ..Case::usual(33, 128, &[128, 64, 64]) }),
        (Full, Case::spanning_several_blocks()),
        // Several cubes across and down, with a last one that is not full, and then several slices of the rank.
        (Full, Case::usual(277, 576, &[576, 64])),
        (Full, down(19, 1088, 64, Activation::Silu)),
        (Full, Case { rank: 40, ..Case::usual(21, 64, &[128, 64, 64]) }),
        (Full, Case { rank: 24, ..down(17, 128, 64, Activation::Silu) }),
        (Large, Case::usual(515, 3840, &[15_360, 15_360])),
        (Large, down(515, 15_360, 3840, Activation::GeluTanh)),
    ]);
    let odd = (0..if comparison.depth >= Full { 24 } else { 0 }).map(Case::odd);
    listed.into_iter().chain(odd).for_each(|case| case.compare(comparison));
    super::decode::linear(comparison);

    let case = down(70, 64, 64, Activation::Silu);
    comparison.differentiate("a product that was kept".into(), case.inputs(), |engine, inputs| {
        let mut kept = KeptProduct::default();
        case.keeping(engine, inputs.clone().map(Tensor::inner), Some(&mut kept));
        case.keeping(engine, inputs, Some(&mut kept))
    });
}

pub(super) fn log_probs(comparison: &mut Comparison) {
    for [tokens, width, vocabulary] in comparison.within([
        (Quick, [21, 128, 2112]),
        (Full, [1, 5, 3]),
        (Full, [37, 67, 1031]),
        // Several chunks in each part of the vocabulary, and then several blocks of tokens.
        (Full, [7, 16, 13_001]),
        (Full, [397, 8, 300]),
        (Large, [531, 64, 262_208]),
    ]) {
        let targets = Random::new(1).indices(tokens, vocabulary);
        let hidden = Input::Activation(Random::new(2).matrix([tokens, width], 1.0));
        for soft_cap in [None, Some(5.0)] {
            let case = format!("{tokens} x {vocabulary}, soft cap {soft_cap:?}");
            comparison.differentiate(case, [hidden.clone()], |engine, [hidden]| {
                let head = Random::new(3).frozen([vocabulary, width], false, &engine.device());
                engine.log_probs(hidden, &head, soft_cap, &targets)
            });
        }
    }
    if comparison.depth >= Full {
        unequal_weights(comparison);
        extreme_logits(comparison);
    }
}

/// Each label's gradient takes its own weight, and a weight of zero leaves exactly none.
fn unequal_weights(comparison: &mut Comparison) {
    const WEIGHTS: [f32; 6] = [1.0, 0.0, -2.0, 0.25, -0.0, -0.5];
    let (width, targets) = (128, [7, 7, 0, 299, 150, 3]);
    comparison.compare("unequal weights".into(), |engine| {
        let hidden = Random::new(1).matrix([targets.len(), width], 1.0).convert_dtype(DType::BF16);
        let hidden = Input::Activation(hidden).on(engine).autodiff().require_grad();
        let head = Random::new(2).frozen([300, width], false, &engine.device());
        let weights = Tensor::<1>::from_data(WEIGHTS, &engine.device()).reshape([targets.len(), 1]);
        let gradients = backward_from(engine.log_probs(hidden.clone(), &head, None, &targets), weights);
        let gradient = values(hidden.grad(&gradients).expect("the hidden states reach the output"));
        let is_zero = gradient.chunks(width).map(|row| f32::from(row.iter().all(|&value| value == 0.0)));
        vec![is_zero.collect(), gradient]
    });
}

/// Large logits must not overflow, and a NaN must reach the loss, where it stops the run.
fn extreme_logits(comparison: &mut Comparison) {
    let log_probs = |engine: &Engine, scale, soft_cap| {
        let hidden = Input::Activation(Random::new(1).matrix([3, 32], scale)).on(engine);
        let head = Random::new(2).frozen([9000, 32], false, &engine.device());
        values(engine.log_probs(hidden, &head, soft_cap, &[0, 4000, 8999]))
    };
    for cap in [None, Some(30.0)] {
        comparison.compare(format!("logits scaled by 500, soft cap {cap:?}"), |engine| {
            vec![log_probs(engine, 500.0, cap)]
        });
        comparison.compare(format!("whether NaN logits give NaN, soft cap {cap:?}"), |engine| {
            vec![
                log_probs(engine, f32::NAN, cap).into_iter().map(|value| f32::from(value.is_nan())).collect(),
            ]
        });
    }
}
