//! Whether a model calls, asks, refuses or answers when it should, whatever it then writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tooltune_chat::{Answer, ReplyKind};

use crate::Question;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decisions {
    /// The confusion matrix: for each of [`Self::EXPECTED`], the number of answers of each of [`Self::GIVEN`].
    pub confusion: BTreeMap<String, BTreeMap<String, usize>>,
    /// The area under the ROC curve of the probability of opening with a call, between the questions that need a call and
    /// the rest. It tells when a model calls from how often. `None` for a server, and for questions of one sort.
    pub call_auc: Option<f64>,
}

impl Decisions {
    /// `text` is for questions that take any text.
    pub const EXPECTED: [&str; 5] = ["call", "question", "refusal", "answer", "text"];
    pub const GIVEN: [&str; 5] = ["call", "question", "refusal", "answer", "malformed"];

    pub(crate) fn of(questions: &[Question], answers: &[Answer]) -> Self {
        let mut confusion = BTreeMap::<String, BTreeMap<String, usize>>::new();
        for (question, answer) in questions.iter().zip(answers) {
            let expected = question.expected.kind().map_or("text", ReplyKind::name);
            let given = answer.kind().map_or("malformed", ReplyKind::name);
            *confusion.entry(expected.into()).or_default().entry(given.into()).or_default() += 1;
        }
        let scored = questions.iter().zip(answers).map(|(question, answer)| {
            Some((answer.call_probability?, question.expected.kind() == Some(ReplyKind::Call)))
        });
        Self { confusion, call_auc: scored.collect::<Option<_>>().and_then(area_under_curve) }
    }
}

/// The chance that a positive has a higher score than a negative. A tie counts half.
fn area_under_curve(mut scored: Vec<(f32, bool)>) -> Option<f64> {
    scored.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut positives, mut negatives, mut wins) = (0.0, 0.0, 0.0);
    for tied in scored.chunk_by(|a, b| a.0 == b.0) {
        let tied_positives = tied.iter().filter(|(_, is_positive)| *is_positive).count() as f64;
        let tied_negatives = tied.len() as f64 - tied_positives;
        wins += tied_positives * (negatives + tied_negatives / 2.0);
        positives += tied_positives;
        negatives += tied_negatives;
    }
    (positives > 0.0 && negatives > 0.0).then(|| wins / (positives * negatives))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_area_is_the_share_of_pairs_in_order(scored in prop::collection::vec((0..6u8, any::<bool>()), 0..30)) {
            let side = |wanted| scored.iter().filter(move |(_, is_positive)| *is_positive == wanted);
            let wins = Vec::from_iter(side(true).flat_map(|(ours, _)| {
                side(false).map(move |(theirs, _)| f64::from(ours.cmp(theirs) as i8 + 1) / 2.0)
            }));
            let expected = (!wins.is_empty()).then(|| wins.iter().sum::<f64>() / wins.len() as f64);
            let scored = scored.iter().map(|&(score, is_positive)| (score.into(), is_positive)).collect();
            prop_assert_eq!(super::area_under_curve(scored), expected);
        }
    }
}
