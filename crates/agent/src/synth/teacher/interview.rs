//! The questions to a teacher that make one example.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tooltune_chat::{Call, Tool};
use tooltune_data::{REFUSALS, call_problem, question_for, without_value};

use super::draw::Draw;
use super::prompts::{self, Prompt, VOICES, read_json};
use super::written::{Assignment, Turn, Written, require_given};
use super::{Failure, Kind, Teacher, rejection};
use crate::synth::given::{Given, leaves, spelled, words};
use crate::synth::{SynthOptions, ToolSet};

/// The tools that a teacher has to choose from besides the right ones.
const RIVALS: usize = 3;
/// Tasks to refuse, where the teacher finds that no tool does them.
const OTHER_TASKS: &str = "Book a table at a restaurant|Send an email|Play a song|Order a taxi|Translate a web page|\
    Turn on the lights|Transfer money|Buy a train ticket|Make a phone call|Post on social media|Install a program|\
    Print a document|Add a meeting to the calendar|Look up a stock price|Take a photo|Restart the computer";

/// A tool, a parameter, and how often the tools have all had their turn.
type PoolKey = (String, String, usize);

pub(super) struct Interview<'a> {
    teacher: &'a Teacher<'a>,
    options: &'a SynthOptions,
    pub tools: &'a ToolSet<'a>,
    /// The examples after which the texts of parameters are asked for anew.
    period: usize,
    pools: Mutex<HashMap<PoolKey, Arc<Mutex<Vec<String>>>>>,
}

/// The state of one example.
pub(super) struct Case<'a> {
    interview: &'a Interview<'a>,
    number: usize,
    random: ChaCha8Rng,
    used: Vec<String>,
}

impl<'a> Interview<'a> {
    pub fn new(teacher: &'a Teacher, options: &'a SynthOptions, tools: &'a ToolSet, kinds: usize) -> Self {
        Self { teacher, options, tools, period: kinds * tools.all.len(), pools: Mutex::default() }
    }

    pub fn case(&'a self, number: usize) -> Case<'a> {
        Case { interview: self, number, random: self.options.random(number), used: Vec::new() }
    }

    pub fn write(
        &'a self,
        number: usize,
        &Assignment { kind, target }: &Assignment,
    ) -> Result<Written, Failure> {
        let mut case = self.case(number);
        let other = self.tools.neighbours(target, RIVALS).choose(&mut case.random).copied().unwrap_or(target);
        let turns = match kind {
            Kind::Explicit => vec![case.calling(&[target], "", None, false)?],
            Kind::Natural => vec![case.calling(
                &[target],
                ", and says what is wanted in other words than the task",
                None,
                false,
            )?],
            Kind::CloseChoice => {
                let hint = format!(", and cannot be mistaken for this: {}", prompts::action(other));
                vec![case.calling(&[target], if other == target { "" } else { &hint }, None, false)?]
            }
            Kind::Parallel => vec![case.calling(&[target, other], "", None, false)?],
            Kind::MultiTurn => {
                let first = case.calling(&[target], "", None, true)?;
                let second = case.calling(&[other], "", Some(&first), true)?;
                vec![first, second]
            }
            Kind::MissingValue => case.asking_back(target)?,
            Kind::NoTool => {
                let turn: Turn = case.ask(prompts::knowledge(target), None)?;
                case.require_agreement(&turn.request, &[], target).map(|()| vec![turn])?
            }
            Kind::Refusal => {
                let task = Vec::from_iter(OTHER_TASKS.split('|'))
                    .choose(&mut case.random)
                    .copied()
                    .unwrap_or_default();
                let request = case.request(&format!("Task: {task}. Values: any that you like"), &[], "")?;
                case.require_agreement(&request, &[], target)?;
                let answer = REFUSALS.choose(&mut case.random).map(|&text| text.to_owned());
                vec![Turn { request, answer, ..Turn::default() }]
            }
        };
        Ok(Written { turns })
    }

    /// The reply, or its one `key`.
    fn ask<T: DeserializeOwned>(
        &self,
        prompt: Prompt,
        key: Option<&str>,
        seed: Option<u64>,
    ) -> Result<T, Failure> {
        let text = self.teacher.model.ask_for_json(&prompt.conversation, prompt.schema, seed);
        let reply: Value = read_json(&text.map_err(Failure::Unanswered)?)?;
        Ok(T::deserialize(key.map_or(&reply, |key| &reply[key]))
            .map_err(|error| rejection("unreadable", error))?)
    }

    fn texts(&self, tool: &Tool, name: &str, schema: &Value, number: usize) -> Result<Vec<String>, Failure> {
        let turn = number / self.period;
        let key = (tool.name().to_owned(), name.to_owned(), turn);
        let pool =
            Arc::clone(self.pools.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default());
        let mut pool = pool.lock().unwrap_or_else(PoisonError::into_inner);
        if pool.is_empty() {
            let seed = self.options.random_for(&[tool.name(), name].concat(), turn).random_range(0..1 << 31);
            *pool = self.ask(prompts::values(tool, name, schema), Some(name), Some(seed))?;
            pool.retain(|text| !text.trim().is_empty());
        }
        Ok(pool.clone())
    }
}

impl Case<'_> {
    pub fn ask<T: DeserializeOwned>(&mut self, prompt: Prompt, key: Option<&str>) -> Result<T, Failure> {
        self.interview.ask(prompt, key, Some(self.random.random_range(0..1 << 31)))
    }

    pub fn voice(&mut self) -> &'static str {
        VOICES[self.random.random_range(0..VOICES.len())]
    }

    pub fn draw<T>(&mut self, tool: &Tool, draw: impl FnOnce(&mut Draw) -> T) -> T {
        let texts = &|name: &str, schema: &Value| self.interview.texts(tool, name, schema, self.number);
        draw(&mut Draw { tool, texts, random: &mut self.random, used: &mut self.used })
    }

    fn request(&mut self, tasks: &str, calls: &[Call], hint: &str) -> Result<String, Failure> {
        let style = format!("{}{hint}", self.voice());
        Ok(self.ask::<String>(prompts::request(tasks, calls, &style), Some("request"))?.trim().to_owned())
    }

    /// A turn with a call of each of `tools`. It is answered if the tools may run, or else with made-up results if it `goes_on`.
    fn calling(
        &mut self,
        tools: &[&Tool],
        hint: &str,
        earlier: Option<&Turn>,
        goes_on: bool,
    ) -> Result<Turn, Failure> {
        let mut calls = Vec::new();
        for &tool in tools {
            let call = self.draw(tool, |draw| draw.call())?;
            call_problem(&call, std::slice::from_ref(tool))
                .map_or(Ok(()), |problem| Err(rejection("bad_arguments", problem)))?;
            calls.push(call);
        }
        let tasks = Vec::from_iter(tools.iter().zip(&calls).map(|(tool, call)| prompts::task(tool, call)));
        let hint =
            earlier.map_or(hint.to_owned(), |earlier| format!(", and follows this one: {}", earlier.request));
        let request = self.request(&tasks.join("\n"), &calls, &hint)?;
        require_given(&calls, &Given::of(&request), self.interview.tools)?;
        self.require_agreement(&request, &calls, tools[0])?;

        let runner = self
            .interview
            .teacher
            .runner
            .filter(|runner| calls.iter().all(|call| runner.may_run(&call.name)));
        let mut results = Vec::<String>::new();
        for (call, task) in calls.iter().zip(&tasks) {
            match runner {
                Some(runner) => results.push(runner.run(call).unwrap_or_else(|error| error)),
                None if goes_on => results.push(self.ask(prompts::result(task), Some("result"))?),
                None => {}
            }
        }
        let answer = (!results.is_empty())
            .then(|| self.ask(prompts::answer(&request, &results.join("\n")), Some("answer")));
        let results = results.into_iter().map(Value::from).collect();
        Ok(Turn { request, calls, results, ran: runner.is_some(), answer: answer.transpose()? })
    }

    /// A request from which the program has cut a required value, the question back, and the value with its call.
    fn asking_back(&mut self, tool: &Tool) -> Result<Vec<Turn>, Failure> {
        let unfit =
            || rejection("not_as_asked", format!("no required value of `{}` can be left out", tool.name()));
        let mut required = Vec::from_iter(tool.required());
        required.shuffle(&mut self.random);
        required.first().ok_or_else(unfit)?;
        let whole = self.calling(&[tool], "", None, false)?;
        let shorten = |name| {
            let value = spelled(whole.calls[0].arguments.get(name)?);
            Some((name, without_value(&whole.request, &value)?, value))
        };
        let (name, request, value) = required.into_iter().find_map(shorten).ok_or_else(unfit)?;
        let question = question_for(name, |count| self.random.random_range(0..count));
        Ok(vec![
            Turn { request, answer: Some(question), ..Turn::default() },
            Turn { request: value, ..whole },
        ])
    }

    /// Has the teacher respond to `request` among the neighbours of `near`, and fails unless it makes `calls`.
    pub fn require_agreement(&mut self, request: &str, calls: &[Call], near: &Tool) -> Result<(), Failure> {
        let tools = self.interview.tools;
        let mut offered = tools.neighbours(near, RIVALS);
        for tool in calls
            .iter()
            .map(|call| call.name.as_str())
            .chain([near.name()])
            .filter_map(|name| tools.get(name))
        {
            offered.extend((!offered.contains(&tool)).then_some(tool));
        }
        offered.shuffle(&mut self.random);
        if calls.is_empty() {
            let tool: String = self.interview.ask(prompts::choice(&offered, request), Some("tool"), None)?;
            let disagreed = || rejection("disagreed", format!("for {request:?} it calls `{tool}`")).into();
            return if tool == prompts::NO_TOOL { Ok(()) } else { Err(disagreed()) };
        }
        let theirs: Vec<Call> =
            self.interview.ask(prompts::calls(&offered, request, calls.len()), Some("calls"), None)?;
        let given = Given::of(request);
        if theirs.len() == calls.len()
            && calls.iter().all(|ours| theirs.iter().any(|call| agrees(ours, call, &given)))
        {
            return Ok(());
        }
        let shown = |calls: &[Call]| serde_json::json!(calls);
        Err(rejection(
            "disagreed",
            format!("for {request:?} it makes {}, not {}", shown(&theirs), shown(calls)),
        )
        .into())
    }
}

/// A further argument counts against a request only if that gives its value: a small teacher also makes some up.
fn agrees(ours: &Call, theirs: &Call, given: &Given) -> bool {
    let wording = |value: &Value| Vec::from_iter(words(&spelled(value)));
    let is_said =
        |value: &Value| leaves(value).iter().any(|leaf| !wording(leaf).is_empty() && given.has(leaf));
    ours.name == theirs.name
        && ours
            .arguments
            .iter()
            .all(|(key, value)| theirs.arguments.get(key).map(wording) == Some(wording(value)))
        && theirs.arguments.iter().all(|(key, value)| ours.arguments.contains_key(key) || !is_said(value))
}
