use std::env;
use std::io::{self, IsTerminal};

use anyhow::Result;
use serde_json::{Value, json};
use tooltune_data::Example;

use super::prepare::prepare;
use crate::args::{Common, InspectArgs};
use crate::ui::{self, printable};

const SHOWN_BY_DEFAULT: usize = 5;
/// The label that PyTorch's loss ignores.
const NOT_LEARNED: i64 = -100;

const GREEN: (&str, &str) = ("\x1b[1;32m", "\x1b[0m");
const BRACKETS: (&str, &str) = ("⟦", "⟧");

pub fn main(common: &Common, args: &InspectArgs) -> Result<()> {
    let config = common.load_config()?;
    let examples = prepare(&config, &config.resolved)?.1.examples;
    if common.json {
        let mut shown = examples.iter().take(args.limit.unwrap_or(usize::MAX));
        return shown.try_for_each(|example| ui::print(to_json(example)));
    }

    let colour = io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let marks = if colour { GREEN } else { BRACKETS };
    let limit = args.limit.unwrap_or(SHOWN_BY_DEFAULT).min(examples.len());
    for example in &examples[..limit] {
        ui::print(highlighted(example, marks))?;
    }
    ui::print(format_args!(
        "{limit} of {} examples; --limit N shows more or fewer. The model learns {}text like this{}.",
        examples.len(),
        marks.0,
        marks.1
    ))
}

fn to_json(example: &Example) -> Value {
    let Example { source, row, split, text, ids, learned, .. } = example;
    let label = |(&id, &learned): (&u32, &bool)| if learned { id.into() } else { NOT_LEARNED };
    let labels: Vec<i64> = ids.iter().zip(learned).map(label).collect();
    json!({ "source": source, "row": row, "split": split, "text": text, "ids": ids, "labels": labels })
}

fn highlighted(example: &Example, (open, close): (&str, &str)) -> String {
    let Example { source, row, split, text, ids, learned, learned_spans } = example;
    let learned = learned.iter().filter(|&&learned| learned).count();
    let (source, split, tokens) = (printable(source), split.name(), ids.len());
    let mut shown = format!("--- {source}, row {row} ({split}): {tokens} tokens, {learned} learned\n");
    let mut done = 0;
    for span in learned_spans {
        let (before, inside) = (printable(&text[done..span.start]), printable(&text[span.clone()]));
        shown.extend([&before, open, &inside, close]);
        done = span.end;
    }
    shown + &printable(&text[done..]) + "\n"
}
