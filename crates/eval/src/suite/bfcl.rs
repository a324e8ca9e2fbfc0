//! The single-turn files of the Berkeley Function Calling Leaderboard.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};
use tooltune_chat::Call;
use tooltune_data::{JsonRow, read_conversation, read_json_rows};

use super::{Expectation, Question, Rule};
use crate::EvalError;
use crate::clusters::ClusterKeys;

const ANSWERS_FOLDER: &str = "possible_answer";

pub(super) fn recognises(row: &Value) -> bool {
    row["question"].is_array()
}

pub(super) fn questions(path: &Path, rows: &[JsonRow]) -> Result<Vec<Question>, EvalError> {
    let answers_path = path.with_file_name(ANSWERS_FOLDER).join(path.file_name().unwrap_or_default());
    let answers = if answers_path.is_file() { read_json_rows(&answers_path)? } else { Vec::new() };
    let answers: HashMap<_, _> =
        answers.iter().map(|row| (row.value["id"].as_str(), &row.value["ground_truth"])).collect();
    let read = |JsonRow { place, value, .. }: &JsonRow| {
        let answer = answers.get(&value["id"].as_str()).copied();
        question(value, answer, &answers_path)
            .map_err(|problem| EvalError::BadQuestion { place: place.clone(), problem })
    };
    rows.iter().map(read).collect()
}

fn question(row: &Value, answer: Option<&Value>, answers_path: &Path) -> Result<Question, String> {
    let id = row["id"].as_str().ok_or("a BFCL question needs an `id`")?;
    let category = id.rsplit_once('_').map_or(id, |(category, _)| category);
    let (Some([messages]), Some(functions)) =
        (row["question"].as_array().map(Vec::as_slice), row["function"].as_array())
    else {
        return Err("only BFCL's single-turn questions, which list their functions, can be asked".into());
    };
    if category.contains("java") {
        return Err("BFCL's Java and JavaScript questions cannot be scored".into());
    }
    let expected = match answer {
        _ if category.ends_with("irrelevance") => Expectation::Text(None),
        _ if category.ends_with("relevance") => Expectation::AnyCall,
        Some(answer) => match calls(answer, functions) {
            None => return Err("its `ground_truth` is not a list of calls to its functions".into()),
            Some(calls) if calls.is_empty() => Expectation::Text(None),
            Some(calls) => Expectation::Calls(calls),
        },
        None => return Err(format!("{} has no answer to {id}", answers_path.display())),
    };
    let prompt = read_conversation(&json!({"messages": messages, "tools": functions}), Default::default())?;
    let cluster_keys = ClusterKeys::of(&prompt, [], None);
    Ok(Question::new(id.to_owned(), category, prompt, expected, cluster_keys))
}

/// The expected calls. Each item of `ground_truth` is `{name: {parameter: [possible values]}}`.
fn calls(ground_truth: &Value, functions: &[Value]) -> Option<Vec<(Call, Rule)>> {
    let call = |expected: &Value| {
        let (name, arguments) = expected.as_object()?.iter().next()?;
        let function = functions.iter().find(|function| function["name"] == **name)?;
        let properties = function["parameters"]["properties"].as_object().cloned().unwrap_or_default();
        Some((Call { name: name.clone(), arguments: arguments.as_object()?.clone() }, Rule::Bfcl(properties)))
    };
    ground_truth.as_array()?.iter().map(call).collect()
}
