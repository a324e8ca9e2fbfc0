use std::sync::Arc;

use burn::tensor::TensorData;

use crate::{
    Engine, Operation, Precision,
    checks::{Depth, Input, linear::Case, random::Random, run},
    cpu::{Cpu, Isa},
};

fn assert_agrees(engine: &Engine, depth: Depth) {
    for outcome in Operation::ALL.map(|operation| operation.check(engine, depth)) {
        println!("{}: {outcome}", engine.name());
        assert!(outcome.passed(), "{}: {outcome}", engine.name());
    }
}

#[test]
fn every_operation_agrees_in_every_instruction_set() {
    for isa in Isa::available() {
        for precision in [Precision::F32, Precision::Bf16] {
            assert_agrees(&Engine(Arc::new(Cpu::new(isa, precision))), Depth::Full);
        }
    }
}

/// Short enough for an emulator.
#[test]
fn the_quick_cases_agree_in_the_default_instruction_set() {
    for precision in [Precision::F32, Precision::Bf16] {
        assert_agrees(&Engine::cpu(precision), Depth::Quick);
    }
}

#[test]
fn integer_products_are_no_less_accurate_than_bf16_even_with_outliers() {
    let (mut random, [tokens, inputs]) = (Random::new(1), [24, 1000]);
    let mut x = random.floats(tokens * inputs);
    // Real models have a few features far larger than the others, and tokens far larger than the others.
    x.iter_mut().step_by(inputs / 2).for_each(|feature| *feature *= 1e3);
    x[..inputs].iter_mut().for_each(|feature| *feature *= 1e4);
    let x = [Input::Activation(TensorData::new(x, [tokens, inputs]))];
    let product = |engine: &Engine| {
        let weights = [Random::new(2).frozen([200, inputs], true, &engine.device())];
        run(engine, &x, |engine, [x]| engine.linear(x.into(), &weights, None))
    };
    let expected = product(&Engine::reference());
    // For the output and the gradient, the mean over the tokens of each one's relative error.
    let errors = |isa| {
        let actual = product(&Engine(Arc::new(Cpu::new(isa, Precision::Bf16))));
        [(1, 200), (2, inputs)].map(|(result, width)| {
            let rows = actual[result].chunks(width).zip(expected[result].chunks(width));
            let relative = |(actual, expected): (&[f32], &[f32])| {
                let off: f32 = actual.iter().zip(expected).map(|(a, e)| (a - e).powi(2)).sum();
                (off / expected.iter().map(|e| e * e).sum::<f32>()).sqrt()
            };
            rows.map(relative).sum::<f32>() / tokens as f32
        })
    };
    let (bf16, others): (Vec<_>, Vec<_>) =
        Isa::available().into_iter().partition(|isa| isa.key().ends_with("bf16"));
    let allowed = errors(bf16[0]);
    for isa in others {
        let errors = errors(isa);
        assert!(errors[0] < allowed[0] && errors[1] < allowed[1], "{isa:?}: {errors:?}, bf16 {allowed:?}");
    }
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let case = Case::spanning_several_blocks();
    let [one, seven] = [1, 7].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            run(&Engine::cpu(Precision::Bf16), &case.inputs(), |engine, inputs| case.apply(engine, inputs))
        })
    });
    assert!(one == seven);
}
