//! When the store is reused, and when it is not.

use std::collections::HashSet;
use std::{fs, thread};

use serde_json::json;
use tooltune_data::{DataError, Options};

use crate::{Bench, chat, jsonl};

#[test]
fn a_reused_store_gives_all_that_was_made() {
    let mut bench = Bench::new();
    (bench.options.holdout, bench.options.max_len) = (0.1, 300);
    let mut rows: Vec<_> = (0..1500).map(|number| chat(&format!("{number}?"), "é")).collect();
    rows.push(json!({}));
    let loaded = bench.rows(&rows).unwrap();
    let stored = bench.rows(&rows).unwrap();
    assert_eq!((loaded.store.reused, stored.store.reused), (false, true));
    assert_eq!(loaded.store.dir, bench.options.root.join(&loaded.store.fingerprint));
    assert_eq!(
        (stored.examples, stored.store.packs, stored.summary, stored.dropped),
        (loaded.examples, loaded.store.packs, loaded.summary, loaded.dropped)
    );
}

#[test]
fn each_input_changes_the_fingerprint() {
    let mut bench = Bench::new();
    let mut seen = HashSet::new();
    let mut assert_new = |bench: &Bench, answer| {
        let prepared = bench.rows(&[chat("Hi.", answer), chat("Bye.", "Bye.")]).unwrap();
        assert!(!prepared.store.reused && seen.insert(prepared.store.fingerprint));
    };
    assert_new(&bench, "Hello!");
    assert_new(&bench, "Hello.");
    let changes: [fn(&mut Options); 11] = [
        |options| options.max_len = 99,
        |options| options.max_example_len = Some(200),
        |options| options.holdout = 0.5,
        |options| options.seed = 1,
        |options| options.holdout_by = tooltune_data::HoldoutBy::Tool,
        |options| options.dedupe = true,
        |options| options.ignore_keys = vec!["notes".into()],
        |options| options.augment.rename = 0.5,
        |options| options.augment.max_tools = 9,
        |options| (options.max_len, options.augment.prompt) = (100_000, Some("builtin:agent".into())),
        |options| options.eval_sources = vec!["builtin:smoke".into()],
    ];
    for change in changes {
        change(&mut bench.options);
        assert_new(&bench, "Hello.");
    }
    bench.edit_tokenizer(|tokenizer| tokenizer["normalizer"] = json!(null));
    assert_new(&bench, "Hello.");
}

#[test]
fn a_damaged_store_is_made_again() {
    let bench = Bench::new();
    let loaded = bench.source("builtin:smoke").unwrap();
    let table = loaded.store.dir.join("examples.parquet");
    let manifest = loaded.store.dir.join("manifest.json");
    let mut flipped = fs::read(&table).unwrap();
    flipped[2000] ^= 1;
    for (path, content) in
        [(&table, Some(flipped)), (&table, None), (&manifest, Some(b"{".into())), (&manifest, None)]
    {
        content.map_or_else(|| fs::remove_file(path), |content| fs::write(path, content)).unwrap();
        let again = bench.source("builtin:smoke").unwrap();
        assert!(!again.store.reused && again.examples == loaded.examples);
    }
    assert!(bench.source("builtin:smoke").unwrap().store.reused);
    assert_eq!(fs::read_dir(&bench.options.root).unwrap().count(), 1, "no temporary folder is left");
}

#[test]
fn a_newer_store_is_refused_and_left_alone() {
    let bench = Bench::new();
    let manifest = bench.source("builtin:smoke").unwrap().store.dir.join("manifest.json");
    fs::write(&manifest, r#"{"version": 2}"#).unwrap();
    assert!(matches!(bench.source("builtin:smoke"), Err(DataError::NewerStore { found: 2, .. })));
    assert_eq!(fs::read_to_string(manifest).unwrap(), r#"{"version": 2}"#);
}

#[test]
fn runs_that_prepare_at_once_share_one_store() {
    let bench = Bench::new();
    let source = bench.write("rows.jsonl", jsonl(&[chat("Hi.", "Hello.")]));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| bench.source(&source).unwrap());
        }
    });
    assert!(bench.source(&source).unwrap().store.reused);
    assert_eq!(fs::read_dir(&bench.options.root).unwrap().count(), 1);
}
