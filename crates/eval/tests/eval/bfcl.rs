//! Our verdicts against those of the `bfcl-eval` package, on its own questions.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};
use tooltune_eval::{Miss, judge, read_suite};
use tooltune_testkit::{python, shared_data};

use crate::{call, parse, rows_of};

const CATEGORIES: &str = "simple_python multiple parallel parallel_multiple irrelevance live_simple live_multiple \
    live_parallel live_parallel_multiple live_irrelevance live_relevance";
const CORRUPTIONS_A_QUESTION: usize = 6;

type Calls = Vec<(String, Map<String, Value>)>;

/// Picks one possible value for each key. An empty string among them makes the key optional.
fn choose(possible: &Map<String, Value>, random: &mut ChaCha8Rng) -> Map<String, Value> {
    let choose_one = |(key, options): (&String, &Value)| {
        let option = options.as_array().map_or(Some(options), |options| options.choose(random))?;
        (option != "").then(|| (key.clone(), spell_out(option, random)))
    };
    possible.iter().filter_map(choose_one).collect()
}

fn spell_out(option: &Value, random: &mut ChaCha8Rng) -> Value {
    match option {
        Value::Object(possible) => choose(possible, random).into(),
        Value::Array(items) => items.iter().map(|item| spell_out(item, random)).collect(),
        plain => plain.clone(),
    }
}

fn right_calls(truth: &Value, random: &mut ChaCha8Rng) -> Calls {
    let expected = truth.as_array().into_iter().flatten().flat_map(|call| call.as_object().unwrap());
    expected.map(|(name, possible)| (name.clone(), choose(possible.as_object().unwrap(), random))).collect()
}

/// Changes a value at random. Some changes leave it right, by BFCL's rules.
fn corrupt_value(value: &mut Value, random: &mut ChaCha8Rng) {
    *value = match (&mut *value, random.random_range(0..7)) {
        (Value::Array(items), 0..=2) if !items.is_empty() => {
            let at = random.random_range(0..items.len());
            return corrupt_value(&mut items[at], random);
        }
        (Value::Object(object), 0..=3) if !object.is_empty() => return corrupt_arguments(object, random),
        (Value::Array(items), 3) => items.iter().rev().cloned().collect(),
        (Value::String(text), 0) => text.to_uppercase().into(),
        (Value::String(text), 1) => format!(" {}.", text.replace(' ', "_")).into(),
        (Value::String(text), 2) => format!("{text}s").into(),
        (Value::String(text), 3) => text.parse().unwrap_or_default(),
        (Value::Number(number), 0 | 1) => number.as_f64().into(),
        (Value::Number(number), 2) => (number.as_f64().unwrap() as i64).into(),
        (Value::Number(number), 3) => (number.as_f64().unwrap() + 1.0).into(),
        (Value::Bool(flag), 0 | 1) => u8::from(*flag).into(),
        (Value::Bool(flag), 2) => (!*flag).into(),
        (value, 4) => value.to_string().into(),
        (value, 5) => json!([value]),
        _ => [json!(null), json!(""), json!([]), json!({}), json!(0), json!(true)]
            .choose(random)
            .unwrap()
            .clone(),
    };
}

fn corrupt_arguments(arguments: &mut Map<String, Value>, random: &mut ChaCha8Rng) {
    let key = Vec::from_iter(arguments.keys().cloned()).choose(random).cloned();
    match (key, random.random_range(0..8)) {
        (Some(key), 0) => drop(arguments.remove(&key)),
        (Some(key), 2..) => corrupt_value(&mut arguments[&key], random),
        _ => drop(arguments.insert("extra".into(), 1.into())),
    }
}

fn corrupt(calls: &mut Calls, functions: &[Value], random: &mut ChaCha8Rng) {
    let Some(function) = functions.choose(random) else { return };
    let name = function["name"].as_str().unwrap().to_owned();
    if calls.is_empty() {
        return calls.push((name, Map::new()));
    }
    let at = random.random_range(0..calls.len());
    match random.random_range(0..14) {
        0 => drop(calls.remove(at)),
        1 => calls.push(calls[at].clone()),
        2 => calls.shuffle(random),
        3 => calls[at].0 = name,
        4 => calls[at].0.push('s'),
        5 => {
            let declared = function["parameters"]["properties"].as_object().unwrap();
            let defaults = declared
                .iter()
                .filter_map(|(key, schema)| Some((key.clone(), schema.get("default")?.clone())));
            calls[at].1.extend(defaults);
        }
        _ => corrupt_arguments(&mut calls[at].1, random),
    }
}

fn write_out(calls: &Calls, random: &mut ChaCha8Rng) -> String {
    let text: String = calls.iter().map(|(name, arguments)| call(name, arguments.clone().into())).collect();
    match random.random_range(0..30) {
        _ if calls.is_empty() => "I cannot do that.".into(),
        0 => text.replace("<tool_call>", "```json").replace("</tool_call>", "```"),
        1 => text.replacen("\"name\"", "name", 1),
        _ => text,
    }
}

#[test]
#[ignore = "needs peers"]
fn verdicts_are_those_of_bfcl_but_for_malformed_answers() {
    let data = PathBuf::from(python("bfcl_verdicts.py", [""; 0]).trim());
    let (mut random, mut cases) = (ChaCha8Rng::seed_from_u64(0), Vec::new());
    for name in CATEGORIES.split(' ').map(|category| format!("BFCL_v4_{category}.json")) {
        let (file, answers) = (data.join(&name), data.join("possible_answer").join(&name));
        let truths = if answers.exists() { rows_of(&answers) } else { Vec::new() };
        let questions = read_suite(file.to_str().unwrap(), None, &[]).unwrap().questions;
        for (question, row) in questions.iter().zip(rows_of(&file)) {
            let truth = truths.iter().find(|truth| truth["id"] == row["id"]).unwrap_or(&Value::Null);
            for round in 0..=if truth.is_null() { 1 } else { CORRUPTIONS_A_QUESTION } {
                let mut calls = right_calls(&truth["ground_truth"], &mut random);
                if round > 0 {
                    corrupt(&mut calls, row["function"].as_array().unwrap(), &mut random);
                }
                let text = write_out(&calls, &mut random);
                let miss = judge(question, &parse(&text, &question.prompt)).err().map(|verdict| verdict.miss);
                cases.push((json!({"id": question.id, "text": text}), miss));
            }
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, cases.iter().map(|(answer, _)| format!("{answer}\n")).collect::<String>()).unwrap();
    let theirs: Vec<bool> = serde_json::from_str(&python("bfcl_verdicts.py", [file.path()])).unwrap();
    assert_eq!(theirs.len(), cases.len());

    let (mut counts, mut differing) = (BTreeMap::<_, usize>::new(), Vec::new());
    for ((answer, miss), is_valid) in cases.iter().zip(theirs) {
        *counts.entry(*miss).or_default() += 1;
        // BFCL takes what it cannot decode for a decision not to call.
        let abstains =
            *miss == Some(Miss::Malformed) && answer["id"].as_str().unwrap().contains("irrelevance");
        if is_valid != (miss.is_none() || abstains) {
            differing.push(format!("{answer}: {miss:?}"));
        }
    }
    println!("{} answers: {counts:?}", cases.len());
    assert!(
        differing.is_empty(),
        "{} differ:\n{}",
        differing.len(),
        differing[..differing.len().min(20)].join("\n")
    );
    assert!(counts.len() == 9 && counts.values().all(|&count| count >= 100), "{counts:?}");
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn every_bfcl_file_of_shared_data_is_a_suite() {
    let count = |name| {
        read_suite(shared_data().join(format!("bfcl/BFCL_v4_{name}.json")).to_str().unwrap(), None, &[])
            .unwrap()
            .questions
            .len()
    };
    assert_eq!(
        ["simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"].map(count),
        [400, 200, 200, 200, 240]
    );
}
