//! `README.md` beside an export: what the model was made from, how, and how well it does.

use anyhow::Result;
use serde_json::Value;
use tooltune_eval::{Results, Scores};

use crate::config::Config;
use crate::folder::adapter::{Origin, StoredAdapter};
use crate::folder::local_paths::LocalPaths;
use crate::folder::report_page::ReportPage;
use crate::model::base::BaseModel;

const TAGS: &str = "pipeline_tag: text-generation\ntags: [function-calling, lora]\n";

pub fn text(
    config: &Config,
    model: &BaseModel,
    adapter: &StoredAdapter,
    is_merged: bool,
    licence: &str,
) -> Result<String> {
    let mut card = String::from("---\n");
    if model.revision().is_some() {
        card += &format!("base_model: {}\n", Value::from(&*model.name));
    }
    card += &format!("{TAGS}---\n\n# A model that calls tools\n\n");
    let revision = model.revision().map_or(String::new(), |commit| format!(" at `{commit}`"));
    card += &format!(
        "LoRA adapters {} {}{revision}, with the `{}` prompt format{}.\n",
        if is_merged { "merged into" } else { "for" },
        code(&model.name),
        model.format,
        if model.format.thinks() { " and thinking on" } else { "" }
    );
    if let Some(step) = adapter.step() {
        card += &format!("This is the checkpoint of step {step}.\n");
    }
    if adapter.origin == Origin::Elsewhere {
        card += "The adapters were not trained by `tune`, so their data and settings are not on record.\n";
    } else {
        let evaluations = ReportPage(config).evaluations_of(adapter)?;
        card +=
            &(training(config) + &scores(&Vec::from_iter(evaluations.into_iter().map(|one| one.results))));
    }
    Ok(format!("{}\n## Licence\n\n{}", LocalPaths::of(config).shorten(&card), block(licence)))
}

fn training(config: &Config) -> String {
    let source = |source: &tooltune_data::Source| {
        let commit = config.resolved.data_revisions.get(&source.spec());
        format!(
            "- {}{}\n",
            code(&source.source),
            commit.map_or(String::new(), |commit| format!(" at {}", code(commit)))
        )
    };
    let sources: String = config.data.sources.iter().map(source).collect();
    format!(
        "\n## Data\n\n{sources}\n## Settings\n\n{}",
        block(&config.values.in_effect().fixed().to_table().to_string())
    )
}

fn scores(all: &[Results]) -> String {
    let cell = |scores: &Option<Scores>| match scores {
        Some(Scores { all, .. }) => format!(
            "{} of {} ({:.0} to {:.0}%)",
            all.correct,
            all.total,
            100.0 * all.interval[0],
            100.0 * all.interval[1]
        ),
        None => "not asked".to_owned(),
    };
    let row = |results: &Results| {
        let tuned = results.tuned.as_ref();
        let served = tuned.filter(|scores| scores.source.served.is_some());
        let mut asked = served
            .map_or("in `tune`'s engine".to_owned(), |scores| format!("served as {}", code(&scores.model)));
        let temperature = tuned.map_or(0.0, |scores| scores.source.temperature);
        asked.extend((temperature > 0.0).then(|| format!(", at a temperature of {temperature}")));
        let mut suite = code(&results.suite);
        suite
            .extend((results.trained_on > 0).then(|| format!(", {} of them trained on", results.trained_on)));
        let left_out: usize = results.left_out.values().sum();
        suite.extend((left_out > 0).then(|| format!(", {left_out} of its rows left out")));
        format!("| {suite} | {asked} | {} | {} |\n", cell(&results.base), cell(&results.tuned))
    };
    let rows: String = all.iter().map(row).collect();
    if rows.is_empty() {
        return "\n## Scores\n\nNone yet: run `tune eval`, and export again.\n".to_owned();
    }
    format!(
        "\n## Scores\n\nRight answers by `tune eval`, with 95% intervals.\n\n| Suite | Asked | Base | Tuned |\n|---|---|---|---|\n{rows}"
    )
}

/// A name as a code span, escaped so that it is safe in a table too.
fn code(name: &str) -> String {
    format!("`{}`", name.replace('`', "'").replace('|', "\\|").replace(['\n', '\r'], " "))
}

/// A code block by indentation, which no text in it can close.
fn block(text: &str) -> String {
    text.lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| format!("    {line}").trim_end().to_owned() + "\n")
        .collect()
}
