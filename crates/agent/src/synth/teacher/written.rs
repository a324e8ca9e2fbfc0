//! An example as the journal keeps it, and the checks that make it a row.

use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tooltune_chat::{Call, Conversation, Message, Tool};

use super::{Kind, rejection};
use crate::synth::given::{Given, phrasing, spelled, words};
use crate::synth::{Draft, Rejection, SynthOptions, ToolSet};

/// A shorter word of a result may be in any reply by chance.
const SHORTEST_FACT: usize = 4;

/// What the example of one number is to be.
pub(super) struct Assignment<'a> {
    pub kind: Kind,
    pub target: &'a Tool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Written {
    pub turns: Vec<Turn>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Turn {
    pub request: String,
    #[serde(default)]
    pub calls: Vec<Call>,
    #[serde(default)]
    pub results: Vec<Value>,
    /// Whether the results are the tools' own.
    #[serde(default)]
    pub ran: bool,
    #[serde(default)]
    pub answer: Option<String>,
}

impl<'a> Assignment<'a> {
    pub fn numbered(number: usize, kinds: &[Kind], tools: &ToolSet<'a>) -> Self {
        Self { kind: kinds[number % kinds.len()], target: &tools.all[number / kinds.len() % tools.all.len()] }
    }

    pub fn called(&self) -> Vec<&str> {
        Vec::from_iter((!matches!(self.kind, Kind::NoTool | Kind::Refusal)).then(|| self.target.name()))
    }

    fn is_met_by(&self, turns: &[Turn]) -> bool {
        let calls_target =
            turns.iter().flat_map(|turn| &turn.calls).any(|call| call.name == self.target.name());
        turns.iter().all(|turn| !turn.request.trim().is_empty())
            && match (self.kind, turns) {
                (Kind::Explicit | Kind::Natural | Kind::CloseChoice, [turn]) => {
                    calls_target && turn.calls.len() == 1
                }
                (Kind::NoTool | Kind::Refusal, [turn]) => turn.calls.is_empty() && turn.is_answered(),
                (Kind::Parallel, [turn]) => {
                    calls_target && turn.calls.iter().any(|call| *call != turn.calls[0])
                }
                (Kind::MultiTurn, [_, _, ..]) => calls_target && turns.iter().all(Turn::is_answered),
                (Kind::MissingValue, [first, _]) => {
                    calls_target && first.calls.is_empty() && first.is_answered()
                }
                _ => false,
            }
    }
}

impl Turn {
    fn is_answered(&self) -> bool {
        self.results.len() == self.calls.len()
            && self.answer.as_ref().is_some_and(|text| !text.trim().is_empty())
    }

    /// The longest word that the answer takes from the results.
    fn fact(&self) -> Option<String> {
        let returned = Given::of(&Vec::from_iter(self.results.iter().map(spelled)).join(" "));
        let asked = Given::of(&self.request);
        let is_fact = |word: &Value| returned.has(word) && !asked.has(word);
        let facts = words(self.answer.as_ref()?)
            .filter(|word| word.len() >= SHORTEST_FACT && is_fact(&word.as_str().into()));
        facts.max_by_key(String::len)
    }
}

/// Fails if a call has a value that was not given.
pub(super) fn require_given(calls: &[Call], given: &Given, tools: &ToolSet) -> Result<(), Rejection> {
    match calls.iter().flat_map(|call| given.lacks(call, tools.get(&call.name))).next() {
        Some(value) => Err(rejection("unsaid_value", format!("nobody says {value}"))),
        None => Ok(()),
    }
}

impl Written {
    pub fn draft(
        self,
        assignment: &Assignment,
        options: &SynthOptions,
        tools: &ToolSet,
    ) -> Result<Draft, Rejection> {
        let Assignment { kind, target } = *assignment;
        if !assignment.is_met_by(&self.turns) {
            return Err(rejection(
                "not_as_asked",
                format!("it is no {} example for `{}`", kind.name(), target.name()),
            ));
        }
        let phrasing = phrasing(&self.turns[0].request, self.turns.iter().flat_map(|turn| &turn.calls));
        let (mut conversation, mut given, mut contains) =
            (Conversation::default(), Given::default(), Vec::new());
        for turn in self.turns {
            given.add(&turn.request);
            require_given(&turn.calls, &given, tools)?;
            let goes_on =
                turn.is_answered() && (turn.calls.is_empty() || turn.ran || kind == Kind::MultiTurn);
            contains = Vec::from_iter(turn.fact().filter(|_| goes_on));
            let Turn { request, calls, results, answer, .. } = turn;
            let names = Vec::from_iter(calls.iter().map(|call| Some(call.name.clone())));
            conversation.messages.push(Message::User(request));
            conversation.messages.extend((!calls.is_empty()).then(|| Message::assistant("", calls)));
            if goes_on {
                for (name, content) in names.into_iter().zip(results.iter().map(spelled)) {
                    given.add(&content);
                    conversation.messages.push(Message::ToolResult { name, content });
                }
                conversation.messages.push(Message::assistant(answer.unwrap_or_default(), Vec::new()));
            }
        }
        tools.admit(&mut conversation)?;
        conversation.tools.extend(tools.neighbours(target, 1).into_iter().chain([target]).cloned());

        // The split goes by a hash of the phrasing, so that its rows are all in training or all in the test.
        let is_test = options.random_for(&phrasing, 0).random_bool(options.test_share);
        Ok(Draft {
            conversation,
            phrasing,
            contains,
            is_test,
            category: kind.name().to_owned(),
            origin: Value::Null,
        })
    }
}
