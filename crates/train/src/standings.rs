//! Which measured step is the best, and whether the accuracy has stopped rising. Both follow from the metrics alone, so
//! a resumed run decides as an unbroken one does.

use crate::Metrics;

#[derive(Clone, Copy, Debug, Default)]
pub struct Standings {
    /// The highest accuracy so far.
    peak: Option<f64>,
    /// The latest step that was not clearly below the peak. On a small holdout the peak itself is mostly luck, and
    /// would often pick a model that has not finished learning.
    pub best: Option<usize>,
    /// The measurements since the peak last rose, in the stage of the last step.
    since_peak: usize,
    in_preference_stage: bool,
}

impl Standings {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Metrics>) -> Self {
        let mut standings = Self::default();
        steps.into_iter().for_each(|metrics| standings.record(metrics));
        standings
    }

    pub(crate) fn record(&mut self, metrics: &Metrics) {
        if std::mem::replace(&mut self.in_preference_stage, metrics.preference) != metrics.preference {
            self.since_peak = 0;
        }
        let Some((accuracy, questions)) = metrics.eval_accuracy.zip(metrics.eval_questions) else { return };
        self.since_peak = if self.peak.is_none_or(|peak| accuracy > peak) { 0 } else { self.since_peak + 1 };
        let peak = *self.peak.insert(self.peak.map_or(accuracy, |peak| peak.max(accuracy)));
        let mean = accuracy.midpoint(peak);
        let standard_error = (2.0 * mean * (1.0 - mean) / questions as f64).sqrt();
        if peak - accuracy <= standard_error {
            self.best = Some(metrics.step);
        }
    }

    /// Whether the stage has had `patience` measurements in a row without a new peak.
    pub(crate) fn has_stalled(&self, in_preference_stage: bool, patience: Option<usize>) -> bool {
        self.in_preference_stage == in_preference_stage
            && patience.is_some_and(|most| self.since_peak >= most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standings(questions: usize, accuracies: &[f64]) -> Standings {
        let measured = |(step, &accuracy)| Metrics {
            step,
            eval_accuracy: Some(accuracy),
            eval_questions: Some(questions),
            ..Metrics::default()
        };
        Standings::of(&Vec::from_iter((1..).zip(accuracies).map(measured)))
    }

    #[test]
    fn an_earlier_step_is_best_only_by_more_than_chance() {
        let accuracies = [0.2, 0.6, 0.58, 0.5];
        assert_eq!(
            [16, 200, 5000].map(|questions| standings(questions, &accuracies).best),
            [4, 3, 2].map(Some)
        );
        assert_eq!(standings(8, &[0.0, 0.0]).best, Some(2));
    }

    #[test]
    fn patience_counts_from_the_last_peak_of_the_stage() {
        let standings = standings(100, &[0.2, 0.1, 0.6, 0.6, 0.5]);
        assert_eq!([2, 3].map(|patience| standings.has_stalled(false, Some(patience))), [true, false]);
        assert!(!standings.has_stalled(true, Some(1)) && !standings.has_stalled(false, None));
    }
}
