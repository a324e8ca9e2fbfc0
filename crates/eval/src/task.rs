//! Whole tasks: the model goes on through results, scripted or real, until it answers in text.

use tooltune_chat::{Answer, Call, Conversation, Message, Reply, ToolRunner};

use crate::score::{check_arguments, match_calls, require_contained};
use crate::suite::{Expectation, Rule};
use crate::{EvalError, Miss, Question, Verdict};

/// The calls that a model may make besides the needed ones, where tools really run.
const SPARE_CALLS: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Task {
    /// At least one.
    pub stages: Vec<Stage>,
    /// Whether the task is over with its last calls, and needs no reply.
    pub ends_at_calls: bool,
}

/// What is to happen between one request and the model's reply to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stage {
    /// `None` for the first, whose request is the prompt's.
    pub request: Option<String>,
    /// The needed calls, in any order.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub expected: (Call, Rule),
    /// `None` if the tool must really run.
    pub result: Option<String>,
    /// Whether the call counts even if the tool gives an error.
    pub fails: bool,
}

impl Default for Task {
    fn default() -> Self {
        Self { stages: vec![Stage::default()], ends_at_calls: false }
    }
}

impl Task {
    pub fn add(&mut self, step: Step) {
        self.stages.last_mut().expect("a task has a stage").steps.push(step);
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages.iter().flat_map(|stage| &stage.steps)
    }
}

impl Question {
    /// The tools that must really run for this question.
    pub(crate) fn unscripted_tools(&self) -> Vec<&str> {
        let Expectation::Task(task) = &self.expected.reply else { return Vec::new() };
        let unscripted = task.steps().filter(|step| step.result.is_none() && !task.ends_at_calls);
        unscripted.map(|step| step.expected.0.name.as_str()).collect()
    }
}

/// Fails if a question needs a tool that may not run.
pub fn require_runnable(questions: &[Question], runner: Option<&dyn ToolRunner>) -> Result<(), EvalError> {
    for question in questions {
        let may_run = |tool: &&str| runner.is_some_and(|runner| runner.may_run(tool));
        if let Some(tool) = question.unscripted_tools().into_iter().find(|tool| !may_run(tool)) {
            let problem = format!(
                "`{tool}` has no `result`; give it one, or let it run with --mcp or --nushell, and --allow"
            );
            return Err(EvalError::BadQuestion { place: question.id.clone(), problem });
        }
    }
    Ok(())
}

/// One model's way through one question. Any but a task is over after one answer.
pub(crate) struct Attempt<'a> {
    question: &'a Question,
    pub conversation: Conversation,
    runner: Option<&'a dyn ToolRunner>,
    stages: &'a [Stage],
    unmet: Vec<&'a Step>,
    /// The calls since the last request, and whether each succeeded.
    made: Vec<(Call, bool)>,
    /// The last answer, with the calls of all.
    answer: Option<Answer>,
    verdict: Option<Result<(), Verdict>>,
}

impl<'a> Attempt<'a> {
    pub fn new(question: &'a Question, runner: Option<&'a dyn ToolRunner>) -> Self {
        let stages =
            if let Expectation::Task(task) = &question.expected.reply { &task.stages[..] } else { &[] };
        let unmet = stages.iter().take(1).flat_map(|stage| &stage.steps).collect();
        let conversation = question.prompt.clone();
        Self { question, conversation, runner, stages, unmet, made: Vec::new(), answer: None, verdict: None }
    }

    pub fn is_over(&self) -> bool {
        self.verdict.is_some()
    }

    /// `None` until it is over.
    pub fn outcome(self) -> Option<(Answer, Result<(), Verdict>)> {
        self.answer.zip(self.verdict)
    }

    pub fn take(&mut self, mut answer: Answer) {
        self.verdict = match &self.question.expected.reply {
            Expectation::Task(task) => self
                .advance(task, &answer)
                .map_or_else(|miss| Some(Err(miss)), |is_done| is_done.then_some(Ok(()))),
            _ => Some(crate::judge(self.question, &answer)),
        };
        if let Some(earlier) = self.answer.take() {
            answer.calls.splice(..0, earlier.calls);
            answer.call_probability = earlier.call_probability;
        }
        self.answer = Some(answer);
    }

    /// Whether the task is done.
    fn advance(&mut self, task: &Task, answer: &Answer) -> Result<bool, Verdict> {
        if let Some(flaw) = answer.flaw {
            return Miss::Malformed.because(flaw);
        }
        // A raw generation spells its calls in its text too.
        let text = if answer.calls.is_empty() { answer.text.clone() } else { String::new() };
        let reply =
            Reply { reasoning: answer.reasoning.clone(), text, calls: answer.calls.clone(), trainable: true };
        self.conversation.messages.push(Message::Assistant(reply));
        for call in &answer.calls {
            let content = self.result(call)?;
            self.conversation.messages.push(Message::ToolResult { name: Some(call.name.clone()), content });
        }
        if !answer.calls.is_empty() {
            return Ok(task.ends_at_calls && self.stages.len() == 1 && self.unmet.is_empty());
        }

        if let Some(step) = self.unmet.first() {
            let tried = self.made.iter().rfind(|(call, _)| call.name == step.expected.0.name);
            tried.map_or(Ok(()), |(call, _)| {
                check_arguments(&step.expected, call, &self.conversation.tools)
            })?;
            return Miss::MissingCall
                .because(format_args!("it answers before a call of `{}` has worked", step.expected.0.name));
        }
        self.stages = &self.stages[1..];
        let Some(Stage { request, steps }) = self.stages.first() else {
            return require_contained(&self.question.expected.contains, &answer.text).map(|()| true);
        };
        self.conversation.messages.extend(request.clone().map(Message::User));
        (self.unmet, self.made) = (steps.iter().collect(), Vec::new());
        Ok(false)
    }

    fn result(&mut self, call: &Call) -> Result<String, Verdict> {
        let tools = &self.conversation.tools;
        let needed = self.unmet.iter().position(|Step { expected, .. }| {
            expected.0.name == call.name && check_arguments(expected, call, tools).is_ok()
        });
        // A call that failed may be tried again, once another has changed something.
        let is_stuck = self.made.last().is_some_and(|(last, worked)| last == call && !worked);
        if is_stuck
            || needed.is_none() && self.made.iter().any(|(earlier, worked)| earlier == call && *worked)
        {
            return Miss::RepeatedCall
                .because(format_args!("it makes the same call of `{}` again", call.name));
        }
        let step = needed.map(|place| self.unmet[place]);
        let has_room = self.made.len() < self.stages[0].steps.len() + SPARE_CALLS;
        let result = match (step.and_then(|step| step.result.clone()), self.runner.filter(|_| has_room)) {
            (Some(scripted), _) => Ok(scripted),
            (None, Some(runner)) => runner.run(call),
            (None, None) if step.is_some() && has_room => Ok(String::new()),
            (None, None) => {
                let next =
                    Vec::from_iter(self.unmet.first().filter(|_| has_room).map(|step| step.expected.clone()));
                return match_calls(&next, std::slice::from_ref(call), tools).map(|()| String::new());
            }
        };
        if let Some(place) = needed.filter(|&place| result.is_ok() || self.unmet[place].fails) {
            self.unmet.remove(place);
        }
        self.made.push((call.clone(), result.is_ok()));
        Ok(result.unwrap_or_else(|error| error))
    }
}
