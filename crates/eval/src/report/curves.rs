//! A run's training curves, downsampled in constant memory.

use serde::Deserialize;

use super::chart::{Chart, Point};

/// The most points in a curve. A longer one is drawn through the means of its buckets.
const MOST_POINTS: usize = 400;

/// A line of `metrics.jsonl`.
#[derive(Clone, Debug, Deserialize)]
pub struct Step {
    step: usize,
    loss: f64,
    lr: f64,
    tokens: usize,
    seconds: f64,
    eval_loss: Option<f64>,
    eval_accuracy: Option<f64>,
    #[serde(default)]
    preference: bool,
}

#[derive(Default)]
pub struct Curves {
    steps: usize,
    loss: Curve,
    preference_loss: Curve,
    held_out_loss: Curve,
    held_out_accuracy: Curve,
    lr: Curve,
    speed: Curve,
}

impl Curves {
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The curves that runs are compared by, with their titles.
    pub fn compared(&self) -> [(&'static str, Vec<Point>); 3] {
        [
            ("Loss", &self.loss),
            ("Held-out loss", &self.held_out_loss),
            ("Held-out accuracy, %", &self.held_out_accuracy),
        ]
        .map(|(title, curve)| (title, curve.means()))
    }

    pub(super) fn charts(&self) -> Vec<Chart> {
        let accuracy = self.held_out_accuracy.means();
        let charts = [
            Chart::new("Loss", &self.loss.means(), &self.held_out_loss.means()),
            Chart::new("Preference loss", &self.preference_loss.means(), &[]),
            Chart::new("Accuracy, %", &accuracy, &accuracy),
            Chart::new("Learning rate", &self.lr.means(), &[]),
            Chart::new("Tokens a second", &self.speed.means(), &[]),
        ];
        charts.into_iter().flatten().collect()
    }
}

impl FromIterator<Step> for Curves {
    fn from_iter<Steps: IntoIterator<Item = Step>>(steps: Steps) -> Self {
        let mut curves = Self::default();
        for Step { step, loss, lr, tokens, seconds, eval_loss, eval_accuracy, preference } in steps {
            curves.steps += 1;
            if preference { &mut curves.preference_loss } else { &mut curves.loss }.add(step, loss);
            eval_accuracy.into_iter().for_each(|share| curves.held_out_accuracy.add(step, 100.0 * share));
            eval_loss.into_iter().for_each(|loss| curves.held_out_loss.add(step, loss));
            curves.lr.add(step, lr);
            curves.speed.add(step, tokens as f64 / seconds);
        }
        curves
    }
}

/// A downsampled curve. All buckets but the last hold as many points as the first.
#[derive(Default)]
struct Curve {
    buckets: Vec<Bucket>,
}

/// The sums of neighbouring points.
#[derive(Clone, Copy)]
struct Bucket {
    steps: f64,
    values: f64,
    points: usize,
}

impl Curve {
    fn add(&mut self, step: usize, value: f64) {
        if !value.is_finite() {
            return;
        }
        let point = Bucket { steps: step as f64, values: value, points: 1 };
        match &mut self.buckets[..] {
            [first, .., last] if last.points < first.points => *last = last.join(point),
            _ => self.buckets.push(point),
        }
        if self.buckets.len() > MOST_POINTS {
            let join = |pair: &[Bucket]| pair.iter().copied().reduce(Bucket::join);
            self.buckets = self.buckets.chunks(2).filter_map(join).collect();
        }
    }

    fn means(&self) -> Vec<Point> {
        let mean = |sums: &Bucket| (sums.steps / sums.points as f64, sums.values / sums.points as f64);
        self.buckets.iter().map(mean).collect()
    }
}

impl Bucket {
    fn join(self, next: Self) -> Self {
        Self {
            steps: self.steps + next.steps,
            values: self.values + next.values,
            points: self.points + next.points,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_is_the_means_of_equal_buckets() {
        let mut curve = Curve::default();
        for step in 0..=1600 {
            curve.add(step, (step % 2) as f64);
            assert!(curve.buckets.len() <= MOST_POINTS);
        }
        let buckets = (0..200).map(|bucket| (f64::from(8 * bucket) + 3.5, 0.5));
        assert_eq!(curve.means(), Vec::from_iter(buckets.chain([(1600.0, 0.0)])));
    }
}
