//! Several runs beside each other: the settings in which they differ, their curves and their scores.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::context;
use serde::Serialize;

use super::chart::{Chart, Point};
use crate::{Comparison, Curves, Evaluation, Tally};

/// What is compared of one run.
pub struct RunRecord {
    pub name: String,
    /// Each key's value, as a config would spell it.
    pub settings: BTreeMap<String, String>,
    pub curves: Curves,
    /// The evaluations of the run's adapter, the newest last.
    pub evaluations: Vec<Evaluation>,
}

/// Every list but `suites` and `curves` has an item for each run.
#[derive(Serialize)]
pub struct SideBySide {
    pub runs: Vec<String>,
    /// The keys in which some run differs.
    pub settings: BTreeMap<String, Vec<Option<String>>>,
    pub curves: Vec<ComparedCurve>,
    pub suites: Vec<ComparedSuite>,
}

#[derive(Serialize)]
pub struct ComparedCurve {
    pub title: &'static str,
    /// For each run, its steps and their values.
    pub points: Vec<Vec<Point>>,
}

/// The same questions, asked in the same way.
#[derive(Serialize)]
pub struct ComparedSuite {
    pub suite: String,
    /// `None` for a run that was not asked.
    pub scores: Vec<Option<ComparedScore>>,
}

#[derive(Serialize)]
pub struct ComparedScore {
    #[serde(flatten)]
    pub all: Tally,
    pub call_auc: Option<f64>,
    /// The paired test against the first run that was asked.
    pub comparison: Option<Comparison>,
}

impl SideBySide {
    pub fn of(runs: &[RunRecord]) -> Self {
        let keys = BTreeSet::from_iter(runs.iter().flat_map(|run| run.settings.keys()));
        let values = |key: &String| {
            (key.clone(), Vec::from_iter(runs.iter().map(|run| run.settings.get(key).cloned())))
        };
        let settings =
            keys.into_iter().map(values).filter(|(_, values)| values.iter().any(|value| *value != values[0]));

        let mut curves =
            Curves::default().compared().map(|(title, _)| ComparedCurve { title, points: Vec::new() });
        for run in runs {
            curves
                .iter_mut()
                .zip(run.curves.compared())
                .for_each(|(curve, (_, points))| curve.points.push(points));
        }
        let is_drawn = |curve: &ComparedCurve| curve.points.iter().any(|points| !points.is_empty());
        Self {
            runs: runs.iter().map(|run| run.name.clone()).collect(),
            settings: settings.collect(),
            curves: curves.into_iter().filter(is_drawn).collect(),
            suites: suites(runs),
        }
    }

    pub fn to_html(&self) -> String {
        let chart = |ComparedCurve { title, points }: &ComparedCurve| {
            Chart::of_lines(title, &Vec::from_iter(points.iter().map(Vec::as_slice)), &[])
        };
        let charts = Vec::from_iter(self.curves.iter().filter_map(chart));
        let Self { runs, settings, suites, .. } = self;
        super::render(
            include_str!("side_by_side.html"),
            context!(title => "Runs side by side", runs, settings, suites, charts),
        )
    }
}

fn suites(runs: &[RunRecord]) -> Vec<ComparedSuite> {
    let mut asked = BTreeMap::<_, Vec<Option<&Evaluation>>>::new();
    for (index, run) in runs.iter().enumerate() {
        for evaluation in &run.evaluations {
            let results = &evaluation.results;
            let Some(tuned) = &results.tuned else { continue };
            // A report of version 0.1 knows its questions only by their suite's name.
            let questions = if results.suite_id.is_empty() { &results.suite } else { &results.suite_id };
            let way = (questions, tuned.source.served.is_some(), tuned.source.temperature.to_bits());
            asked.entry(way).or_insert_with(|| vec![None; runs.len()])[index] = Some(evaluation);
        }
    }
    let compared =
        |((_, is_served, temperature), evaluations): ((_, bool, u32), Vec<Option<&Evaluation>>)| {
            let first_run = evaluations.iter().position(Option::is_some)?;
            let first = evaluations[first_run]?;
            let score = |(run, evaluation): (usize, &Option<&Evaluation>)| {
                let tuned = (*evaluation)?.results.tuned.as_ref()?;
                let comparison = (*evaluation)?.against(first).filter(|_| run != first_run);
                Some(ComparedScore { all: tuned.all, call_auc: tuned.decisions.call_auc, comparison })
            };
            let mut suite = first.results.suite.clone();
            suite.extend(is_served.then_some(", served"));
            suite.extend(
                (temperature != 0).then(|| format!(", at a temperature of {}", f32::from_bits(temperature))),
            );
            Some(ComparedSuite { suite, scores: evaluations.iter().enumerate().map(score).collect() })
        };
    let mut suites = Vec::from_iter(asked.into_iter().filter_map(compared));
    suites.sort_by(|a, b| a.suite.cmp(&b.suite));
    suites
}
