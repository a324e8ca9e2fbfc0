//! Real rows, which other people wrote.

use std::fs;
use std::path::Path;

use ::tokenizers::Tokenizer;
use serde_json::{Value, json};
use tooltune_chat::Format;
use tooltune_data::Reason;
use tooltune_testkit::{gemma_tokenizer, python, shared_data, smollm2};

use crate::Bench;
use crate::ollama::{Served, by_row};
use crate::tokenizers::assert_prompts_are_prefixes;

pub fn folder(name: &str) -> String {
    shared_data().join(name).display().to_string()
}

/// The rows of a file in OpenAI's shape, by other means than our readers.
fn rows_as_openai(file: &str) -> Vec<Value> {
    let is_hermes = Path::new(file).starts_with(folder("hermes"));
    let lines =
        if is_hermes { python("hermes_to_openai.py", [file]) } else { fs::read_to_string(file).unwrap() };
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `expected` is the number of rows, and of their model turns.
fn assert_ollama_sends_the_training_text(format: Format, expected: (usize, usize)) {
    let served = Served::start(format);
    let mut rows = 0;
    let mut turns = 0;
    for name in ["hermes", "openai"] {
        let examples = served.bench.source(&folder(name)).unwrap().examples;
        for file in examples.chunk_by(|a, b| a.source == b.source) {
            let originals = rows_as_openai(&file[0].source);
            for examples in by_row(file) {
                served.assert_same_text(&originals[examples[0].row], examples);
                rows += 1;
                turns += examples.iter().map(|example| example.label_spans.len()).sum::<usize>();
            }
        }
    }
    assert_eq!((rows, turns), expected);
}

const ALL_ROWS: (usize, usize) = (523, 928);

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn ollama_sends_the_gemma_training_text_at_every_model_turn() {
    assert_ollama_sends_the_training_text(Format::GEMMA, ALL_ROWS);
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn ollama_sends_the_chatml_training_text_at_every_model_turn() {
    assert_ollama_sends_the_training_text(Format::CHATML, ALL_ROWS);
}

/// The rows of dialogues that people wrote, each with several model turns.
pub fn dialogues() -> Vec<Value> {
    let is_long = |row: &Value| {
        row["messages"].as_array().unwrap().iter().filter(|said| said["role"] == "assistant").count() > 1
    };
    let rows =
        Vec::from_iter(rows_as_openai(&folder("sgd/train.jsonl")).into_iter().filter(is_long).take(200));
    assert_eq!(rows.len(), 200);
    rows
}

fn assert_ollama_sends_the_dialogues(formats: &[Format]) {
    let rows = dialogues();
    formats.iter().for_each(|&format| Served::start(format).assert_rows(&rows));
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn ollama_sends_the_qwen_training_text_at_every_model_turn() {
    assert_ollama_sends_the_dialogues(&[Format::QWEN2_5, Format::QWEN3]);
    assert_ollama_sends_the_training_text(Format::QWEN3, ALL_ROWS);
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn ollama_sends_the_llama_3_and_gemma_4_training_text_at_every_model_turn() {
    assert_ollama_sends_the_dialogues(&[Format::LLAMA3, Format::GEMMA4_SMALL, Format::GEMMA4_LARGE]);
    assert_ollama_sends_the_training_text(Format::GEMMA4_LARGE, ALL_ROWS);
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn every_row_is_accounted_for() {
    let bench = Bench::new();
    for (name, kept, dropped, repaired) in [
        // One row has a response to a call that was never made.
        ("hermes/current", 19, json!({"result_without_call": 1}), json!({})),
        ("hermes/rebuilt", 200, json!({}), json!({})),
        // The 28 extraction rows, four of them with a broken tool list.
        (
            "hermes/old-revision",
            60,
            json!({"undeclared_argument": 24, "unreadable": 4, "bad_arguments": 4}),
            json!({"python_literal": 60}),
        ),
        ("openai", 244, json!({}), json!({"merged_replies": 20})),
        (
            "llamafactory",
            348,
            json!({"undeclared_argument": 1, "bad_arguments": 1}),
            json!({"type_names": 22, "reasoning_removed": 49}),
        ),
        // Hammer gives many numbers as strings.
        ("xlam", 340, json!({"bad_arguments": 56}), json!({})),
        ("glaive-v2", 2, json!({}), json!({})),
        ("toolace", 2, json!({}), json!({"type_names": 2})),
        ("mobile-actions", 5, json!({}), json!({"type_names": 5})),
    ] {
        let summary = bench.source(&folder(name)).unwrap().summary;
        assert_eq!(
            (summary.rows_kept, json!(summary.dropped), json!(summary.repaired)),
            (kept, dropped, repaired),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn real_tokenizers_give_prompts_that_are_prefixes() {
    for (path, format) in
        [(gemma_tokenizer(), Format::GEMMA), (smollm2().join("tokenizer.json"), Format::CHATML)]
    {
        let tokenizer = Tokenizer::from_file(&path).unwrap();
        let bench = Bench::with(path, format);
        for name in ["hermes", "openai/stock_toolcall_training.jsonl"] {
            let prepared = bench.source(&folder(name)).unwrap();
            assert!(!prepared.summary.dropped.contains_key(&Reason::FusedToken));
            prepared.examples.iter().for_each(|example| assert_prompts_are_prefixes(&tokenizer, example));
        }
    }
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn an_export_reads_back_to_the_same_tokens() {
    let mut bench = Bench::new();
    bench.options.holdout = 0.1;
    let names = ["hermes", "openai", "llamafactory", "xlam", "glaive-v2", "toolace", "mobile-actions"];
    let loaded = bench.mix(names.map(|name| folder(name).as_str().into()).into()).unwrap();
    let file = bench.dir.path().join("export.jsonl");
    assert_eq!(crate::export(&loaded.store, &file), loaded.examples.len());

    bench.options.holdout = 0.0;
    let again = bench.source(file.to_str().unwrap()).unwrap();
    assert!(again.ids() == loaded.ids() && again.summary.repaired.is_empty(), "{:?}", again.summary);
    assert_eq!(again.summary.rows_held_out, loaded.summary.rows_held_out);
}
