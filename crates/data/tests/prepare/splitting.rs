//! Duplicates, the holdout and the packs.

use serde_json::{Value, json};
use tooltune_data::{Prepared, Reason, Split};

use crate::{Bench, chat, jsonl};

fn numbered(count: usize) -> Vec<Value> {
    (0..count).map(|number| chat(&format!("Say {number}."), "No.")).collect()
}

fn held_out(prepared: &Prepared) -> Vec<&str> {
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
    let mut packed = prepared.packs.concat();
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
    assert_eq!(bench.rows(&numbered(3)).unwrap().packs.concat().len(), 1);
    for share in [1.0, -0.1, f64::NAN] {
        bench.options.holdout = share;
        assert!(bench.rows(&numbered(3)).unwrap_err().to_string().starts_with("data.holdout"));
    }
}

#[test]
fn eval_sources_replace_the_share_and_are_not_trained_on() {
    let mut bench = Bench::new();
    (bench.options.holdout, bench.options.dedupe) = (0.5, true);
    bench.options.eval_sources = vec![bench.write("eval.jsonl", jsonl(&numbered(1)))];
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
fn a_long_example_gets_a_pack_of_its_own_and_the_summary_adds_up() {
    // BOS, four markers, "user\n", "\n", "model\n" and the answer are 18 tokens.
    let of_length = |tokens: usize| chat(&"x".repeat(tokens - 18), "y");
    let mut bench = Bench::new();
    (bench.options.max_len, bench.options.max_example_len) = (100, Some(200));
    let prepared = bench.rows(&[40, 200, 201, 60, 20, 1_000_000].map(of_length)).unwrap();
    assert_eq!(prepared.packs, [vec![1], vec![2, 0], vec![3]]);
    let expected = json!({
        "rows_read": 6, "rows_kept": 4, "rows_held_out": 0, "dropped": {"too_long": 2}, "repaired": {},
        "tokens": 320, "labelled_tokens": 8, "train_tokens": 320, "packs": 3, "fill": 0.8,
    });
    assert_eq!(json!(prepared.summary), expected);
    assert!(prepared.dropped[1].detail.contains("bytes"), "a huge row is refused without being tokenized");
}
