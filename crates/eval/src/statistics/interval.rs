//! Wilson's 95% confidence interval, at the effective sample size of clustered questions.

/// The normal quantile that leaves 2.5% on each side.
const Z: f64 = 1.959_964;

#[derive(Clone, Copy, Default)]
pub(super) struct Cluster {
    pub total: usize,
    pub correct: usize,
}

pub(super) fn of(clusters: &[Cluster]) -> [f64; 2] {
    let sum = |term: &dyn Fn(f64, f64) -> f64| -> f64 {
        clusters.iter().map(|cluster| term(cluster.correct as f64, cluster.total as f64)).sum()
    };
    let (n, count) = (sum(&|_, total| total), clusters.len() as f64);
    let accuracy = sum(&|correct, _| correct) / n;
    // Kish's effective size, which holds if the answers within a cluster are all alike.
    let fewest = n * n / sum(&|_, total| total * total);
    if clusters.len() == 1 || accuracy == 0.0 || accuracy == 1.0 {
        return wilson(accuracy, fewest);
    }
    let variance =
        sum(&|correct, total| (correct - accuracy * total).powi(2)) / (n * n) * count / (count - 1.0);
    let effective = f64::min(accuracy * (1.0 - accuracy) / variance, n);
    // Korn and Graubard's correction for a variance that is estimated from few clusters.
    wilson(accuracy, fewest.max(effective * (Z / student_quantile(count - 1.0)).powi(2)))
}

fn wilson(accuracy: f64, n: f64) -> [f64; 2] {
    let half_width = Z * (n * accuracy * (1.0 - accuracy) + Z * Z / 4.0).sqrt();
    [-half_width, half_width]
        .map(|offset| ((n * accuracy + Z * Z / 2.0 + offset) / (n + Z * Z)).clamp(0.0, 1.0))
}

/// The quantile of Student's t that corresponds to [`Z`], by the Cornish-Fisher expansion.
fn student_quantile(freedom: f64) -> f64 {
    [2.3723, 2.8225, 2.5558, 1.5895].iter().rfold(0.0, |rest, term| (term + rest) / freedom) + Z
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn rounded(correct: usize, total: usize, copies: usize) -> [f64; 2] {
        let cluster = |number| Cluster { total: copies, correct: copies * usize::from(number < correct) };
        of(&Vec::from_iter((0..total).map(cluster))).map(|bound| (bound * 1e4).round() / 1e4)
    }

    #[test]
    fn independent_questions_get_wilsons_interval_and_copies_of_them_no_narrower_one() {
        for (correct, total, expected) in
            [(81, 263, [0.2553, 0.3662]), (0, 20, [0.0, 0.1611]), (1, 29, [0.0061, 0.1718])]
        {
            assert_eq!([rounded(correct, total, 1), rounded(correct, total, 7)], [expected; 2]);
        }
    }

    #[test]
    fn two_clusters_that_happen_to_agree_count_as_two() {
        assert_eq!(of(&[Cluster { total: 8, correct: 7 }; 2]), wilson(0.875, 2.0));
    }

    #[test]
    fn the_quantiles_are_those_of_the_tables() {
        for (freedom, expected) in [(4.0, 2.776), (10.0, 2.228), (26.0, 2.056)] {
            assert!((student_quantile(freedom) - expected).abs() < 2e-3);
        }
    }

    #[test]
    fn it_covers_the_truth_95_times_in_100_where_phrasings_differ_in_difficulty() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut cluster = |_| {
            // A cluster's accuracy is a squared uniform, whose mean is a third.
            let (skill, total) = (random.random::<f64>().powi(2), random.random_range(1..10));
            Cluster { total, correct: (0..total).filter(|_| random.random_bool(skill)).count() }
        };
        let intervals = (0..2000).map(|_| of(&Vec::from_iter((0..27).map(&mut cluster))));
        let covered = intervals.filter(|[low, high]| (*low..*high).contains(&(1.0 / 3.0))).count();
        assert!((1880..1950).contains(&covered), "{covered}");
    }
}
