//! Confidence intervals and significance tests. Questions of one cluster do not count as independent.

mod interval;
mod sign_test;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Miss, Verdict};

const SIGNIFICANT: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub total: usize,
    pub correct: usize,
    pub malformed: usize,
    pub accuracy: f64,
    /// The 95% confidence interval of the accuracy.
    pub interval: [f64; 2],
}

impl Tally {
    /// Counts at least one verdict, each with its question's cluster.
    pub(crate) fn of<'a>(verdicts: impl Iterator<Item = (usize, &'a Result<(), Verdict>)>) -> Self {
        let (mut clusters, mut malformed) = (BTreeMap::<usize, interval::Cluster>::new(), 0);
        for (cluster, verdict) in verdicts {
            let cluster = clusters.entry(cluster).or_default();
            cluster.total += 1;
            cluster.correct += usize::from(verdict.is_ok());
            malformed += usize::from(matches!(verdict, Err(Verdict { miss: Miss::Malformed, .. })));
        }
        let clusters = Vec::from_iter(clusters.into_values());
        let total = clusters.iter().map(|cluster| cluster.total).sum();
        let correct = clusters.iter().map(|cluster| cluster.correct).sum();
        Self {
            total,
            correct,
            malformed,
            accuracy: correct as f64 / total as f64,
            interval: interval::of(&clusters),
        }
    }
}

/// The tuned model against its base, question by question.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Questions that only the tuned model gets right.
    pub gained: usize,
    pub lost: usize,
    /// The two-sided p-value, under the hypothesis that the models are equally good.
    pub p_value: f64,
    pub significant: bool,
}

impl Comparison {
    /// Compares the models from each question's cluster, and whether the base and the tuned model are right.
    pub(crate) fn of(answers: impl Iterator<Item = (usize, bool, bool)>) -> Self {
        let (mut gained, mut lost, mut net) = (0, 0, BTreeMap::<usize, isize>::new());
        for (cluster, _, tuned) in answers.filter(|(_, base, tuned)| base != tuned) {
            *if tuned { &mut gained } else { &mut lost } += 1;
            *net.entry(cluster).or_default() += if tuned { 1 } else { -1 };
        }
        let p_value = sign_test::p_value(&Vec::from_iter(net.into_values()));
        Self { gained, lost, p_value, significant: p_value < SIGNIFICANT }
    }

    pub fn verdict(&self) -> &'static str {
        match (self.significant, self.gained > self.lost) {
            (false, _) => "no clear change",
            (true, true) => "better",
            (true, false) => "worse",
        }
    }

    /// The p-value as text, such as `p = 0.031`.
    pub fn shown_p(&self) -> String {
        if self.p_value < 0.001 { "p < 0.001".into() } else { format!("p = {:.3}", self.p_value) }
    }
}
