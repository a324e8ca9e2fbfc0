//! Prepared examples with their loss masks, and dropped rows.

use serde_json::{Value, json};
use tooltune_data::{DroppedRow, Example};

use super::terminal::printable;

/// The label that PyTorch's loss ignores.
const IGNORE_INDEX: i64 = -100;

/// Marks text that has labels: in green, or in brackets where there is no colour.
pub fn marked(text: &str) -> String {
    if console::colors_enabled() {
        console::style(text).green().bold().to_string()
    } else {
        format!("⟦{text}⟧")
    }
}

pub fn explained(DroppedRow { source, row, line, reason, detail, content }: &DroppedRow) -> String {
    let line = line.map_or(String::new(), |line| format!(", line {line}"));
    let content = content.as_deref().unwrap_or_default().replace('\r', "");
    printable(&format!("--- {source}, row {row}{line} (dropped as {reason}): {detail}\n{content}\n"))
}

pub fn to_json(example: &Example) -> Value {
    let Example { source, row, split, augmented, text, ids, loss_mask, .. } = example;
    let label = |(&id, &is_label): (&u32, &bool)| if is_label { id.into() } else { IGNORE_INDEX };
    let labels: Vec<i64> = ids.iter().zip(loss_mask).map(label).collect();
    json!({ "source": source, "row": row, "split": split, "augmented": augmented, "text": text, "ids": ids, "labels": labels, "rejected": rejected_messages(example) })
}

pub fn highlighted(example: &Example) -> String {
    let Example { source, row, split, augmented, text, ids, loss_mask, label_spans, .. } = example;
    let labels = loss_mask.iter().filter(|&&is_label| is_label).count();
    let (source, split, tokens) = (printable(source), split.name(), ids.len());
    let augmented: String = augmented.iter().map(|how| format!(", {how}")).collect();
    let mut shown =
        format!("--- {source}, row {row} ({split}{augmented}): {tokens} tokens, {labels} learned\n");
    let mut done = 0;
    for span in label_spans {
        let (before, inside) = (printable(&text[done..span.start]), printable(&text[span.clone()]));
        shown.extend([before, marked(&inside)]);
        done = span.end;
    }
    let rejected = rejected_messages(example)
        .map(|messages| format!("rejected: {}\n", printable(&messages.to_string())));
    shown + &printable(&text[done..]) + "\n" + &rejected.unwrap_or_default()
}

fn rejected_messages(example: &Example) -> Option<Value> {
    Some(example.rejected.as_ref()?.parse::<Value>().ok()?["messages"].take())
}
