use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tooltune_run::{Host, Run};

use crate::args::{Common, InspectArgs};
use crate::view::examples::{explained, highlighted, marked, to_json};
use crate::view::terminal;

const SHOWN_BY_DEFAULT: usize = 5;

pub fn main(common: &Common, args: &InspectArgs, host: Host) -> Result<()> {
    let prepared = Run::open(&common.source()?, host)?.data()?;
    let is_chosen = |source: &str| args.source.as_ref().is_none_or(|text| source.contains(text));
    let files: Vec<_> = prepared.summary.sources.iter().map(|file| file.source.as_str()).collect();
    ensure!(
        files.iter().any(|file| is_chosen(file)),
        "--source matches none of the files: {}",
        files.join(", ")
    );
    let is_chosen = |source: &str, row| is_chosen(source) && args.row.is_none_or(|wanted| wanted == row);

    let (limit, mut found) =
        (args.limit.unwrap_or(if common.json { usize::MAX } else { SHOWN_BY_DEFAULT }), 0);
    let mut show = |json: &dyn Fn() -> Value, text: &dyn Fn() -> String| {
        found += 1;
        match found <= limit {
            true if common.json => terminal::print(json()),
            true => terminal::print(text()),
            false => Ok(()),
        }
    };

    let only_dropped = args.dropped || args.reason.is_some();
    for example in prepared.examples()?.take_while(|_| !only_dropped) {
        let example = example?;
        let is_of_kind = args.split.is_none_or(|split| split == example.split)
            && !(args.augmented && example.augmented.is_empty());
        if is_of_kind && is_chosen(&example.source, example.row) {
            show(&|| to_json(&example), &|| highlighted(&example))?;
        }
    }
    let with_dropped = only_dropped || args.row.is_some() && args.split.is_none() && !args.augmented;
    let dropped: usize = prepared.summary.dropped.values().sum();
    if !with_dropped && dropped > 0 {
        terminal::warn(format_args!("{dropped} of the rows were dropped; --dropped shows them"));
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
        _ if found == 0 => terminal::print("No row is of the kind that was asked for."),
        true => terminal::print(format_args!("{shown} of {found} dropped rows; {more}")),
        false => terminal::print(format_args!(
            "{shown} of {found} examples; {more} The model learns {}.",
            marked("text like this")
        )),
    }
}
