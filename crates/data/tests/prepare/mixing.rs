//! Several sources, with limits, weights, configs and splits.

use serde_json::Value;
use tooltune_data::{Reason, Source, Split};

use crate::{Bench, Loaded, chat, jsonl};

fn file(bench: &Bench, name: &str, rows: usize) -> Source {
    let rows: Vec<Value> = (0..rows).map(|number| chat(&format!("{number}?"), name)).collect();
    bench.write(name, jsonl(&rows)).as_str().into()
}

fn count(loaded: &Loaded, name: &str, split: Split) -> usize {
    loaded.examples.iter().filter(|example| example.source.ends_with(name) && example.split == split).count()
}

#[test]
fn a_limit_and_a_weight_say_how_much_of_a_source_is_used() {
    let bench = Bench::new();
    let loaded = bench
        .mix(vec![
            Source { limit: Some(7), ..file(&bench, "limited", 20) },
            Source { weight: Some(0.25), ..file(&bench, "light", 20) },
            Source { weight: Some(2.5), ..file(&bench, "heavy", 10) },
        ])
        .unwrap();
    assert_eq!(["limited", "light", "heavy"].map(|name| count(&loaded, name, Split::Train)), [7, 5, 25]);
    assert_eq!(loaded.summary.dropped, [(Reason::NotSampled, 13 + 15)].into());
    assert!(
        loaded.examples[..7].iter().any(|example| example.row >= 7),
        "a limit draws from the whole source"
    );
    assert!(loaded.summary.advice.iter().all(|advice| !advice.contains("lost")));
}

#[test]
fn a_weight_never_repeats_a_held_out_row() {
    let mut bench = Bench::new();
    bench.options.holdout = 0.2;
    let loaded = bench.mix(vec![Source { weight: Some(3.0), ..file(&bench, "heavy", 10) }]).unwrap();
    assert_eq!(Split::ALL.map(|split| count(&loaded, "heavy", split)), [24, 2]);
}
