//! The agent loop: a conversation in which the model's tool calls are run.

use std::fmt;

use serde::Serialize;
use tooltune_chat::{Answer, AnswerError, Answerer, Call, Conversation, Flaw, Format, Message, Reply};
use tooltune_client::ClientError;
use tooltune_data::{call_problem, remove_null_arguments};

use crate::toolbox::{MARKERS, ToolOutput, escape_control_tokens};
use crate::{AgentError, Limits, Result, Toolbox};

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
    /// The call breaks its tool's schema, and was not run.
    Invalid,
    Refused,
    /// The fallback model repeated a call that the first model had run, and got that result.
    Reused,
}

/// One call, and the result that the model was given.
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

/// The answer to one request, with the calls that led to it.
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

/// The session's user, who approves calls and sees events.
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
    /// The model's own control tokens, to escape in results besides the built-in ones.
    pub control_tokens: Vec<String>,
    last_result: Option<String>,
}

/// Why a model could not finish a request, which passes it to the fallback.
type FallbackReason = String;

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

    /// Answers a request. On failure the conversation keeps the calls that were made; with none, it drops the request.
    pub fn ask(&mut self, request: &str, operator: &mut dyn Operator) -> Result<Exchange> {
        self.conversation.messages.push(Message::User(request.to_owned()));
        let mut steps = Vec::new();
        let mut ending = self.tool_loop(false, &mut steps, operator);
        if let (Ok(Err(why)), Some(_)) = (&ending, &self.fallback) {
            operator.on_event(Event::Tier(Tier::Fallback, why));
            ending = self.tool_loop(true, &mut steps, operator);
        }
        if steps.is_empty() && matches!(self.conversation.messages.last(), Some(Message::User(_))) {
            self.conversation.messages.pop();
        }
        let last = self.fallback.as_ref().unwrap_or(&self.first);
        ending?.map_err(|why| AgentError::Unfinished { model: last.model.name(), why })
    }

    /// Masks the model's turns since the last request out of the loss.
    pub fn mask_last_exchange(&mut self) {
        for message in self.conversation.messages.iter_mut().rev() {
            match message {
                Message::Assistant(reply) => reply.trainable = false,
                Message::User(_) => break,
                _ => {}
            }
        }
    }

    /// Lets one model call tools until it answers in text.
    fn tool_loop(
        &mut self,
        is_fallback: bool,
        steps: &mut Vec<Step>,
        operator: &mut dyn Operator,
    ) -> Result<Result<Exchange, FallbackReason>> {
        let inherited = steps.len();
        let is_last_resort = is_fallback || self.fallback.is_none();
        for round in 0.. {
            let chat_model = self.fallback.as_mut().filter(|_| is_fallback).unwrap_or(&mut self.first);
            let Some(answer) = chat_model.next_turn(&self.conversation, operator)? else {
                return Ok(Err("it has no tools, and chat.tagged_models does not list it".into()));
            };
            let Answer { reasoning, text, mut calls, flaw, .. } = answer;
            let reply = |text: &str, calls| {
                Message::Assistant(Reply { reasoning, text: text.to_owned(), calls, trainable: true })
            };
            let tier = if is_fallback { Tier::Fallback } else { chat_model.tier() };
            // Small models often have nothing to say after a result, and the calls before it still count.
            if let Some(flaw) = flaw.filter(|&flaw| flaw != Flaw::Empty || !is_last_resort) {
                return Ok(Err(format!("its answer cannot be used: {flaw}")));
            } else if calls.is_empty() {
                self.conversation.messages.extend(flaw.is_none().then(|| reply(&text, calls)));
                return Ok(Ok(Exchange {
                    answer: text,
                    tier,
                    model: chat_model.model.name(),
                    calls: steps.clone(),
                }));
            } else if round == self.max_rounds {
                break;
            }
            calls.iter_mut().for_each(|call| _ = remove_null_arguments(call, &self.conversation.tools));
            let (turn, done) = (self.conversation.messages.len(), steps.len());
            self.conversation.messages.push(reply(before_calls(&text), calls.clone()));
            for call in calls {
                let (status, result, kept) = self.run_call(&call, &steps[..inherited], operator);
                // Overwrite the last result even with `None`: an older result must not pass for this one.
                self.last_result.clone_from(&kept);
                let step = Step {
                    call,
                    tier,
                    outcome: status,
                    result: escape_control_tokens(result, &self.control_tokens),
                    kept,
                };
                self.conversation.messages.push(Message::ToolResult {
                    name: Some(step.call.name.clone()),
                    content: step.result.clone(),
                });
                operator.on_event(Event::Step(&step));
                steps.push(step);
            }
            // Mask the loss on a turn with a refused, invalid or failed call. Such a call keeps no result.
            if let Message::Assistant(reply) = &mut self.conversation.messages[turn] {
                reply.trainable = steps[done..].iter().all(|step| step.kept.is_some());
            }
        }
        Ok(Err(format!("it was still calling tools after chat.max_rounds = {}", self.max_rounds)))
    }

    fn run_call(
        &self,
        call: &Call,
        inherited: &[Step],
        operator: &mut dyn Operator,
    ) -> (CallStatus, String, Option<String>) {
        let error = |status, problem: &str| (status, format!("error: {problem}"), None);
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
                Ok(ToolOutput { shown, kept }) => (CallStatus::Ran, shown, Some(kept)),
                Err(problem) => error(CallStatus::Failed, &problem),
            }
        }
    }
}

impl ChatModel<'_> {
    fn tier(&self) -> Tier {
        if self.has_tools { Tier::Native } else { Tier::Tagged }
    }

    /// The model's next turn, or `None` if there is no way to give it tools.
    fn next_turn(
        &mut self,
        conversation: &Conversation,
        operator: &mut dyn Operator,
    ) -> Result<Option<Answer>> {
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

/// The text before the first call marker: a raw generation also spells out its calls.
fn before_calls(text: &str) -> &str {
    // Llama 3's call has no marker.
    if !Format::LLAMA3.parse(text, false, &[]).calls.is_empty() {
        return "";
    }
    let marks = Format::ALL.into_iter().flat_map(Format::call_markers).chain(&MARKERS[..1]);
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
