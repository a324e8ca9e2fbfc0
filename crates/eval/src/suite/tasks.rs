//! Reads a task: from a request's `steps`, or from a whole conversation.

use serde_json::Value;
use tooltune_chat::{Call, Conversation, Message, Tool};

use super::requests::{require_answerable, require_known_keys};
use super::{Expectation, Question, Rule};
use crate::clusters::ClusterKeys;
use crate::task::{Stage, Step, Task};

pub(super) const CATEGORY: &str = "task";
const MOST_STEPS: usize = 64;

pub(super) fn of_steps(steps: &Value, tools: &[Tool]) -> Result<Task, String> {
    // A table's cell holds the list as text.
    let parsed = steps.as_str().and_then(|text| text.parse::<Value>().ok());
    let steps = parsed.as_ref().unwrap_or(steps).as_array().filter(|steps| steps.len() <= MOST_STEPS);
    let steps = steps.ok_or_else(|| format!("`steps` is not a list of at most {MOST_STEPS}"))?;
    let mut task = Task::default();
    for (number, step) in (1..).zip(steps) {
        add_step(&mut task, step, tools).map_err(|problem| format!("step {number}: {problem}"))?;
    }
    require_call(task)
}

fn add_step(task: &mut Task, step: &Value, tools: &[Tool]) -> Result<(), String> {
    if let Some(request) = step["request"].as_str() {
        require_known_keys(step, "a step of the user's", &["request"], |_| false)?;
        task.stages.push(Stage { request: Some(request.to_owned()), steps: Vec::new() });
        return Ok(());
    }
    require_known_keys(step, "a step", &["tool", "arguments", "result", "fails"], |_| false)?;
    let name = step["tool"].as_str().ok_or("it has no `tool`, and no `request`")?.to_owned();
    let arguments = match &step["arguments"] {
        Value::Null => Default::default(),
        given => given.as_object().ok_or("`arguments` is not an object")?.clone(),
    };
    let call = Call { name, arguments };
    require_answerable(&call, tools)?;
    let result = step.get("result").filter(|result| !result.is_null());
    let result = result.map(|result| result.as_str().map_or_else(|| result.to_string(), str::to_owned));
    task.add(Step { expected: (call, Rule::Patterns), result, fails: step["fails"] == true });
    Ok(())
}

/// The conversation up to its first reply is the prompt. Its calls are needed, and its results and further requests are the script.
pub(super) fn of_conversation(
    place: &str,
    whole: &Conversation,
    template: Option<u64>,
) -> Result<Question, String> {
    let (first, _) =
        whole.labelled_replies().next().ok_or("the conversation has no turn of the model's to expect")?;
    let mut task = Task::default();
    for (index, message) in whole.messages.iter().enumerate().skip(first) {
        match message {
            Message::User(request) => {
                task.stages.push(Stage { request: Some(request.clone()), steps: Vec::new() })
            }
            Message::Assistant(reply) => {
                let mut results = whole.messages[index + 1..].iter().map_while(|message| match message {
                    Message::ToolResult { content, .. } => Some(content.clone()),
                    _ => None,
                });
                for call in &reply.calls {
                    let result = results.next();
                    task.ends_at_calls = result.is_none();
                    task.add(Step { expected: (call.clone(), Rule::Exact), result, fails: false });
                }
            }
            Message::System(_) | Message::ToolResult { .. } => {}
        }
    }
    let prompt = Conversation { tools: whole.tools.clone(), messages: whole.messages[..first].to_vec() };
    let keys = ClusterKeys::of(whole, whole.calls(), template);
    Ok(Question::new(place.to_owned(), CATEGORY, prompt, Expectation::Task(require_call(task)?), keys))
}

fn require_call(task: Task) -> Result<Task, String> {
    if task.steps().count() > 0 { Ok(task) } else { Err("a task needs a call".into()) }
}
