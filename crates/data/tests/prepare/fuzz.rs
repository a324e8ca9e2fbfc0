//! Seeded damage to rows and files of every kind. Nothing may panic, and what is kept must read back.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::files::{gzip, parquet};
use crate::shapes::{single_calls, standard_tool, whole_conversations};
use crate::{Bench, jsonl};

const SPLINTERS: &str = "\" ' \\ , : ; { } [ ] ( ) = \n \r é 😀 \u{feff} null -1e999 <tool_call> </tool_call> <tools> </tools> <functioncall> \nUSER:";

fn damage(bytes: &mut Vec<u8>, random: &mut ChaCha8Rng) {
    let start = random.random_range(0..=bytes.len());
    let end = bytes.len().min(start + [0, 1, 8, 1 << 20].choose(random).unwrap());
    let splinter = *Vec::from_iter(SPLINTERS.split(' ')).choose(random).unwrap();
    bytes.splice(start..end, splinter.bytes().take(if random.random() { usize::MAX } else { 0 }));
}

fn damage_value(value: &mut Value, random: &mut ChaCha8Rng) {
    let mut inner: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(object) => object.values_mut().collect(),
        Value::String(text) if random.random_ratio(4, 5) => {
            let mut bytes = text.clone().into_bytes();
            damage(&mut bytes, random);
            return *text = String::from_utf8_lossy(&bytes).into();
        }
        _ => Vec::new(),
    };
    if !inner.is_empty() && random.random_ratio(9, 10) {
        return damage_value(inner.swap_remove(random.random_range(0..inner.len())), random);
    }
    *value =
        [json!(null), json!(1), json!(""), json!([]), json!({}), json!([value]), json!(value.to_string())]
            .choose(random)
            .unwrap()
            .clone();
}

#[test]
fn a_damaged_row_is_dropped_or_reads_back_as_it_was_kept() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut rows: Vec<_> =
        [whole_conversations(), single_calls()].concat().into_iter().cycle().take(12_000).collect();
    for row in &mut rows {
        (0..random.random_range(1..4)).for_each(|_| damage_value(row, &mut random));
    }
    let mut bench = Bench::new();
    let loaded = bench.rows(&rows).unwrap();
    assert!(
        loaded.examples.len() > 1000 && loaded.summary.dropped.len() >= 6,
        "{:?}",
        loaded.summary.dropped
    );

    let file = bench.dir.path().join("export.jsonl");
    crate::export(&loaded.store, &file);
    let again = bench.source(file.to_str().unwrap()).unwrap();
    assert_eq!(again.dropped, []);
    for (again, loaded) in again.examples.iter().zip(&loaded.examples) {
        assert_eq!(again.text, loaded.text, "{}", rows[loaded.row]);
    }

    let augment = &mut bench.options.augment;
    (augment.distractors, augment.max_tools, augment.rename) = (0.5, 4, 0.5);
    [augment.tool_removed, augment.no_tool, augment.value_withheld] =
        [0.2, 0.2, 1.0].map(tooltune_data::Share::Given);
    assert_eq!(bench.rows(&rows).unwrap().summary.dropped, loaded.summary.dropped);
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let dir = tempfile::tempdir().unwrap();
    let rows = vec![standard_tool(); 3];
    let path = dir.path().join("file");
    let table = "Title\nrequest;tool;arguments\n\"Look;\nnow\";look;\"{\"\"a\"\": 1}\"\nHi;;\n";
    for whole in [
        jsonl(&rows).into(),
        format!("{:#}", json!(rows)).into(),
        table.into(),
        gzip(&jsonl(&rows)),
        parquet(&rows),
    ] {
        let mut refused = 0;
        for _ in 0..1000 {
            let mut bytes = whole.clone();
            damage(&mut bytes, &mut random);
            std::fs::write(&path, bytes).unwrap();
            if let Err(error) = tooltune_data::read_json_rows(&path) {
                assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
                refused += 1;
            }
        }
        assert!((100..1000).contains(&refused), "{refused}");
    }
}
