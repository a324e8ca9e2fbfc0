//! From suites and answers to scores and the report.

mod bfcl;
mod decisions;
mod report;
mod scoring;
mod suites;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tooltune_chat::{Answer, AnswerError, Answerer, Conversation, Format};
use tooltune_eval::{Answers, EvalError, Evaluation, Question, Role, Suite, read_suite};

/// A model whose generation is a function of its prompt.
struct Scripted<F>(F);

impl<F: Fn(&Conversation) -> String> Answerer for Scripted<F> {
    fn name(&self) -> String {
        "scripted".into()
    }

    fn answer(
        &self,
        prompts: &[&Conversation],
        _: &mut dyn FnMut(usize),
    ) -> Result<Vec<Answer>, AnswerError> {
        Ok(prompts.iter().map(|prompt| parse(&self.0(prompt), prompt)).collect())
    }
}

/// Parses a generation, taking a long one as cut off.
fn parse(text: &str, prompt: &Conversation) -> Answer {
    Format::GEMMA.parse(text, text.len() > 500, &prompt.tools)
}

fn call(name: &str, arguments: Value) -> String {
    format!("<tool_call>\n{}\n</tool_call>", json!({"name": name, "arguments": arguments}))
}

fn evaluate(
    questions: &[Question],
    base: impl Fn(&Conversation) -> String,
    tuned: impl Fn(&Conversation) -> String,
) -> Evaluation {
    let sit =
        |role, model: &dyn Answerer| Answers::collect(role, model, questions, None, &mut |_| {}).unwrap();
    Evaluation::new(
        "a suite".into(),
        &Suite { questions: questions.to_vec(), ..Suite::default() },
        &[sit(Role::Base, &Scripted(base)), sit(Role::Tuned, &Scripted(tuned))],
    )
}

fn tools() -> Value {
    let tool = |name, properties| json!({"name": name, "parameters": {"type": "object", "required": ["path"], "properties": properties}});
    json!([
        tool("read", json!({"path": {}, "lines": {"type": "integer"}})),
        tool("list", json!({"path": {}}))
    ])
}

/// Reads a suite from a file of this name and content, with `tools.json` for its tools.
fn suite(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<Question>, EvalError> {
    let dir = tempfile::tempdir().unwrap();
    let [file, tools_file] = [name, "tools.json"].map(|name| dir.path().join(name));
    fs::write(&file, content).unwrap();
    fs::write(&tools_file, tools().to_string()).unwrap();
    read_suite(file.to_str().unwrap(), Some(&tools_file), &[]).map(|suite| suite.questions)
}

fn rows_of(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}
