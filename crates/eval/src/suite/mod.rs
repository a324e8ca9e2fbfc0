//! The questions of an evaluation, and the answers that they expect.

mod bfcl;
mod requests;
mod tasks;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use serde_json::{Map, Value};
use tooltune_chat::{Call, Conversation, Message, ReplyKind, Tool};
use tooltune_data::{
    Example, JsonRow, Prepared, Reading, Split, call_problem, is_marked_for_evaluation,
    is_marked_for_training, read_conversation, read_json_rows, read_tools_file, template_phrasing,
    tools_beside,
};

use crate::EvalError;
use crate::clusters::ClusterKeys;
use crate::score::described;
use crate::task::{Step, Task};

/// The name of the suite that [`holdout_questions`] makes.
pub const HOLDOUT: &str = "holdout";
const BUILTIN_SUITES: [(&str, &str); 2] = [
    ("reliability", include_str!("../../../../datasets/reliability.json")),
    ("quickstart", include_str!("../../../../datasets/quickstart-check.json")),
];

#[derive(Clone, Debug)]
pub struct Question {
    pub id: String,
    pub category: String,
    pub prompt: Conversation,
    pub expected: Expected,
    /// Whether the question's requests are in the training data.
    pub is_trained_on: bool,
    pub(crate) cluster_keys: ClusterKeys,
}

#[derive(Clone, Debug, Default)]
pub struct Suite {
    pub questions: Vec<Question>,
    /// The rows that are not asked, by reason.
    pub left_out: BTreeMap<String, usize>,
}

impl Suite {
    /// Marks each question all of whose requests, or near-copies of them, were trained on.
    pub fn mark_trained_on(&mut self, prepared: &Prepared) -> Result<(), EvalError> {
        let requests =
            HashSet::<&str>::from_iter(self.questions.iter().flat_map(|question| question.prompt.requests()));
        let found = prepared.overlap(&Vec::from_iter(requests))?;
        let found = HashSet::<String>::from_iter(found.into_iter().map(|overlap| overlap.request));
        for question in &mut self.questions {
            let mut requests = question.prompt.requests().peekable();
            let is_trained_on = requests.peek().is_some() && requests.all(|request| found.contains(request));
            drop(requests);
            question.is_trained_on = is_trained_on;
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Expected {
    pub(crate) reply: Expectation,
    /// What the text of the last reply must hold, in any letter case.
    pub(crate) contains: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Expectation {
    /// The expected calls, at least one, in any order.
    Calls(Vec<(Call, Rule)>),
    AnyCall,
    /// Text of this kind, or of any.
    Text(Option<ReplyKind>),
    Task(Task),
}

impl Expectation {
    /// `text` counts only if there are no calls.
    fn of(calls: &[Call], rule: &Rule, text: Option<ReplyKind>) -> Self {
        match calls {
            [] => Self::Text(text),
            calls => Self::Calls(calls.iter().map(|call| (call.clone(), rule.clone())).collect()),
        }
    }
}

impl Expected {
    /// `None` if any text will do.
    pub fn kind(&self) -> Option<ReplyKind> {
        match self.reply {
            Expectation::Calls(_) | Expectation::AnyCall | Expectation::Task(_) => Some(ReplyKind::Call),
            Expectation::Text(kind) => kind,
        }
    }

    /// Takes a row's `contains`, which is text, a list of texts, or null.
    fn require_text(&mut self, contains: &Value) -> Result<(), String> {
        let texts = contains.as_array().map_or(std::slice::from_ref(contains), Vec::as_slice);
        for text in texts.iter().filter(|text| !text.is_null() && *text != "") {
            self.contains.push(match text {
                Value::String(text) => text.trim().to_owned(),
                Value::Number(number) => number.to_string(),
                _ => return Err("`contains` is not text or a list of texts".into()),
            });
        }
        match self.reply {
            Expectation::Calls(_) if !self.contains.is_empty() => {
                Err("`contains` is for a reply in text; to go on after a call, put it under `steps`".into())
            }
            _ => Ok(()),
        }
    }

    /// With their arguments as the suite gives them, which may be patterns.
    pub fn calls(&self) -> Vec<&Call> {
        match &self.reply {
            Expectation::Calls(calls) => calls.iter().map(|(call, _)| call).collect(),
            Expectation::Task(task) => task.steps().map(|step| &step.expected.0).collect(),
            Expectation::AnyCall | Expectation::Text(_) => Vec::new(),
        }
    }
}

/// How a call's arguments are compared with the expected ones.
#[derive(Clone, Debug)]
pub(crate) enum Rule {
    /// The arguments equal the expected ones.
    Exact,
    /// The listed arguments fit their patterns, and the tool declares any others.
    Patterns,
    /// Each argument is one of its possible values, typed by these BFCL `properties`.
    Bfcl(Map<String, Value>),
}

impl Question {
    fn new(
        id: String,
        category: &str,
        prompt: Conversation,
        expected: Expectation,
        cluster_keys: ClusterKeys,
    ) -> Self {
        Self {
            id,
            category: category.to_owned(),
            prompt,
            expected: Expected { reply: expected, contains: Vec::new() },
            is_trained_on: false,
            cluster_keys,
        }
    }

    /// The last message, if it is the user's.
    pub fn request(&self) -> Option<&str> {
        match self.prompt.messages.last()? {
            Message::User(text) => Some(text),
            _ => None,
        }
    }
}

/// A built-in suite, or a file of BFCL questions, of requests or of conversations. `tools` is for rows
/// that list none.
pub fn read_suite(name: &str, tools: Option<&Path>, ignore_keys: &[String]) -> Result<Suite, EvalError> {
    let builtin = BUILTIN_SUITES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name.trim_start_matches("builtin:")));
    let (path, mut questions) = (Path::new(name), Vec::new());
    let mut rows = match builtin {
        Some((name, text)) => {
            vec![JsonRow {
                place: (*name).to_owned(),
                value: text.parse().expect("it is JSON"),
                is_from_table: false,
            }]
        }
        None if path.is_file() => read_json_rows(path)?,
        None => return Err(EvalError::UnknownSuite(name.to_owned())),
    };
    if rows.first().is_some_and(|row| bfcl::recognises(&row.value)) {
        return Ok(Suite { questions: bfcl::questions(path, &rows)?, ..Suite::default() });
    }
    let mut left_out = BTreeMap::new();
    if rows.iter().any(|row| is_marked_for_evaluation(&row.value)) {
        let count = rows.extract_if(.., |row| is_marked_for_training(&row.value)).count();
        left_out.extend((count > 0).then(|| ("marked_train".to_owned(), count)));
    }
    let tools = tools.map(Path::to_owned).or_else(|| tools_beside(name));
    let tools = tools.map(|path| read_tools_file(&path)).transpose()?.unwrap_or_default();
    let reading = Reading { tools: &tools, ignore_keys, keeps_reasoning: false };
    for row in rows {
        let read = if requests::recognises(&row.value) {
            requests::questions(&row, reading)
        } else {
            turns_of_row(&row.place, &row.value, reading)
        };
        questions.extend(read.map_err(|problem| EvalError::BadQuestion { place: row.place, problem })?);
    }
    if questions.is_empty() {
        return Err(EvalError::BadQuestion { place: name.to_owned(), problem: "it has no questions".into() });
    }
    Ok(Suite { questions, left_out })
}

/// A question for each labelled turn of the held-out conversations, with the earlier messages as its prompt.
pub fn holdout_questions(prepared: &Prepared) -> Result<Suite, EvalError> {
    let mut questions = Vec::new();
    for example in prepared.examples()? {
        let example = example?;
        if example.split == Split::Holdout && !example.is_earlier_turn() {
            questions.extend(example_questions(&example));
        }
    }
    let dropped = prepared.summary.dropped_from_holdout.iter();
    Ok(Suite { questions, left_out: dropped.map(|(reason, &rows)| (reason.to_string(), rows)).collect() })
}

/// A question for each labelled turn of an example.
pub fn example_questions(example: &Example) -> Vec<Question> {
    turns(&format!("{}, row {}", example.source, example.row), &example.conversation(), example.phrasing)
}

fn turns_of_row(place: &str, row: &Value, reading: Reading) -> Result<Vec<Question>, String> {
    let mut conversation = read_conversation(row, reading)?;
    conversation.merge_replies();
    let mut questions = turns(place, &conversation, template_phrasing(row));
    conversation.calls().try_for_each(|call| require_offered(call, &conversation.tools))?;
    let mut expected = conversation.labelled_replies().flat_map(|(_, reply)| &reply.calls);
    if let Some(problem) = expected.find_map(|call| call_problem(call, &conversation.tools)) {
        return Err(format!("no answer could be right, since {problem}"));
    }
    if row["task"] == true {
        questions = vec![tasks::of_conversation(place, &conversation, template_phrasing(row))?];
    }
    if let Some(last) = questions.last_mut() {
        last.expected.require_text(&row["contains"])?;
    }
    if let Some(category) = row["category"].as_str() {
        questions.iter_mut().for_each(|question| category.clone_into(&mut question.category));
    }
    if questions.is_empty() {
        Err("the conversation has no turn of the model's to expect".into())
    } else {
        Ok(questions)
    }
}

fn turns(place: &str, conversation: &Conversation, template: Option<u64>) -> Vec<Question> {
    let cluster_keys = ClusterKeys::of(conversation, conversation.calls(), template);
    let question = |(turn, (index, reply)): (usize, (usize, &tooltune_chat::Reply))| {
        let before = &conversation.messages[..index];
        // After a result, the decision is only whether to call again.
        let (category, text) = match (reply.calls.len(), before.last()) {
            (0, Some(Message::ToolResult { .. })) => ("reply to a result", None),
            (calls, _) => (default_category(calls), Some(reply.kind())),
        };
        let prompt = Conversation { tools: conversation.tools.clone(), messages: before.to_vec() };
        let expected = Expectation::of(&reply.calls, &Rule::Exact, text);
        Question::new(format!("{place}, turn {turn}"), category, prompt, expected, cluster_keys)
    };
    (1..).zip(conversation.labelled_replies()).map(question).collect()
}

fn default_category(calls: usize) -> &'static str {
    ["no call", "one call", "several calls"][calls.min(2)]
}

/// Fails if the expected tool or argument is not offered: that is the suite's mistake, and not the model's.
fn require_offered(Call { name, arguments }: &Call, tools: &[Tool]) -> Result<(), String> {
    let namesakes = tools.iter().filter(|tool| tool.name() == name);
    match namesakes.map(|tool| arguments.keys().find(|key| !tool.declares(key))).min() {
        None if tools.is_empty() => {
            Err(format!("it expects `{name}` but has no tools; give it some, or add --tools FILE"))
        }
        None => Err(format!("it expects `{name}`, which is not among its tools")),
        Some(Some(key)) => Err(format!("it expects the argument `{key}`, which `{name}` does not declare")),
        Some(None) => Ok(()),
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let argument = |(key, value): (&String, &Value), rule: &Rule| match (rule, value) {
            (Rule::Bfcl(_), Value::Array(options)) => {
                let options = options
                    .iter()
                    .map(|option| if option == "" { "left out".to_owned() } else { option.to_string() });
                format!("{key}={}", Vec::from_iter(options).join(" or "))
            }
            _ => format!("{key}={value}"),
        };
        let call = |(call, rule): &(Call, Rule)| {
            format!(
                "{}({})",
                call.name,
                Vec::from_iter(call.arguments.iter().map(|entry| argument(entry, rule))).join(", ")
            )
        };
        let step = |Step { expected, .. }: &Step| call(expected);
        match &self.reply {
            Expectation::Task(task) => f.write_str(&Vec::from_iter(task.steps().map(step)).join("\n")),
            Expectation::AnyCall => f.write_str("any call"),
            Expectation::Text(None) => f.write_str("text, with no call"),
            Expectation::Text(Some(kind)) => write!(f, "{}, with no call", described(*kind)),
            Expectation::Calls(calls) => f.write_str(&Vec::from_iter(calls.iter().map(call)).join("\n")),
        }?;
        self.contains.iter().try_for_each(|text| write!(f, "\na reply that holds {text:?}"))
    }
}
