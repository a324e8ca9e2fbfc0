//! Warnings about prepared data, each with what to do about it.

use std::collections::BTreeSet;

use tooltune_chat::{Format, Server};

use crate::build::record::{PlannedExample, Record, RowStats};
use crate::{Augmentation, Options, Reason, SourceSummary, Summary};

const MOST_TOOLS_NAMED: usize = 8;

pub(crate) fn of(
    summary: &Summary,
    records: &[Record],
    examples: &[PlannedExample],
    options: &Options,
) -> Vec<String> {
    let mut advice: Vec<_> = summary.sources.iter().filter_map(heavy_loss).collect();
    let share = |part: usize, whole: usize| part as f64 / whole as f64;
    let too_long = summary.dropped.get(&Reason::TooLong).copied().unwrap_or(0);
    let without_call = share(summary.turns_without_call, summary.turns);
    let wants_holdout = options.eval_sources.is_empty() && options.holdout > 0.0;
    let own_tools = summary.augmented.get(&Augmentation::OwnTools).copied().unwrap_or(0);
    let unhealthy = [
            (!examples.iter().any(|example| example.size.offers_tools), "No example offers a tool, so the model will learn nothing about calling one.".into()),
            (
                without_call < 0.1,
                format!(
                    "{:.0}% of the requests get no call. That is too few: the model may learn to call a tool for everything. \
                     Add some, or set augment.tool_removed, which adds them in English.",
                    100.0 * without_call
                ),
            ),
            (
                without_call > 0.8,
                format!("{:.0}% of the requests get no call, so the model may learn to avoid its tools.", 100.0 * without_call),
            ),
            (
                share(too_long, summary.rows_read) > 0.05,
                format!("{too_long} rows are over {} tokens. A higher data.max_example_len keeps them.", options.longest_example()),
            ),
            (
                summary.fill < 0.8 && summary.packs >= 10,
                format!(
                    "The packs are only {:.0}% full, so steps differ in size. Raise data.max_len, or set train.examples_per_step.",
                    100.0 * summary.fill
                ),
            ),
            (
                wants_holdout && summary.rows_held_out == 0,
                "No row is held out, since the rows are too few or too alike. Raise data.holdout, or set data.eval_sources.".into(),
            ),
            (
                options.format.thinks() && !examples.iter().any(|example| example.size.teaches_reasoning),
                "model.thinking is on, but no reply has reasoning, so the model will learn to skip it.".into(),
            ),
            (
                own_tools > 0,
                format!("{own_tools} examples call tools that augment.prompt lacks, which were added to its list."),
            ),
        ];
    advice
        .extend(unhealthy.into_iter().filter_map(|(applies, text): (bool, String)| applies.then_some(text)));
    advice.extend(unchecked_calls(records).into_iter().chain(unserved_schemas(records, options.server)));
    advice.extend(hidden_parameters(records, options.format));
    let changed = records.iter().filter_map(Record::kept).flat_map(|stats| &stats.changed_by_client);
    advice.extend(python_client_advice(changed.map(String::as_str)));
    advice
}

fn heavy_loss(source: &SourceSummary) -> Option<String> {
    let losses = || source.dropped.iter().filter(|&(&reason, _)| reason != Reason::NotSampled);
    let lost = losses().map(|(_, rows)| rows).sum::<usize>();
    let (reason, _) = losses().max_by_key(|&(_, rows)| rows)?;
    (2 * lost > source.rows_read).then(|| {
            let SourceSummary { source, rows_read, .. } = source;
            format!("{source} lost over half its rows: {lost} of {rows_read}. With this config, `tune inspect --reason {reason}` shows most of them.")
        })
}

/// The number of kept rows for which `note` gives a text, the first such text, and the place of its row.
fn noted<'a>(records: &'a [Record], note: fn(&RowStats) -> Option<&str>) -> Option<(usize, &'a str, String)> {
    let mut rows = records.iter().filter_map(|record| Some((record, note(record.kept()?)?)));
    let (first, note) = rows.next()?;
    Some((1 + rows.count(), note, first.place()))
}

fn unchecked_calls(records: &[Record]) -> Option<String> {
    let (rows, tool, place) = noted(records, |stats| stats.unchecked.as_deref())?;
    Some(format!(
        "{rows} of the rows call a tool whose parameters are no valid JSON Schema, so only the names of its arguments \
         were checked. The first is {tool}, in {place}."
    ))
}

fn hidden_parameters(records: &[Record], format: Format) -> Option<String> {
    let (rows, parameter, place) = noted(records, |stats| stats.hidden.as_deref())?;
    Some(format!(
        "{rows} of the rows offer a tool with a parameter that {}'s format hides from the model, because of its name. \
         The first is {parameter}, in {place}. Rename it, in the data and in your client.",
        format.title()
    ))
}

fn unserved_schemas(records: &[Record], server: Server) -> Option<String> {
    let (rows, keyword, place) = noted(records, |stats| stats.unserved.as_deref())?;
    Some(match server {
        Server::Ollama => format!(
            "{rows} of the rows offer a tool whose schema Ollama partly hides from the model: it drops {keyword}, in {place}. \
             `tune tools import FILE --out tools.json` inlines such schemas; use its tools in the data and in your client."
        ),
        Server::LlamaServer => format!(
            "{rows} of the rows offer a tool for which llama-server refuses every request: {keyword}, in {place}, \
             must start with ^ and end with $."
        ),
    })
}

/// Advice that names `tools`, which Ollama's Python client would change. `None` if there are none.
pub fn python_client_advice<'a>(tools: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let tools = BTreeSet::from_iter(tools);
    let named =
        Vec::from_iter(tools.iter().take(MOST_TOOLS_NAMED).map(|name| format!("`{name:.64}`"))).join(", ");
    let more = if tools.len() > MOST_TOOLS_NAMED {
        format!(" and {} more", tools.len() - MOST_TOOLS_NAMED)
    } else {
        String::new()
    };
    (!tools.is_empty()).then(|| {
        format!(
            "Ollama's Python client would change {named}{more}: it strips nested `properties` and `anyOf`, and adds a missing \
             `type`. If you use it, train on the tools that `tune tools import FILE --client ollama-python --out tools.json` writes."
        )
    })
}
