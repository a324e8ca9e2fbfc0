//! An exact permutation test that swaps the two models within each cluster. With one question each it is McNemar's.

/// The two-sided p-value of the sum of the clusters' net gains, where each could as well have had the other sign.
pub(super) fn p_value(gains: &[isize]) -> f64 {
    let side = |sign: isize| -> usize {
        gains.iter().filter(|gain| gain.signum() == sign).map(|gain| gain.unsigned_abs()).sum()
    };
    let (smaller, ones) = (side(1).min(side(-1)), gains.iter().filter(|gain| gain.abs() == 1).count());
    // The probability of each sum of one side, up to the smaller side's. Most gains are 1, and give a binomial.
    let mut chances = vec![0.0; smaller + 1];
    // Work in logarithms, since 2 to the power of thousands overflows a float.
    let mut log_chance = -(ones as f64) * std::f64::consts::LN_2;
    for (count, chance) in chances.iter_mut().enumerate().take(ones + 1) {
        *chance = log_chance.exp();
        log_chance += ((ones - count) as f64 / (count + 1) as f64).ln();
    }
    for size in gains.iter().map(|gain| gain.unsigned_abs()).filter(|&size| size > 1) {
        for sum in (0..=smaller).rev() {
            chances[sum] =
                (chances[sum] + sum.checked_sub(size).map_or(0.0, |without| chances[without])) / 2.0;
        }
    }
    f64::min(2.0 * chances.iter().sum::<f64>(), 1.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn independent_questions_get_the_two_sided_binomial_test() {
        for (gained, lost, expected) in
            [(0, 0, 1.0), (5, 0, 2.0 / 32.0), (1, 9, 22.0 / 1024.0), (4000, 4000, 1.0)]
        {
            assert!(
                (p_value(&[vec![1; gained], vec![-1; lost]].concat()) - expected).abs() < 1e-12,
                "{gained} and {lost}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_is_what_trying_every_swap_gives(gains in prop::collection::vec(-3isize..5, 0..10)) {
            let sum = |swaps: usize| -> isize { (0..).zip(&gains).map(|(bit, gain)| if swaps >> bit & 1 == 1 { -gain } else { *gain }).sum() };
            let as_uneven = (0..1 << gains.len()).filter(|&swaps| sum(swaps).abs() >= sum(0).abs()).count();
            prop_assert!((p_value(&gains) - as_uneven as f64 / f64::from(1 << gains.len())).abs() < 1e-12);
        }
    }
}
