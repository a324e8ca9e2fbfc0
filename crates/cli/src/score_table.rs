//! An evaluation's results, for the terminal.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use tooltune_eval::{Line, Results, Role, Tally};

use crate::ui::{counted, printable};

#[derive(Serialize)]
pub struct ScoreTable {
    #[serde(flatten)]
    pub results: Results,
    pub report: PathBuf,
}

fn shown(tally: &Tally) -> String {
    let [accuracy, low, high] =
        [tally.accuracy, tally.interval[0], tally.interval[1]].map(|share| 100.0 * share);
    format!("{accuracy:5.1}% ({low:.0}-{high:.0})")
}

impl fmt::Display for ScoreTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let results = &self.results;
        let asked: Vec<_> =
            Role::ALL.into_iter().filter_map(|role| Some((role.name(), results.scores(role)?))).collect();
        writeln!(
            f,
            "Right answers on {}, with 95% intervals (details in {})",
            printable(&results.suite),
            self.report.display()
        )?;
        for (role, scores) in &asked {
            let misses: Vec<_> =
                scores.misses.iter().map(|(miss, count)| format!("{count} {miss}")).collect();
            let misses = if misses.is_empty() { "nothing".to_owned() } else { misses.join(", ") };
            writeln!(f, "  {role} is {}; it missed {misses}", printable(&scores.model))?;
        }

        let name = |line: &Line| printable(&line.name).replace('\n', " ");
        let width = results.lines.iter().map(|line| name(line).chars().count()).max().unwrap_or(0);
        let headings: String = asked.iter().map(|(role, _)| format!("  {role:>6}{:10}", "")).collect();
        let change = if results.comparison.is_some() { "  change" } else { "" };
        f.write_str(format!("\n  {:width$}  questions{headings}{change}", "").trim_end())?;
        for line in &results.lines {
            let scores: String = [line.base, line.tuned]
                .iter()
                .flatten()
                .map(|tally| format!("  {:16}", shown(tally)))
                .collect();
            let change = line.comparison.map(|change| {
                format!("  {}: +{} -{}, {}", change.verdict(), change.gained, change.lost, change.shown_p())
            });
            f.write_str(
                format!("\n  {:width$}  {:9}{scores}{}", name(line), line.total, change.unwrap_or_default())
                    .trim_end(),
            )?;
        }
        for (reason, rows) in &results.left_out {
            write!(f, "\n  left out: {} as {reason}", counted(*rows, "row"))?;
        }
        if let Some(clusters) = results.clusters.filter(|&clusters| clusters < results.lines[0].total) {
            write!(
                f,
                "\n  Intervals and tests count {}, each of one phrasing, request or conversation.",
                counted(clusters, "cluster")
            )?;
        }
        Ok(())
    }
}
