//! An evaluation's results, as a table.

use tooltune_eval::{Comparison, Decisions, Line, Results, Role, Scores, Tally};
use tooltune_run::reports::EvalReport;
use tooltune_run::text::counted;

use super::terminal::printable;

pub fn text(EvalReport { results, report }: &EvalReport) -> String {
    let asked =
        Vec::from_iter(Role::ALL.into_iter().filter_map(|role| Some((role.name(), results.scores(role)?))));
    let mut lines = vec![format!(
        "Right answers on {}, with 95% intervals (details in {})",
        printable(&results.suite),
        report.display()
    )];
    lines.extend(asked.iter().map(|(role, scores)| {
        format!("  {role} is {}; it missed {}", printable(&scores.model), misses(scores))
    }));
    lines.push(String::new());
    lines.extend(table(results, asked.iter().map(|(role, _)| *role)));
    lines.extend(
        results
            .left_out
            .iter()
            .map(|(reason, &rows)| format!("  left out: {} as {reason}", counted(rows, "row"))),
    );
    if let Some(clusters) = results.clusters.filter(|&clusters| clusters < results.lines[0].total) {
        lines.push(format!(
            "  Intervals and tests count {}, each of one phrasing, request or conversation.",
            counted(clusters, "cluster")
        ));
    }
    lines.extend(asked.iter().flat_map(|(role, scores)| decisions(role, &scores.decisions)));
    lines.join("\n")
}

/// A warning if the tuned model got fewer questions right than its base.
pub fn regression(results: &Results) -> Option<String> {
    let change = results.comparison.filter(|change| change.lost > change.gained)?;
    let finding = match change.significant {
        true => "is worse than its base",
        false => "scored below its base, though that could be chance",
    };
    Some(format!(
        "the tuned model {finding}: it lost {} and gained {} ({}). Serve the base (`tune export --base`), or train \
         with a lower train.lr or on data that is closer to these questions",
        counted(change.lost, "question"),
        change.gained,
        change.shown_p()
    ))
}

fn misses(scores: &Scores) -> String {
    let misses = Vec::from_iter(scores.misses.iter().map(|(miss, count)| format!("{count} {miss}")));
    if misses.is_empty() { "nothing".to_owned() } else { misses.join(", ") }
}

fn table<'a>(results: &Results, roles: impl Iterator<Item = &'a str>) -> Vec<String> {
    let name = |line: &Line| printable(&line.name).replace('\n', " ");
    let width = results.lines.iter().map(|line| name(line).chars().count()).max().unwrap_or(0);
    let headings: String = roles.map(|role| format!("  {role:>6}{:10}", "")).collect();
    let change = if results.comparison.is_some() { "  change" } else { "" };
    let header = format!("  {:width$}  questions{headings}{change}", "");
    let rows = results.lines.iter().map(|line| {
        let scores: String =
            [line.base, line.tuned].iter().flatten().map(|tally| format!("  {:16}", cell(tally))).collect();
        let change = line.comparison.map(|comparison| format!("  {}", self::change(&comparison)));
        format!("  {:width$}  {:9}{scores}{}", name(line), line.total, change.unwrap_or_default())
    });
    [header].into_iter().chain(rows).map(|row| row.trim_end().to_owned()).collect()
}

pub fn change(change: &Comparison) -> String {
    format!("{}: +{} -{}, {}", change.verdict(), change.gained, change.lost, change.shown_p())
}

/// The confusion between the kinds of reply.
fn decisions(role: &str, Decisions { confusion, call_auc }: &Decisions) -> Vec<String> {
    let line = |name: &str, cells: [String; 5]| {
        format!("  {name:22}{}", cells.map(|cell| format!("{cell:>11}")).concat())
    };
    let rows = Decisions::EXPECTED.into_iter().filter_map(|expected| {
        let given = confusion.get(expected)?;
        let counts = Decisions::GIVEN.map(|kind| given.get(kind).map_or("-".into(), usize::to_string));
        Some(line(&format!("  {expected} expected"), counts))
    });
    let area = call_auc.map(|area| format!("    its probability of calling has an AUC of {area:.3}"));
    [String::new(), line(&format!("{role} gave"), Decisions::GIVEN.map(String::from))]
        .into_iter()
        .chain(rows)
        .chain(area)
        .collect()
}

pub fn cell(tally: &Tally) -> String {
    let [accuracy, low, high] =
        [tally.accuracy, tally.interval[0], tally.interval[1]].map(|share| 100.0 * share);
    format!("{accuracy:5.1}% ({low:.0}-{high:.0})")
}
