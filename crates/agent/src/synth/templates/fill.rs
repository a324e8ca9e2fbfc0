//! Fills one template's turns into a conversation, in which no call holds a value that the model has not been given.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::Value;
use tooltune_chat::{Call, Conversation, Message};
use tooltune_data::{question_for, without_value};

use super::file::{File, Step, Turn};
use super::slots::{Filling, list_of};
use crate::synth::ToolSet;
use crate::synth::given::Given;

/// How a user answers a question back.
const REPLIES: [&str; 6] = ["{}", "{}", "It's {}", "{}, please", "Use {}", "I mean {}"];

pub(super) struct Filler<'a> {
    filling: Filling<'a>,
    file: &'a File,
    tools: &'a ToolSet<'a>,
    messages: Vec<Message>,
    given: Given,
    /// The slots that the user has said, and those that only results have.
    said: BTreeSet<String>,
    returned: BTreeSet<String>,
    /// The calls of the turn in progress, and their results with the slots in them.
    calls: Vec<Call>,
    results: Vec<(Message, Vec<String>)>,
}

impl<'a> Filler<'a> {
    pub fn new(filling: Filling<'a>, file: &'a File, tools: &'a ToolSet<'a>) -> Self {
        let (messages, calls, results, said, returned) = Default::default();
        Self {
            filling,
            file,
            tools,
            given: Given::of(&file.system),
            messages,
            said,
            returned,
            calls,
            results,
        }
    }

    /// The conversation, and what a right last reply holds: the template's `contains`, or else the values that it takes from results.
    pub fn fill(&mut self, example: &Turn, phrasing: &str) -> Result<(Conversation, Vec<String>), String> {
        let mut contains = Vec::new();
        for (index, turn) in example.turns().enumerate() {
            let request =
                turn.say.choose(self.filling.random).map(|any| if index == 0 { phrasing } else { any });
            request.map_or(Ok(()), |request| self.say(request))?;
            turn.calls.iter().try_for_each(|step| self.call(step))?;
            self.end_calls();
            contains.clear();
            if let Some(answer) = turn.answer.choose(self.filling.random) {
                self.messages.push(Message::assistant(self.filling.meant(answer)?, Vec::new()));
                let reported =
                    self.filling.take_used().into_iter().filter(|slot| self.returned.contains(slot));
                contains.extend(reported.map(|slot| self.filling.value_of(&slot, false)));
            }
        }
        if let Some(turn) = example.turns().filter(|turn| !turn.contains.is_empty()).last() {
            contains = turn.contains.iter().map(|text| self.filling.meant(text)).collect::<Result<_, _>>()?;
        }
        Ok((Conversation { tools: Vec::new(), messages: std::mem::take(&mut self.messages) }, contains))
    }

    fn say(&mut self, request: &str) -> Result<(), String> {
        let text = self.filling.said(request)?;
        self.given.add(&text);
        self.messages.push(Message::User(text));
        for slot in self.filling.take_used() {
            self.given.add(&self.filling.value_of(&slot, false));
            self.said.insert(slot);
        }
        Ok(())
    }

    /// A call that uses the result of another of its turn gets a turn of its own, after that result.
    fn call(&mut self, step: &Step) -> Result<(), String> {
        let arguments =
            step.arguments.iter().map(|(key, value)| Ok((key.clone(), self.filling.value(value)?)));
        let call = Call { name: step.tool.clone(), arguments: arguments.collect::<Result<_, String>>()? };
        let slots = self.filling.take_used();
        if self.require_given(&call, &slots).is_err() && !self.results.is_empty() {
            self.end_calls();
        }
        self.require_given(&call, &slots)?;
        self.calls.push(call);
        if let Some(result) = step.result.choose(self.filling.random) {
            let result =
                Message::ToolResult { name: Some(step.tool.clone()), content: self.filling.meant(result)? };
            self.results.push((result, self.filling.take_used()));
        }
        Ok(())
    }

    fn require_given(&self, call: &Call, slots: &[String]) -> Result<(), String> {
        if let Some(slot) =
            slots.iter().find(|slot| !self.said.contains(*slot) && !self.returned.contains(*slot))
        {
            return Err(format!(
                "its arguments use {{{slot}}}, so each phrasing must say it, with no blanks in the braces, or an earlier `result` hold it"
            ));
        }
        // A fixed number may follow from the wording, as 1 does from "the first", and a tool may describe its own words.
        let tool = self.tools.get(&call.name);
        let is_described = |text| tool.is_none_or(|tool| Given::of(&tool.definition().to_string()).has(text));
        match self.given.lacks(call, tool).into_iter().find(|value| value.is_string() && !is_described(value))
        {
            Some(value) => Err(format!(
                "its arguments have {value}, which neither the user nor an earlier result gives; if other words stand for it, \
                 make it a slot with a `say` and a `value`"
            )),
            None => Ok(()),
        }
    }

    fn end_calls(&mut self) {
        let calls = std::mem::take(&mut self.calls);
        self.messages.extend((!calls.is_empty()).then(|| Message::assistant("", calls)));
        for (result, slots) in self.results.drain(..) {
            if let Message::ToolResult { content, .. } = &result {
                self.given.add(content);
            }
            self.returned.extend(slots.into_iter().filter(|slot| !self.said.contains(slot)));
            self.messages.push(result);
        }
    }

    /// The request of `whole` without a required value, a question back, the value, and the call. `None` unless the first
    /// turn is one call, with a required parameter that is just one slot or a list of it.
    pub fn asking_back(
        &mut self,
        example: &Turn,
        phrasing: &str,
        whole: &Conversation,
    ) -> Option<Vec<Message>> {
        let ([step], [Message::User(request), call, ..]) = (&example.calls[..], &whole.messages[..]) else {
            return None;
        };
        let required = self.tools.get(&step.tool)?.required();
        let slots = required.filter_map(|name| Some((name, only_slot(step.arguments.get(name)?)?)));
        let is_used_once = |slot: &str| {
            Value::from(step.arguments.clone()).to_string().matches(&format!("{{{slot}}}")).count() == 1
        };
        let slots = Vec::from_iter(slots.filter(|(_, slot)| is_used_once(slot)));
        let &(name, slot) = slots.choose(self.filling.random)?;
        let value = self.filling.value_of(slot, true);

        let vague = self.file.vague.get(list_of(slot));
        let worded = vague.and_then(|words| words.choose(self.filling.random));
        let worded = worded.and_then(|words| with_vague_words(request, &value, words));
        let mut requests = Vec::from_iter(worded);
        // Cutting may leave "Read" or "What is?", and serves where nothing better is given.
        if vague.is_none() || phrasing.trim_end_matches(['.', '?']).ends_with(&format!(" to {{{slot}}}")) {
            requests.extend(without_value(request, &value));
        }
        let request = requests.choose(self.filling.random)?.clone();
        let question = question_for(name, |count| self.filling.random.random_range(0..count));
        let reply = REPLIES.choose(self.filling.random)?.replace("{}", &value);
        Some(vec![
            Message::User(request),
            Message::assistant(question, Vec::new()),
            Message::User(reply),
            call.clone(),
        ])
    }
}

fn only_slot(argument: &Value) -> Option<&str> {
    match argument {
        Value::Array(items) if items.len() == 1 => only_slot(&items[0]),
        other => {
            other.as_str()?.strip_prefix('{')?.strip_suffix('}').filter(|slot| !slot.contains(['{', '}']))
        }
    }
}

/// `request` with `words` in place of `value`, of its quotation marks, and of a noun before it: "the file a.txt" becomes "a file".
fn with_vague_words(request: &str, value: &str, words: &str) -> Option<String> {
    let (before, after) = request.split_once(value).filter(|(_, after)| !after.contains(value))?;
    let (mut before, mut after) =
        (before.trim_end_matches(['"', '\'', '`']), after.trim_start_matches(['"', '\'', '`']));
    let noun = words.rsplit(' ').next()?;
    for ending in ["called ", "named ", &format!("{noun} "), "new ", "the ", "my ", "a "] {
        before = before
            .strip_suffix(ending)
            .filter(|rest| rest.is_empty() || rest.ends_with(' '))
            .unwrap_or(before);
    }
    after = after.strip_prefix(&format!(" {noun}")).unwrap_or(after);
    Some([before, words, after].concat())
}
