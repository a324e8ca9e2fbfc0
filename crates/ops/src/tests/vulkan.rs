//! The GPU kernels on Vulkan, which `scripts/test` points at lavapipe. It has no bf16, so f16 stands in
//! for it. The kernels on `mma.sync` run only on CUDA, and so on the emulated card.

use burn::tensor::{DType, Tensor};

use crate::{
    AdamW, Engine, Moments, Norm, Operation,
    checks::{Depth, random::Random},
    gpu,
};

fn engine(dtype: DType) -> Engine {
    let gpu =
        gpu::vulkan::open(dtype).unwrap_or_else(|error| panic!("{error} scripts/test provides lavapipe."));
    gpu.into_engine()
}

fn agrees(operation: Operation) {
    let safe =
        engine(DType::F16).fallbacks(operation).pop().expect("an engine starts with its tuned kernels");
    assert!(safe.fallbacks(operation).is_empty());
    for (engine, depth) in
        [(engine(DType::F32), Depth::Full), (engine(DType::F16), Depth::Full), (safe, Depth::Quick)]
    {
        let outcome = operation.check(&engine, depth);
        println!("{}: {outcome}", engine.name());
        assert!(outcome.passed(), "{}: {outcome}", engine.name());
    }
}

macro_rules! one_test_each {
    ($($test:ident: $operation:ident,)*) => {
        // An operation that is missing from the list does not compile.
        const _: [Operation; Operation::ALL.len()] = [$(Operation::$operation),*];
        $(
            #[test]
            #[ignore = "needs lavapipe"]
            fn $test() {
                agrees(Operation::$operation);
            }
        )*
    };
}

one_test_each! {
    embed_agrees: Embed,
    linear_agrees: Linear,
    rms_norm_agrees: RmsNorm,
    add_agrees: Add,
    rope_agrees: Rope,
    attention_agrees: Attention,
    kv_cache_agrees: KvCache,
    sample_agrees: Sample,
    gated_agrees: Gated,
    select_agrees: Select,
    log_probs_agrees: LogProbs,
    adamw_agrees: AdamW,
}

#[track_caller]
fn assert_same_as_on_the_cpu(compute: impl Fn(&Engine) -> Vec<Tensor<2>>) {
    let [actual, expected] =
        [engine(DType::F32), Engine::cpu(crate::Precision::F32)].map(|engine| compute(&engine));
    for (actual, expected) in actual.into_iter().zip(expected) {
        let actual = Tensor::<2>::from_data(actual.into_data(), &expected.device());
        let limit = 2e-5 * expected.clone().abs().max().into_scalar::<f32>();
        assert!((actual - expected).abs().lower_equal_elem(limit).all().into_scalar::<bool>());
    }
}

#[test]
#[ignore = "needs lavapipe"]
fn more_rows_than_one_side_of_a_grid_holds_are_all_normed() {
    assert_same_as_on_the_cpu(|engine| {
        let x = Tensor::from_data(Random::new(1).matrix([65_537, 4], 1.0), &engine.device());
        vec![engine.rms_norm(x, &Norm::new(Random::new(2).floats(4), 1e-2, &engine.device())).into_tensor()]
    });
}

#[test]
#[ignore = "needs lavapipe"]
fn adapters_of_several_launches_are_updated_and_the_old_ones_kept() {
    assert_same_as_on_the_cpu(|engine| {
        let mut random = Random::new(1);
        // The first is longer than its cubes' units can take at once.
        let shapes = [[4, 17_000]].into_iter().chain((1..19).map(|rows| [rows, 12]));
        let mut draw = || -> Vec<Tensor<2>> {
            shapes
                .clone()
                .map(|shape| Tensor::from_data(random.matrix(shape, 1.0), &engine.device()))
                .collect()
        };
        let (old, gradients) = (draw(), draw());
        let mut moments: Vec<_> =
            old.iter().map(|like| Moments { first: like.zeros_like(), second: like.zeros_like() }).collect();
        let gradient_scale = 1.0 / engine.global_norm(&gradients);
        let mut new = old.clone();
        let step = AdamW { step: 1, lr: 0.1, weight_decay: 0.2, gradient_scale };
        engine.adamw(&step, &mut new, &gradients, &mut moments);
        moments
            .into_iter()
            .flat_map(|Moments { first, second }| [first, second])
            .chain(old)
            .chain(new)
            .collect()
    });
}
