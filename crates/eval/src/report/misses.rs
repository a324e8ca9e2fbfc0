//! The questions that a model got wrong, as the report shows them.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tooltune_chat::{Answer, Call, Message};

use crate::{Answers, Question, Role, Verdict};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Misses {
    cases: Vec<Case>,
    /// The distinct system prompts and tool lists: hundreds of cases may share a very long one.
    contexts: Vec<Context>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Case {
    id: String,
    category: String,
    context: usize,
    /// Each message's role and text.
    messages: Vec<(String, String)>,
    expected: String,
    /// Each model's answer, the tuned model's first.
    answers: Vec<CaseAnswer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Context {
    system: String,
    names: Vec<String>,
    tools: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct CaseAnswer {
    role: Role,
    text: String,
    cut_off: bool,
    verdict: Option<Verdict>,
}

impl Misses {
    pub fn gather(questions: &[Question], by_model: &[Answers]) -> Self {
        let mut misses = Self::default();
        for (index, Question { id, category, prompt, expected, .. }) in questions.iter().enumerate() {
            if by_model.iter().all(|model| model.verdicts[index].is_ok()) {
                continue;
            }
            let (system, messages) = match prompt.messages.as_slice() {
                [Message::System(text), rest @ ..] => (text.clone(), rest),
                all => (String::new(), all),
            };
            let names = prompt.tools.iter().map(|tool| tool.name().to_owned()).collect();
            let context = Context {
                system,
                names,
                tools: prompt.tools.iter().map(|tool| format!("{}\n", tool.definition())).collect(),
            };
            let place = misses.contexts.iter().position(|known| *known == context).unwrap_or_else(|| {
                misses.contexts.push(context);
                misses.contexts.len() - 1
            });
            let case_answer = |model: &Answers| CaseAnswer {
                role: model.role,
                text: shown(&model.answers[index]),
                cut_off: model.answers[index].cut_off,
                verdict: model.verdicts[index].clone().err(),
            };
            let mut answers: Vec<_> = by_model.iter().map(case_answer).collect();
            answers.sort_by_key(|answer| answer.role == Role::Base);
            misses.cases.push(Case {
                id: id.clone(),
                category: category.clone(),
                context: place,
                messages: messages.iter().map(role_and_text).collect(),
                expected: expected.to_string(),
                answers,
            });
        }
        misses
    }
}

fn with_calls(text: &str, calls: &[Call]) -> String {
    let calls = calls.iter().map(|call| format!("{}({})", call.name, Value::from(call.arguments.clone())));
    Vec::from_iter([text.to_owned()].into_iter().filter(|text| !text.is_empty()).chain(calls)).join("\n")
}

/// An answer's text, with its calls appended unless the text already spells them out.
fn shown(answer: &Answer) -> String {
    let is_spelled = answer.calls.iter().all(|call| answer.text.contains(&format!("\"{}\"", call.name)));
    with_calls(&answer.text, if is_spelled { &[] } else { &answer.calls })
}

fn role_and_text(message: &Message) -> (String, String) {
    match message {
        Message::System(text) => ("system".into(), text.clone()),
        Message::User(text) => ("user".into(), text.clone()),
        Message::Assistant(reply) => ("model".into(), with_calls(&reply.text, &reply.calls)),
        Message::ToolResult { content, .. } => ("result".into(), content.clone()),
    }
}
