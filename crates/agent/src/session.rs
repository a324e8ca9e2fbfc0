//! A conversation in which the model's calls are run.

use std::fmt;

use serde::Serialize;
use tooltune_chat::{Answer, AnswerError, Answerer, Call, Conversation, Format, Message};
use tooltune_client::ClientError;
use tooltune_data::{call_problem, remove_null_arguments};

use crate::toolbox::Returned;
use crate::{AgentError, Limits, Result, Toolbox};

/// Besides the formats' own: the tags of calls and results, and how most other models' control tokens begin.
const STRUCTURE: [&str; 5] = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<|"];

/// A model, and how it may be given tools.
pub struct ChatModel<'a> {
    pub model: &'a dyn Answerer,
    pub has_tools: bool,
    pub may_use_tags: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Native,
    Tagged,
    Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CallStatus {
    Ran,
    Failed,
    /// It breaks its tool's schema, and was not run.
    Invalid,
    Refused,
    /// The fallback asked for what the first model had already run.
    Reused,
}

/// One call, and what the model was told of it.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub call: Call,
    pub tier: Tier,
    pub outcome: CallStatus,
    pub result: String,
    #[serde(skip)]
    kept: Option<String>,
}

/// One request, answered.
#[derive(Debug, Serialize)]
pub struct Exchange {
    pub answer: String,
    pub tier: Tier,
    pub model: String,
    pub calls: Vec<Step>,
}

pub enum Event<'a> {
    /// The tier changes, for this reason.
    Tier(Tier, &'a str),
    Step(&'a Step),
}

/// Whoever the session works for.
pub trait Operator {
    fn approves(&mut self, call: &Call) -> bool;
    fn on_event(&mut self, event: Event);
}

pub struct Session<'a> {
    pub conversation: Conversation,
    toolbox: Toolbox,
    first: ChatModel<'a>,
    pub fallback: Option<ChatModel<'a>>,
    limits: Limits,
    /// How many turns of calls each model gets for one request.
    max_rounds: usize,
    /// What a result must not spell, beyond what no result may.
    pub control_tokens: Vec<String>,
    last_result: Option<String>,
}

/// Why a model hands over.
type Stuck = String;

impl<'a> Session<'a> {
    pub fn new(toolbox: Toolbox, first: ChatModel<'a>, limits: Limits, max_rounds: usize) -> Self {
        let conversation = Conversation { tools: toolbox.catalog.tools(), messages: Vec::new() };
        Self {
            conversation,
            toolbox,
            first,
            fallback: None,
            limits,
            max_rounds,
            control_tokens: Vec::new(),
            last_result: None,
        }
    }

    /// If it fails, the conversation keeps the calls that were made, or else loses the request.
    pub fn ask(&mut self, request: &str, operator: &mut dyn Operator) -> Result<Exchange> {
        self.conversation.messages.push(Message::User(request.to_owned()));
        let mut steps = Vec::new();
        let mut ending = self.work(false, &mut steps, operator);
        if let (Ok(Err(why)), Some(_)) = (&ending, &self.fallback) {
            operator.on_event(Event::Tier(Tier::Fallback, why));
            ending = self.work(true, &mut steps, operator);
        }
        if steps.is_empty() && matches!(self.conversation.messages.last(), Some(Message::User(_))) {
            self.conversation.messages.pop();
        }
        let last = self.fallback.as_ref().unwrap_or(&self.first);
        ending?.map_err(|why| AgentError::Unfinished { model: last.model.name(), why })
    }

    /// Lets one model call tools until it answers in text.
    fn work(
        &mut self,
        is_fallback: bool,
        steps: &mut Vec<Step>,
        operator: &mut dyn Operator,
    ) -> Result<Result<Exchange, Stuck>> {
        let inherited = steps.len();
        for round in 0.. {
            let speaker = self.fallback.as_mut().filter(|_| is_fallback).unwrap_or(&mut self.first);
            let Answer { text, mut calls, flaw, .. } = match speaker.speak(&self.conversation, operator)? {
                Some(answer) => answer,
                None => return Ok(Err("it has no tools, and chat.tagged_models does not list it".into())),
            };
            let tier = if is_fallback { Tier::Fallback } else { speaker.tier() };
            if let Some(flaw) = flaw {
                return Ok(Err(format!("its answer cannot be used: {flaw}")));
            } else if calls.is_empty() {
                self.conversation.messages.push(Message::assistant(&text, calls));
                return Ok(Ok(Exchange {
                    answer: text,
                    tier,
                    model: speaker.model.name(),
                    calls: steps.clone(),
                }));
            } else if round == self.max_rounds {
                break;
            }
            calls.iter_mut().for_each(|call| _ = remove_null_arguments(call, &self.conversation.tools));
            let (turn, done) = (self.conversation.messages.len(), steps.len());
            self.conversation.messages.push(Message::assistant(before_calls(&text), calls.clone()));
            for call in calls {
                let (outcome, result, kept) = self.settle(&call, &steps[..inherited], operator);
                // Also if there is none: an older result must not pass for this one.
                self.last_result.clone_from(&kept);
                let step = Step { call, tier, outcome, result: self.defused(result), kept };
                self.conversation.messages.push(Message::ToolResult {
                    name: Some(step.call.name.clone()),
                    content: step.result.clone(),
                });
                operator.on_event(Event::Step(&step));
                steps.push(step);
            }
            // In a log, a turn with a refused, invalid or failed call is only context. Such a call keeps no result.
            if let Message::Assistant(reply) = &mut self.conversation.messages[turn] {
                reply.trainable = steps[done..].iter().all(|step| step.kept.is_some());
            }
        }
        Ok(Err(format!("it was still calling tools after chat.max_rounds = {}", self.max_rounds)))
    }

    fn settle(
        &self,
        call: &Call,
        inherited: &[Step],
        operator: &mut dyn Operator,
    ) -> (CallStatus, String, Option<String>) {
        let error = |outcome, problem: &str| (outcome, format!("error: {problem}"), None);
        // A call that failed may have done part of its work.
        let was_run =
            |step: &&Step| step.call == *call && matches!(step.outcome, CallStatus::Ran | CallStatus::Failed);
        if let Some(step) = inherited.iter().rfind(was_run) {
            (CallStatus::Reused, step.result.clone(), step.kept.clone())
        } else if let Some(problem) = call_problem(call, &self.conversation.tools) {
            error(CallStatus::Invalid, &problem)
        } else if !operator.approves(call) {
            error(CallStatus::Refused, "the user did not allow this call")
        } else {
            match self.toolbox.run(call, self.last_result.as_deref(), self.limits) {
                Ok(Returned { shown, kept }) => (CallStatus::Ran, shown, Some(kept)),
                Err(problem) => error(CallStatus::Failed, &problem),
            }
        }
    }

    /// A space after its first character makes a control token plain text.
    fn defused(&self, result: String) -> String {
        let known = Format::ALL.into_iter().flat_map(Format::control_tokens).chain(STRUCTURE);
        let tokens = known.map(str::to_owned).chain(self.control_tokens.iter().cloned());
        tokens.fold(result, |result, token| {
            let (first, rest) = token.split_at(token.ceil_char_boundary(1));
            result.replace(&token, &format!("{first} {rest}"))
        })
    }
}

impl ChatModel<'_> {
    fn tier(&self) -> Tier {
        if self.has_tools { Tier::Native } else { Tier::Tagged }
    }

    /// `None` if there is no way to give it tools.
    fn speak(&mut self, conversation: &Conversation, operator: &mut dyn Operator) -> Result<Option<Answer>> {
        let model = self.model;
        let ask =
            |prompt: &Conversation| model.answer(&[prompt], &mut |_| {}).map(|mut answers| answers.remove(0));
        let unanswered = |error: AnswerError| AgentError::Unanswered {
            model: model.name(),
            cause: error.cause.to_string(),
        };
        if self.has_tools || conversation.tools.is_empty() {
            match ask(conversation) {
                Err(error) if error.cause.downcast_ref().is_some_and(ClientError::is_about_tools) => {
                    self.has_tools = false
                }
                answer => return answer.map(Some).map_err(unanswered),
            }
            if self.may_use_tags {
                operator.on_event(Event::Tier(Tier::Tagged, "the server rejects tools"));
            }
        }
        let answer =
            self.may_use_tags.then(|| ask(&conversation.as_tagged_text())).transpose().map_err(unanswered)?;
        Ok(answer.map(|answer| Answer::from_tagged_text(&answer.text, answer.cut_off, &conversation.tools)))
    }
}

/// A whole generation also spells its calls.
fn before_calls(text: &str) -> &str {
    let marks = Format::ALL.into_iter().flat_map(Format::call_markers).chain(&STRUCTURE[..1]);
    text[..marks.filter_map(|mark| text.find(mark)).min().unwrap_or(text.len())].trim()
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Tagged => "tagged text",
            Self::Fallback => "fallback",
        })
    }
}
