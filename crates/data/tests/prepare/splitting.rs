//! Duplicates, the holdout and the packs.

use serde_json::{Value, json};
use tooltune_data::{HoldoutBy, Reason, Split};

use crate::{Bench, Loaded, chat, jsonl, say};

fn numbered(count: usize) -> Vec<Value> {
    (0..count).map(|number| chat(&format!("Say {number}."), "No.")).collect()
}

fn held_out(prepared: &Loaded) -> Vec<&str> {
    let examples = prepared.examples.iter().filter(|example| example.split == Split::Holdout);
    let mut texts: Vec<_> = examples.map(|example| example.text.as_str()).collect();
    texts.sort_unstable();
    texts
}

#[test]
fn the_holdout_follows_the_seed_and_is_in_no_pack() {
    let mut bench = Bench::new();
    (bench.options.holdout, bench.options.max_len) = (0.1, 100);
    let mut rows = numbered(100);
    let prepared = bench.rows(&rows).unwrap();
    assert_eq!((held_out(&prepared).len(), prepared.summary.rows_kept), (10, 100));
    let mut packed = prepared.store.packs.concat();
    packed.sort_unstable();
    assert_eq!(
        packed,
        Vec::from_iter((0..100).filter(|&index| prepared.examples[index].split == Split::Train))
    );

    rows.reverse();
    assert_eq!(held_out(&bench.rows(&rows).unwrap()), held_out(&prepared));
    bench.options.seed = 1;
    assert_ne!(held_out(&bench.rows(&rows).unwrap()), held_out(&prepared));
}

#[test]
fn something_is_always_left_to_train_on() {
    let mut bench = Bench::new();
    bench.options.holdout = 0.99;
    assert_eq!(bench.rows(&numbered(3)).unwrap().store.packs.concat().len(), 1);
    for share in [1.0, -0.1, f64::NAN] {
        bench.options.holdout = share;
        assert!(bench.rows(&numbered(3)).unwrap_err().to_string().starts_with("data.holdout"));
    }
}

#[test]
fn eval_sources_replace_the_share_and_are_not_trained_on() {
    let mut bench = Bench::new();
    (bench.options.holdout, bench.options.dedupe) = (0.5, true);
    bench.options.eval_sources = vec![bench.write("eval.jsonl", jsonl(&numbered(1))).as_str().into()];
    let prepared = bench.rows(&numbered(3)).unwrap();
    let places: Vec<_> = prepared.examples.iter().map(|example| (example.row, example.split)).collect();
    assert_eq!(places, [(1, Split::Train), (2, Split::Train), (0, Split::Holdout)]);

    bench.write("eval.jsonl", "{}\n");
    assert!(bench.rows(&numbered(3)).unwrap_err().to_string().starts_with("data.eval_sources"));
}

#[test]
fn duplicates_are_dropped_only_when_asked() {
    let mut bench = Bench::new();
    let rows = [chat("Hi.", "Hello."), chat("Hi.", "Hey."), chat("Hi.", "\nHello.")];
    assert_eq!(bench.rows(&rows).unwrap().summary.rows_kept, 3);
    bench.options.dedupe = true;
    let [dropped] = &bench.rows(&rows).unwrap().dropped[..] else { panic!() };
    assert_eq!((dropped.row, dropped.reason), (2, Reason::Duplicate));
    assert!(dropped.detail.starts_with("the same as row 0 of"));
}

#[test]
fn a_row_that_is_only_the_opening_of_another_is_dropped() {
    let mut bench = Bench::new();
    bench.options.dedupe = true;
    let longer = json!({"messages": [say("user", "Hi."), say("assistant", "Hello."), say("user", "Bye."), say("assistant", "Bye.")]});
    let [dropped] = &bench.rows(&[chat("Hi.", "Hello."), chat("Hi.", "Hello"), longer]).unwrap().dropped[..]
    else {
        panic!()
    };
    assert_eq!((dropped.row, dropped.reason), (0, Reason::Opening));
}

/// A row of thirty words that no other `family` has, of which each `copy` changes one.
fn near_copy(family: usize, copy: usize) -> Value {
    let word = |place| if place == 5 * copy { "other".to_owned() } else { format!("w{family}x{place}") };
    chat(&Vec::from_iter((0..30).map(word)).join(" "), &format!("Answer {copy}."))
}

#[test]
fn near_copies_are_never_on_both_sides() {
    let mut bench = Bench::new();
    (bench.options.holdout, bench.options.dedupe) = (0.3, true);
    let rows: Vec<_> = (0..300).map(|row| near_copy(row / 3, row % 3)).collect();
    let prepared = bench.rows(&rows).unwrap();
    assert_eq!((prepared.summary.rows_kept, prepared.summary.rows_held_out), (300, 90));
    assert!(
        prepared
            .examples
            .chunks(3)
            .all(|family| family.iter().all(|example| example.split == family[0].split))
    );

    bench.options.eval_sources = vec![bench.write("eval.jsonl", jsonl(&[near_copy(7, 4)])).as_str().into()];
    let leaks = bench.rows(&rows).unwrap().dropped;
    assert_eq!(
        Vec::from_iter(leaks.iter().map(|leak| (leak.row, leak.reason))),
        [21, 22, 23].map(|row| (row, Reason::Leak))
    );
}

#[test]
fn a_holdout_by_tool_calls_tools_that_training_never_shows() {
    let mut bench = Bench::new();
    (bench.options.holdout, bench.options.holdout_by) = (0.1, HoldoutBy::Tool);
    (bench.options.augment.distractors, bench.options.augment.max_tools) = (1.0, 22);
    let prepared = bench.source("builtin:quickstart").unwrap();
    let unseen = &prepared.summary.unseen_tools;
    assert_eq!(prepared.summary.rows_held_out, 23);
    for example in &prepared.examples {
        let conversation = example.conversation();
        match example.split {
            Split::Holdout => assert!(conversation.calls().any(|call| unseen.contains(&call.name))),
            Split::Train => assert!(conversation.tools.iter().all(|tool| !unseen.contains(tool.name()))),
        }
    }
}

#[test]
fn a_long_example_gets_a_pack_of_its_own_and_the_summary_adds_up() {
    // BOS, four markers, "user\n", "\n", "model\n" and the answer are 18 tokens.
    let of_length = |tokens: usize| chat(&"x".repeat(tokens - 18), "y");
    let mut bench = Bench::new();
    (bench.options.max_len, bench.options.max_example_len) = (100, Some(200));
    let prepared = bench.rows(&[40, 200, 201, 60, 20, 1_000_000].map(of_length)).unwrap();
    assert_eq!(prepared.store.packs, [vec![1], vec![2, 0], vec![3]]);
    let expected = json!({
        "rows_read": 6, "rows_kept": 4, "rows_held_out": 0, "dropped": {"too_long": 2}, "repaired": {},
        "tokens": 320, "labelled_tokens": 8, "train_tokens": 320, "packs": 3, "fill": 0.8,
        "lengths": [{"up_to": 64, "examples": 3}, {"up_to": 128, "examples": 0}, {"up_to": 256, "examples": 1}],
    });
    let summary = json!(prepared.summary);
    expected.as_object().unwrap().iter().for_each(|(key, figure)| assert_eq!(&summary[key], figure, "{key}"));
    assert!(prepared.dropped[1].detail.contains("bytes"), "a huge row is refused without being tokenized");
}
