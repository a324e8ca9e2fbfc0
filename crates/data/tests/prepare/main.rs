//! Tests of `prepare`, from files to the store.

mod augment;
mod bounds;
mod cases;
mod checks;
mod files;
mod fuzz;
mod hermes;
mod keys;
mod mixing;
mod negatives;
mod official;
mod ollama;
mod pairs;
mod pitfalls;
mod shapes;
mod shared_data;
mod splitting;
mod store;
mod syntaxes;
mod tables;
mod thinking;
mod tokenizers;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tooltune_chat::{Format, Message};
use tooltune_data::{
    Augment, DataError, DroppedRow, Example, HoldoutBy, Options, Prepared, Reason, Source, Summary,
};

/// A scratch folder with the built-in tiny Gemma, whose tokenizer has a token for each character.
struct Bench {
    dir: TempDir,
    options: Options,
}

/// A store, read whole.
#[derive(Debug)]
struct Loaded {
    store: Prepared,
    summary: Summary,
    examples: Vec<Example>,
    dropped: Vec<DroppedRow>,
}

impl Loaded {
    fn ids(&self) -> Vec<(&[u32], &[bool])> {
        self.examples.iter().map(|example| (&example.ids[..], &example.loss_mask[..])).collect()
    }
}

impl Bench {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        tooltune_weights::BuiltIn::named("tiny-gemma3").unwrap().write(&dir.path().join("model")).unwrap();
        let options = Options {
            sources: Vec::new(),
            eval_sources: Vec::new(),
            tools: None,
            ignore_keys: Vec::new(),
            format: Format::GEMMA,
            server: tooltune_chat::Server::Ollama,
            tokenizer: dir.path().join("model/tokenizer.json"),
            max_len: 100_000,
            max_example_len: None,
            holdout: 0.0,
            holdout_by: HoldoutBy::Conversation,
            dedupe: false,
            strict: false,
            augment: Augment::default(),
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

    /// Prepares `sources`, loads the store, and checks that every row is accounted for.
    fn mix(&self, sources: Vec<Source>) -> Result<Loaded, DataError> {
        let store = tooltune_data::prepare(&Options { sources, ..self.options.clone() }, Arc::new(|_| {}))?;
        let examples: Vec<_> = store.examples()?.collect::<Result<_, _>>()?;
        let dropped: Vec<_> = store.dropped()?.collect::<Result<_, _>>()?;
        let summary = store.summary.clone();
        assert_eq!(summary.rows_read, summary.rows_kept + summary.dropped.values().sum::<usize>());
        assert_eq!(
            summary.rows_read,
            examples.chunk_by(|a, b| (&a.source, a.row) == (&b.source, b.row)).count() + dropped.len()
        );
        Ok(Loaded { store, summary, examples, dropped })
    }

    fn source(&self, source: &str) -> Result<Loaded, DataError> {
        self.mix(vec![source.into()])
    }

    fn rows(&self, rows: &[Value]) -> Result<Loaded, DataError> {
        self.source(&self.write("rows.jsonl", jsonl(rows)))
    }

    fn example(&self, row: Value) -> Example {
        self.rows(&[row]).unwrap().examples.remove(0)
    }

    /// Prepares `row` after a good row, and returns why it was dropped.
    fn fault(&self, row: Value) -> (Reason, String) {
        let prepared = self.rows(&[after_request(&[calls(&[json!({})])]), row.clone()]).unwrap();
        let [dropped] = &prepared.dropped[..] else { panic!("{row} was kept") };
        assert_eq!((dropped.row, dropped.line), (1, Some(2)));
        (dropped.reason, dropped.detail.clone())
    }
}

/// Every format, with thinking off and on.
fn formats() -> impl Iterator<Item = Format> {
    Format::ALL.into_iter().flat_map(|format| [Some(format), format.with_thinking()]).flatten()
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

/// The path of a file in `tests/inputs`.
fn input(name: &str) -> String {
    format!("{}/tests/inputs/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Each example in a line: its tools, and then its messages.
fn gists(loaded: &Loaded) -> Vec<String> {
    let message = |message: &Message| match message {
        Message::System(text) => format!("system: {text}"),
        Message::User(text) => format!("user: {text}"),
        Message::ToolResult { content, .. } => format!("result: {content}"),
        Message::Assistant(reply) => {
            let calls = reply.calls.iter().map(|call| format!(" {}{}", call.name, json!(call.arguments)));
            let said = format!("{}: {}", if reply.trainable { "learn" } else { "context" }, reply.text);
            String::from_iter([said.trim_end().to_owned()].into_iter().chain(calls))
        }
    };
    let gist = |example: &Example| {
        let conversation = example.conversation();
        let tools = Vec::from_iter(conversation.tools.iter().map(|tool| tool.name())).join(", ");
        format!("[{tools}] {}", Vec::from_iter(conversation.messages.iter().map(message)).join(" | "))
    };
    loaded.examples.iter().map(gist).collect()
}

fn label_text(example: &Example) -> Vec<&str> {
    example.label_spans.iter().map(|span| &example.text[span.clone()]).collect()
}

/// Writes a store's examples as JSONL, and returns their number.
pub fn export(store: &tooltune_data::Prepared, path: &std::path::Path) -> usize {
    let mut file = tooltune_files::PendingFile::create(path).unwrap();
    let rows = store.export(&mut file, None).unwrap();
    file.commit().unwrap();
    rows
}
