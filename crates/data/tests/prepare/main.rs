//! `prepare`, from files to the store.

mod checks;
mod files;
mod hermes;
mod ollama;
mod pitfalls;
mod shared_data;
mod splitting;
mod store;
mod tokenizers;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tooltune_chat::Format;
use tooltune_data::{DataError, Example, Options, Prepared, Reason};

/// A scratch folder with the built-in tiny Gemma, whose tokenizer has a token for each character.
struct Bench {
    dir: TempDir,
    options: Options,
}

impl Bench {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        tooltune_weights::write_tiny_gemma3(&dir.path().join("model")).unwrap();
        let options = Options {
            sources: Vec::new(),
            eval_sources: Vec::new(),
            format: Format::Gemma,
            tokenizer: dir.path().join("model/tokenizer.json"),
            max_len: 100_000,
            max_example_len: None,
            holdout: 0.0,
            dedupe: false,
            seed: 0,
            root: dir.path().join("prepared"),
        };
        Self { dir, options }
    }

    fn with(tokenizer: PathBuf, format: Format) -> Self {
        let mut bench = Self::new();
        (bench.options.tokenizer, bench.options.format) = (tokenizer, format);
        bench
    }

    /// Writes a file and returns its path as a source.
    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    fn edit_tokenizer(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut tokenizer = serde_json::from_slice(&fs::read(&self.options.tokenizer).unwrap()).unwrap();
        edit(&mut tokenizer);
        self.options.tokenizer = self.write("edited-tokenizer.json", tokenizer.to_string()).into();
    }

    /// Prepares one source, and checks that every row is accounted for.
    fn source(&self, source: &str) -> Result<Prepared, DataError> {
        let options = Options { sources: vec![source.to_owned()], ..self.options.clone() };
        let prepared = tooltune_data::prepare(&options, Arc::new(|_| {}))?;
        let summary = &prepared.summary;
        assert_eq!(summary.rows_read, summary.rows_kept + summary.dropped.values().sum::<usize>());
        assert_eq!(summary.rows_read, prepared.examples.len() + prepared.dropped.len());
        Ok(prepared)
    }

    fn rows(&self, rows: &[Value]) -> Result<Prepared, DataError> {
        self.source(&self.write("rows.jsonl", jsonl(rows)))
    }

    fn example(&self, row: Value) -> Example {
        self.rows(&[row]).unwrap().examples.remove(0)
    }

    /// Why a row is dropped from beside a good one.
    fn fault(&self, row: Value) -> (Reason, String) {
        let prepared = self.rows(&[chat("Hi.", "Hello."), row.clone()]).unwrap();
        let [dropped] = &prepared.dropped[..] else { panic!("{row} was kept") };
        assert_eq!((dropped.row, dropped.line), (1, Some(2)));
        (dropped.reason, dropped.detail.clone())
    }
}

fn jsonl(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn say(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn chat(request: &str, answer: &str) -> Value {
    json!({"messages": [say("user", request), say("assistant", answer)]})
}

/// `look(at, name)`, the tool of most tests.
fn look() -> Value {
    json!({"type": "function", "function": {"name": "look", "description": "Look at something",
        "parameters": {"type": "object", "properties": {"at": {}, "name": {"type": "string"}}}}})
}

/// An assistant message that calls `look` once for each set of arguments.
fn calls(arguments: &[Value]) -> Value {
    let call = |arguments| json!({"type": "function", "function": {"name": "look", "arguments": arguments}});
    json!({"role": "assistant", "content": null, "tool_calls": arguments.iter().map(call).collect::<Vec<_>>()})
}

/// A row that offers `look`, in which a request is followed by these messages.
fn after_request(messages: &[Value]) -> Value {
    json!({"tools": [look()], "messages": ([&[say("user", "Look.")], messages].concat())})
}

fn learned_text(example: &Example) -> Vec<&str> {
    example.learned_spans.iter().map(|span| &example.text[span.clone()]).collect()
}
