//! Whether an answer is right and, if it is not, what kind of miss it is.

mod bfcl;
mod letter_case;
pub(crate) mod pattern;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tooltune_chat::{Answer, Call, ReplyKind, Tool};
use tooltune_data::call_problem;

use crate::Question;
use crate::suite::{Expectation, Rule};
use letter_case::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Miss {
    Malformed,
    NeedlessCall,
    MissingCall,
    WrongTool,
    UnknownTool,
    MissingArgument,
    InventedArgument,
    WrongArgument,
    WrongReply,
    RepeatedCall,
}

/// Why an answer is wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub miss: Miss,
    pub detail: String,
}

impl Miss {
    pub(crate) fn because<T>(self, detail: impl fmt::Display) -> Result<T, Verdict> {
        Err(Verdict { miss: self, detail: detail.to_string() })
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Scores one answer, and of a task only whether it begins with a call. A malformed answer is always wrong, even where no call is expected.
pub fn judge(question: &Question, answer: &Answer) -> Result<(), Verdict> {
    if let Some(flaw) = answer.flaw {
        return Miss::Malformed.because(flaw);
    }
    match (&question.expected.reply, answer.calls.first()) {
        (Expectation::Text(_), Some(call)) => {
            Miss::NeedlessCall.because(format_args!("it calls `{}`", call.name))
        }
        (Expectation::Text(None), None) => Ok(()),
        (Expectation::Text(Some(expected)), None) => match_text(*expected, ReplyKind::of_text(&answer.text)),
        (Expectation::Calls(expected), _) => match_calls(expected, &answer.calls, &question.prompt.tools),
        (Expectation::AnyCall | Expectation::Task(_), Some(_)) => Ok(()),
        (Expectation::AnyCall | Expectation::Task(_), None) => Miss::MissingCall.because("it makes no call"),
    }?;
    require_contained(&question.expected.contains, &answer.text)
}

pub(crate) fn require_contained(parts: &[String], text: &str) -> Result<(), Verdict> {
    let text = text.to_lowercase();
    match parts.iter().find(|part| !text.contains(&part.to_lowercase())) {
        Some(part) => Miss::WrongReply.because(format_args!("it does not hold {part:?}")),
        None => Ok(()),
    }
}

fn match_text(expected: ReplyKind, given: ReplyKind) -> Result<(), Verdict> {
    // An answer may well end in a question.
    if given == expected || (expected, given) == (ReplyKind::Answer, ReplyKind::Question) {
        return Ok(());
    }
    Miss::WrongReply.because(format_args!("it is {}, not {}", described(given), described(expected)))
}

pub(crate) fn described(kind: ReplyKind) -> &'static str {
    match kind {
        ReplyKind::Call => "a call",
        ReplyKind::Question => "a question back",
        ReplyKind::Refusal => "a refusal",
        ReplyKind::Answer => "a plain answer",
    }
}

pub(crate) fn match_calls(expected: &[(Call, Rule)], calls: &[Call], tools: &[Tool]) -> Result<(), Verdict> {
    if let Some(call) = calls.iter().find(|call| tools.iter().all(|tool| tool.name() != call.name)) {
        return Miss::UnknownTool.because(format_args!("`{}` is not on offer", call.name));
    }
    let (mut owners, mut unmet) = (vec![None; calls.len()], Vec::new());
    let fits = |one: usize, call: usize| {
        expected[one].0.name == calls[call].name
            && check_arguments(&expected[one], &calls[call], tools).is_ok()
    };
    for (index, one) in expected.iter().enumerate() {
        // BFCL matches greedily: the first expectation to take a call keeps it.
        let mut settled = vec![matches!(one.1, Rule::Bfcl(_)); calls.len()];
        if !take_call(index, &fits, &mut owners, &mut settled) {
            unmet.push(one);
        }
    }
    let left: Vec<_> =
        calls.iter().zip(owners).filter_map(|(call, owner)| owner.is_none().then_some(call)).collect();
    let near = unmet.iter().find_map(|one| Some((one, left.iter().find(|call| call.name == one.0.name)?)));
    match (near, unmet.first(), left.first()) {
        (Some((one, call)), ..) => check_arguments(one, call, tools),
        (_, Some((one, _)), Some(call)) => {
            Miss::WrongTool.because(format_args!("it calls `{}`, not `{}`", call.name, one.name))
        }
        (_, Some((one, _)), None) => {
            Miss::MissingCall.because(format_args!("a call of `{}` is missing", one.name))
        }
        (_, None, Some(call)) => {
            Miss::NeedlessCall.because(format_args!("a call of `{}` is one too many", call.name))
        }
        (_, None, None) => Ok(()),
    }
}

/// One augmenting path of bipartite matching: takes a free call that fits, or one whose owner can take another.
fn take_call(
    one: usize,
    fits: &impl Fn(usize, usize) -> bool,
    owners: &mut [Option<usize>],
    settled: &mut [bool],
) -> bool {
    let fitting = Vec::from_iter((0..owners.len()).filter(|&call| fits(one, call)));
    let free = fitting.iter().find(|&&call| owners[call].is_none());
    let taken = free.or_else(|| {
        fitting.iter().find(|&&call| {
            !std::mem::replace(&mut settled[call], true)
                && owners[call].is_some_and(|owner| take_call(owner, fits, owners, settled))
        })
    });
    taken.map(|&call| owners[call] = Some(one)).is_some()
}

pub(crate) fn check_arguments(
    (expected, rule): &(Call, Rule),
    call: &Call,
    tools: &[Tool],
) -> Result<(), Verdict> {
    let (wanted, given) = (&expected.arguments, &call.arguments);
    let tool = tools.iter().find(|tool| tool.name() == call.name);
    let slot = |key: &str| {
        let declared = tool.into_iter().flat_map(Tool::properties).find(|&(name, _)| name == key);
        Slot::parameter(key, declared.map_or(&Value::Null, |(_, schema)| schema))
    };
    let required = tool.into_iter().flat_map(Tool::required).filter(|_| !matches!(rule, Rule::Exact));
    let is_allowed = |key: &str| match rule {
        Rule::Exact => wanted.contains_key(key),
        Rule::Patterns => tool.is_some_and(|tool| tool.declares(key)),
        Rule::Bfcl(properties) => wanted.contains_key(key) && properties.contains_key(key),
    };
    let may_be_left_out = |value: &Value| match rule {
        Rule::Exact => false,
        Rule::Patterns => pattern::is_optional(value),
        Rule::Bfcl(_) => bfcl::is_optional(value),
    };
    let fits = |key: &str, value: &Value, wanted: &Value| match rule {
        Rule::Exact => pattern::equals(value, wanted, slot(key)),
        Rule::Patterns => pattern::fits(value, wanted, slot(key)),
        Rule::Bfcl(properties) => bfcl::fits(value, wanted, &properties[key]),
    };

    let needed = wanted.iter().filter(|(_, value)| !may_be_left_out(value)).map(|(key, _)| key.as_str());
    if let Some(key) = given.keys().find(|key| !is_allowed(key)) {
        Miss::InventedArgument.because(format_args!("`{key}` is not asked for"))
    } else if let Some(key) = needed.chain(required).find(|&key| !given.contains_key(key)) {
        Miss::MissingArgument.because(format_args!("`{key}` is missing"))
    } else if let Some((key, value)) =
        given.iter().find(|(key, value)| wanted.get(*key).is_some_and(|wanted| !fits(key, value, wanted)))
    {
        Miss::WrongArgument.because(format_args!("`{key}` is {value}"))
    } else if matches!(rule, Rule::Bfcl(_)) {
        Ok(())
    } else {
        call_problem(call, tools).map_or(Ok(()), |problem| Miss::WrongArgument.because(problem))
    }
}
