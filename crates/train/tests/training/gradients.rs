use std::sync::atomic::AtomicBool;

use tooltune_train::{Batch, Supervised, Trial, bench};
use tooltune_weights::Attention;

use super::*;

fn gradient_of(model: &Model, examples: &[Sequence], rows: Rows, dropout_key: Option<u32>) -> Gradient {
    let examples: Vec<_> = examples.iter().collect();
    Batch { model, objective: &Supervised, examples: &examples, rows }
        .gradient(&random_adapters(model, 0), dropout_key, &AtomicBool::new(false))
        .unwrap()
}

#[test]
fn unequal_examples_in_one_two_four_or_eight_rows_give_one_loss_and_gradient() {
    let (model, examples) = (cpu_model(), examples(0, 8));
    let unpacked = gradient_of(&model, &examples, rows(1, false), Some(3));
    for count in [1, 2, 4] {
        let rows = (1..)
            .map(|max_len| rows(max_len, false))
            .find(|rows| rows.build(&examples).len() <= count)
            .unwrap();
        assert_eq!(rows.build(&examples).len(), count);
        assert_same(&gradient_of(&model, &examples, rows, Some(3)), &unpacked, 1e-5);
    }
}

#[test]
fn sharing_prefixes_changes_neither_loss_nor_gradient_with_dropout_on() {
    let model = cpu_model();
    for seed in 0..10 {
        let examples = examples(seed, 12);
        let apart = gradient_of(&model, &examples, rows(1, false), Some(7));
        for max_len in [70, 4096] {
            assert_same(&gradient_of(&model, &examples, rows(max_len, true), Some(7)), &apart, 1e-5);
        }
    }
}

#[test]
fn each_kind_of_forest_is_stored_once_and_gives_the_gradient_of_its_examples_apart() {
    let model = cpu_model();
    for seed in 0..3 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        // Pieces of ten tokens, which is more than the window. No two begin alike.
        let mut piece = |first| {
            [vec![first], Vec::from_iter((1..10).map(|_| random.random_range(0..VOCABULARY)))].concat()
        };
        let pieces = Vec::from_iter((0..7).map(&mut piece));
        // An example's last token is never stored.
        type Pieces<'a> = &'a [&'a [usize]];
        let forests: [(Pieces, usize, &[usize]); 5] = [
            (&[&[0, 1, 2], &[0, 4], &[0, 1, 3]], 99, &[47]),
            (&[&[0, 1], &[0, 1], &[0, 1]], 99, &[19]),
            (&[&[0, 1, 2], &[0], &[0, 1]], 99, &[29]),
            (&[&[0, 1, 2, 3, 4], &[0, 1, 2, 3, 5]], 99, &[58]),
            (&[&[0, 1, 2], &[0, 1, 3], &[0, 1, 4], &[0, 1, 5], &[0, 1, 6]], 40, &[38, 38, 29]),
        ];
        for (paths, max_len, stored) in forests {
            let example = |path: &&[usize]| {
                let ids = Vec::from_iter(path.iter().flat_map(|&piece| pieces[piece].iter().copied()));
                let loss_mask =
                    (1..=ids.len()).map(|count| count == ids.len() || random.random_bool(0.4)).collect();
                Sequence::new(ids, loss_mask)
            };
            let (examples, shared) = (Vec::from_iter(paths.iter().map(example)), rows(max_len, true));
            assert_eq!(Vec::from_iter(shared.build(&examples).iter().map(|row| row.size().tokens)), stored);
            let apart = gradient_of(&model, &examples, rows(1, false), Some(7));
            assert_same(&gradient_of(&model, &examples, shared, Some(7)), &apart, 1e-5);
        }
    }
}

#[test]
fn changing_one_packed_example_leaves_the_others_losses_alone() {
    let (model, mut examples) = (cpu_model(), examples(3, 3));
    let adapters = random_adapters(&model, 0);
    let loss = |examples: &[Sequence]| {
        let [row] = &rows(4096, false).build(examples)[..] else { panic!("more than one row") };
        -model.log_probs(row, Some(&adapters), None).read().iter().sum::<f32>()
    };
    let others = loss(&examples[..1]) + loss(&examples[2..]);
    for filler in [0, 50] {
        examples[1].ids.fill(filler);
        let beside = loss(&examples) - loss(&examples[1..2]);
        assert!((beside / others - 1.0).abs() < 1e-5, "{beside} is not {others}");
    }
}

#[test]
fn rows_of_one_token_and_of_prime_lengths_agree_with_the_reference() {
    let (cpu, reference) = (cpu_model(), model(Engine::reference()));
    for len in [1, 2, 7, 67, 131] {
        let example =
            [Sequence::new((0..=len).map(|at| at * at % VOCABULARY).collect(), vec![true; len as usize + 1])];
        let [actual, expected] =
            [&cpu, &reference].map(|model| gradient_of(model, &example, rows(4096, true), Some(1)));
        assert_same(&actual, &expected, 1e-4);
    }
}

#[test]
fn layers_of_different_shapes_agree_with_the_reference() {
    let mut architecture = architecture();
    let second = &mut architecture.layers[1];
    second.attention = Attention { heads: 3, key_value_heads: 1, head_dim: 20, ..second.attention };
    second.mlp.size = 56;
    second.norms = &second.norms[..3];
    let checkpoint = Checkpoint::random(architecture, 0);
    let [actual, expected] = [Engine::cpu(Precision::F32), Engine::reference()].map(|engine| {
        let model = Model::load(&checkpoint, Base::Nf4, engine, |_, _| ()).unwrap();
        gradient_of(&model, &examples(0, 4), rows(4096, true), Some(1))
    });
    assert_same(&actual, &expected, 1e-4);
    actual.values.to_stored(checkpoint.architecture()).check(checkpoint.architecture()).unwrap();
}

#[test]
fn dropout_follows_its_key_and_is_off_without_one() {
    let (model, examples) = (cpu_model(), examples(0, 2));
    let [off, one, again, two] =
        [None, Some(1), Some(1), Some(2)].map(|key| gradient_of(&model, &examples, rows(99, true), key).loss);
    assert!(one == again && one != two && one != off);
}

#[test]
fn a_benchmark_reports_a_gradient_that_is_not_zero() {
    let benchmark =
        bench(&cpu_model(), LORA, Trial { len: 13, steps: 1, profile: false, mixed: false }).unwrap();
    assert!(benchmark.grad_norm > 0.0 && benchmark.grad_norm.is_finite());
}
