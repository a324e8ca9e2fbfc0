//! What `prepare`, and every command that prepares, says of the data.

use std::collections::BTreeMap;
use std::fmt;

use tooltune_data::{Augmentation, Overlap, Summary};
use tooltune_run::reports::{DataReport, Sharing};
use tooltune_run::text::{count, counted};

use super::terminal::printable;

const MOST_SOURCES_SHOWN: usize = 12;
const BAR_WIDTH: usize = 30;

pub fn text(report: &DataReport) -> String {
    let summary = &report.summary;
    let [kept, read, held_out] = [summary.rows_kept, summary.rows_read, summary.rows_held_out].map(count);
    let place =
        format!("{} {}", if report.reused { "reused from" } else { "stored in" }, report.dir.display());
    let lines = [sources(report), changes(report), sizes(report), overlaps(report), vec![place]].concat();
    let mut text = format!("Data: kept {kept} of {read} rows, and held {held_out} of those out");
    text.extend(lines.iter().map(|line| format!("\n  {line}")));
    text.extend(summary.advice.iter().map(|advice| format!("\nAdvice: {advice}")));
    printable(&text)
}

pub fn sharing(sharing: &Sharing) -> String {
    let steps = match sharing.steps {
        1 => "the first step stores".to_owned(),
        steps => format!("the first {steps} steps store"),
    };
    let [stored, trained] = [sharing.tokens_stored, sharing.tokens_trained].map(count);
    format!("{steps} {stored} tokens to train on {trained}, which is {:.1} for each", sharing.gain())
}

fn sources(report: &DataReport) -> Vec<String> {
    let sources = &report.summary.sources;
    let shown = if sources.len() > 1 { &sources[..sources.len().min(MOST_SOURCES_SHOWN)] } else { &[] };
    let mut lines = Vec::from_iter(shown.iter().map(|source| {
        let dropped =
            if source.dropped.is_empty() { String::new() } else { format!(" ({})", listed(&source.dropped)) };
        format!("{:>7} of {:<7} {}{dropped}", count(source.rows_kept), count(source.rows_read), source.source)
    }));
    let more = sources.len().saturating_sub(MOST_SOURCES_SHOWN);
    lines.extend((more > 0).then(|| format!("and {more} more files, which --json lists")));
    lines
}

fn changes(report: &DataReport) -> Vec<String> {
    let Summary { dropped, samples, repaired, augmented, added, pairs, unseen_tools, .. } = &report.summary;
    let mut lines = Vec::new();
    for (reason, &rows) in dropped {
        let sample = samples.iter().find(|row| row.reason == *reason);
        lines.extend(sample.map(|sample| format!("dropped {} as {reason}, such as {sample}", count(rows))));
    }
    lines.extend((!repaired.is_empty()).then(|| format!("repaired {}", listed(repaired))));
    lines.extend((!augmented.is_empty()).then(|| format!("augmented {}", listed(augmented))));
    lines.extend(added.iter().map(|kind| {
        let replies = match kind {
            Augmentation::ToolRemoved => "refusals",
            Augmentation::ValueWithheld => "questions back",
            _ => "plain answers",
        };
        format!("the data has few {replies}, so the {kind} examples were added; augment.{kind} = 0 leaves them out")
    }));
    lines.extend((*pairs > 0).then(|| format!("{} with a rejected answer", counted(*pairs, "example"))));
    lines.extend(
        (!unseen_tools.is_empty())
            .then(|| format!("kept {} out of training", counted(unseen_tools.len(), "tool"))),
    );
    lines
}

fn sizes(report: &DataReport) -> Vec<String> {
    let summary = &report.summary;
    let mut lines = vec![format!(
        "{}, {} tokens, {} of them learned; {}, {:.1}% full",
        counted(summary.examples, "example"),
        count(summary.tokens),
        count(summary.labelled_tokens),
        counted(summary.packs, "pack"),
        100.0 * summary.fill
    )];
    let tallest = summary.lengths.iter().map(|bucket| bucket.examples).max().unwrap_or(1);
    lines.extend(summary.lengths.iter().map(|bucket| {
        let bar = "█".repeat((BAR_WIDTH * bucket.examples).div_ceil(tallest));
        format!("  up to {:>6} tokens {:>7} {bar}", count(bucket.up_to), count(bucket.examples))
    }));
    lines.push(sharing(&report.sharing));
    lines.extend((summary.turns > 0).then(|| {
        let share = 100.0 * summary.turns_without_call as f64 / summary.turns as f64;
        format!("{share:.0}% of the {} with tools on offer get no call", counted(summary.turns, "request"))
    }));
    lines
}

fn overlaps(report: &DataReport) -> Vec<String> {
    report.overlap.iter().map(|(suite, found)| match found.first() {
            None => format!("no request of {suite} is in the training data"),
            Some(Overlap { source, row, .. }) => format!(
                "{} requests of {suite} are in the training data, as in {source}, row {row}: its score will flatter the model",
                count(found.len())
            ),
        }).collect()
}

fn listed(counts: &BTreeMap<impl fmt::Display, usize>) -> String {
    Vec::from_iter(counts.iter().map(|(name, &rows)| format!("{} {name}", count(rows)))).join(", ")
}
