//! Runs side by side, a column each.

use console::{Alignment, measure_text_width, pad_str};
use tooltune_eval::{ComparedCurve, ComparedScore, ComparedSuite, SideBySide};

use super::scores;
use super::terminal::printable;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_BARS: usize = 16;
const NOTHING: &str = "-";

pub fn text(SideBySide { runs, settings, curves, suites }: &SideBySide) -> String {
    let mut rows = vec![row("", runs.iter().cloned().map(Some))];
    rows.extend(settings.iter().map(|(key, values)| row(key, values.iter().cloned())));
    rows.push(Vec::new());
    rows.extend(curves.iter().map(curve));
    rows.extend(suites.iter().flat_map(suite));

    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max()
    };
    let widths = Vec::from_iter((0..).map_while(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    let mut lines = Vec::from_iter(rows.iter().map(line));
    let is_unasked = suites.is_empty() || suites.iter().flat_map(|suite| &suite.scores).any(Option::is_none);
    lines.extend(
        is_unasked
            .then(|| "\n`tune eval --run DIR --suite SUITE` gives a run the scores that it lacks.".into()),
    );
    lines.join("\n")
}

fn row(name: &str, cells: impl Iterator<Item = Option<String>>) -> Vec<String> {
    let cells = cells.map(|cell| cell.unwrap_or(NOTHING.into()));
    [name.to_owned()]
        .into_iter()
        .chain(cells)
        .map(|cell| printable(&cell).replace(['\n', '\t'], " "))
        .collect()
}

/// Each run's last value, and its course on a scale that all runs share.
fn curve(ComparedCurve { title, points }: &ComparedCurve) -> Vec<String> {
    let highest = points.iter().flatten().map(|point| point.1).fold(f64::MIN_POSITIVE, f64::max);
    let sparkline = |points: &Vec<(f64, f64)>| {
        let (step, last) = points.last()?;
        let bars = points.chunks(points.len().div_ceil(MOST_BARS)).map(|part| {
            let mean = part.iter().map(|point| point.1).sum::<f64>() / part.len() as f64;
            BARS[((mean / highest * BARS.len() as f64) as usize).min(BARS.len() - 1)]
        });
        Some(format!("{} {last:.3} at step {step:.0}", String::from_iter(bars)))
    };
    row(title, points.iter().map(sparkline))
}

fn suite(ComparedSuite { suite, scores }: &ComparedSuite) -> [Vec<String>; 4] {
    let of = |name, cell: fn(&ComparedScore) -> Option<String>| {
        row(name, scores.iter().map(|score| cell(score.as_ref()?)))
    };
    [
        Vec::new(),
        of(suite, |score| Some(scores::cell(&score.all).trim().to_owned())),
        of("  against the first", |score| score.comparison.as_ref().map(scores::change)),
        of("  AUC of calling", |score| score.call_auc.map(|area| format!("{area:.3}"))),
    ]
}
