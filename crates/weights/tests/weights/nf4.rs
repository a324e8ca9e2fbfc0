use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tooltune_weights::{NF4_BLOCK, NF4_LEVELS, Nf4Matrix};

fn expand(matrix: &Nf4Matrix) -> Vec<f32> {
    let mut values = vec![f32::NAN; matrix.rows * matrix.cols];
    matrix.expand_rows(0, &mut values);
    values
}

fn matrices() -> impl Strategy<Value = (usize, usize, Vec<f32>)> {
    (1..40usize, 1..150usize)
        .prop_flat_map(|(rows, cols)| (Just(rows), Just(cols), vec(-1f32..1.0, rows * cols)))
}

#[test]
fn the_levels_themselves_and_zeros_survive() {
    for scale in [0.0, 4.0] {
        let values: Vec<f32> = NF4_LEVELS.iter().cycle().take(160).map(|level| level * scale).collect();
        assert_eq!(expand(&Nf4Matrix::quantize(10, 16, &values)), values);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn each_weight_gets_its_nearest_level((rows, cols, values) in matrices()) {
        let matrix = Nf4Matrix::quantize(rows, cols, &values);
        let expanded = expand(&matrix);
        for (block, (values, expanded)) in values.chunks(NF4_BLOCK).zip(expanded.chunks(NF4_BLOCK)).enumerate() {
            let absmax = values.iter().fold(0f32, |max, value| max.max(value.abs()));
            // The widest gap between the scales' levels is 0.9 / 64; half of it, and half a step of 16 bits.
            prop_assert!((matrix.scale(block) - absmax).abs() <= matrix.nested_absmax[0] * 0.0071 + 1e-6);
            for (value, expanded) in values.iter().zip(expanded) {
                let distance = |level: f32| (level - value / absmax).abs();
                let nearest = NF4_LEVELS.map(distance).into_iter().fold(f32::MAX, f32::min);
                prop_assert!(distance(expanded / matrix.scale(block)) <= nearest + 1e-6);
            }
        }
    }

    #[test]
    fn any_row_expands_alone((rows, cols, values) in matrices()) {
        let matrix = Nf4Matrix::quantize(rows, cols, &values);
        for (row, expected) in expand(&matrix).chunks(cols).enumerate() {
            let mut alone = vec![0.0; cols];
            matrix.expand_rows(row, &mut alone);
            prop_assert_eq!(alone, expected);
        }
    }
}
