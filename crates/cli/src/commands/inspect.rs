use std::env;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tooltune_data::{DroppedRow, Example};

use crate::args::{Common, InspectArgs};
use crate::run_data;
use crate::ui::{self, printable};

const SHOWN_BY_DEFAULT: usize = 5;
/// The label that PyTorch's loss ignores.
const NOT_LEARNED: i64 = -100;

const GREEN: (&str, &str) = ("\x1b[1;32m", "\x1b[0m");
const BRACKETS: (&str, &str) = ("⟦", "⟧");

pub fn main(common: &Common, args: &InspectArgs) -> Result<()> {
    let config = common.load_config()?;
    let (_, prepared) = run_data::for_training(&config)?;
    let is_chosen = |source: &str| args.source.as_ref().is_none_or(|text| source.contains(text));
    let files: Vec<_> = prepared.summary.sources.iter().map(|file| file.source.as_str()).collect();
    ensure!(
        files.iter().any(|file| is_chosen(file)),
        "--source matches none of the files: {}",
        files.join(", ")
    );
    let is_chosen = |source: &str, row| is_chosen(source) && args.row.is_none_or(|wanted| wanted == row);

    let colour = io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let marks = if colour { GREEN } else { BRACKETS };
    let (limit, mut found) =
        (args.limit.unwrap_or(if common.json { usize::MAX } else { SHOWN_BY_DEFAULT }), 0);
    let mut show = |json: &dyn Fn() -> Value, text: &dyn Fn() -> String| {
        found += 1;
        match found <= limit {
            true if common.json => ui::print(json()),
            true => ui::print(text()),
            false => Ok(()),
        }
    };

    let only_dropped = args.dropped || args.reason.is_some();
    for example in prepared.examples()?.take_while(|_| !only_dropped) {
        let example = example?;
        let is_of_kind = args.split.is_none_or(|split| split == example.split)
            && !(args.augmented && example.augmented.is_empty());
        if is_of_kind && is_chosen(&example.source, example.row) {
            show(&|| to_json(&example), &|| highlighted(&example, marks))?;
        }
    }
    let with_dropped = only_dropped || args.row.is_some() && args.split.is_none() && !args.augmented;
    let dropped: usize = prepared.summary.dropped.values().sum();
    if !with_dropped && dropped > 0 {
        ui::warn(format_args!("{dropped} of the rows were dropped; --dropped shows them"));
    }
    for row in prepared.dropped()?.take_while(|_| with_dropped) {
        let row = row?;
        if args.reason.is_none_or(|reason| reason == row.reason) && is_chosen(&row.source, row.row) {
            show(&|| json!(row), &|| explained(&row))?;
        }
    }
    if common.json {
        return Ok(());
    }
    let (shown, more) = (limit.min(found), "--limit N shows more or fewer.");
    match only_dropped {
        _ if found == 0 => ui::print("No row is of the kind that was asked for."),
        true => ui::print(format_args!("{shown} of {found} dropped rows; {more}")),
        false => ui::print(format_args!(
            "{shown} of {found} examples; {more} The model learns {}text like this{}.",
            marks.0, marks.1
        )),
    }
}

fn explained(DroppedRow { source, row, line, reason, detail, content }: &DroppedRow) -> String {
    let line = line.map_or(String::new(), |line| format!(", line {line}"));
    let content = content.as_deref().unwrap_or_default().replace('\r', "");
    printable(&format!("--- {source}, row {row}{line} (dropped as {reason}): {detail}\n{content}\n"))
}

fn to_json(example: &Example) -> Value {
    let Example { source, row, split, augmented, text, ids, learned, .. } = example;
    let label = |(&id, &learned): (&u32, &bool)| if learned { id.into() } else { NOT_LEARNED };
    let labels: Vec<i64> = ids.iter().zip(learned).map(label).collect();
    json!({ "source": source, "row": row, "split": split, "augmented": augmented, "text": text, "ids": ids, "labels": labels })
}

fn highlighted(example: &Example, (open, close): (&str, &str)) -> String {
    let Example { source, row, split, augmented, text, ids, learned, learned_spans, .. } = example;
    let learned = learned.iter().filter(|&&learned| learned).count();
    let (source, split, tokens) = (printable(source), split.name(), ids.len());
    let augmented: String = augmented.iter().map(|how| format!(", {how}")).collect();
    let mut shown =
        format!("--- {source}, row {row} ({split}{augmented}): {tokens} tokens, {learned} learned\n");
    let mut done = 0;
    for span in learned_spans {
        let (before, inside) = (printable(&text[done..span.start]), printable(&text[span.clone()]));
        shown.extend([&before, open, &inside, close]);
        done = span.end;
    }
    shown + &printable(&text[done..]) + "\n"
}
