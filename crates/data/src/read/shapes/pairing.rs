//! Converts turns to messages, and pairs results with calls. A prompt has no ids, so results must be in their calls'
//! order.

use serde_json::Value;
use tooltune_chat::{Message, Reply};

use super::calls::{MOST_CALLS, too_many_calls};
use super::{Part, Role, ToolResult, Turn, join, result_text, unreadable};
use crate::types::fault::{Fault, Repairs};
use crate::{Reason, Repair};

pub(super) fn messages(turns: Vec<Turn>, repairs: &mut Repairs) -> Result<Vec<Message>, Fault> {
    let mut transcript = Transcript { messages: Vec::new(), round: Round::default(), repairs };
    for turn in turns {
        if turn.is_models() {
            transcript.add_model_turn(turn)?;
        } else {
            transcript.add_other_turn(turn)?;
        }
    }
    transcript.end_round(true)?;
    Ok(transcript.messages)
}

struct Transcript<'a> {
    messages: Vec<Message>,
    round: Round,
    repairs: &'a mut Repairs,
}

/// The calls of consecutive model turns, and the results that follow them.
#[derive(Default)]
struct Round {
    calls: Vec<OpenCall>,
    has_text_after_call: bool,
    /// Whether anyone else has spoken since the model.
    is_answered: bool,
    results: Vec<ToolResult>,
    /// Where the results stand among the messages.
    places: Vec<usize>,
}

struct OpenCall {
    id: Option<String>,
    name: String,
}

impl Transcript<'_> {
    fn add_model_turn(&mut self, Turn { parts, trainable, .. }: Turn) -> Result<(), Fault> {
        let empty = Reply { reasoning: String::new(), text: String::new(), calls: Vec::new(), trainable };
        let mut reply = Some(empty.clone());
        for part in parts {
            let is_blank = matches!(&part, Part::Text(text) if text.trim().is_empty());
            if self.round.is_answered && !is_blank && !matches!(part, Part::Result(_)) {
                self.end_round(false)?;
            }
            match part {
                Part::Reasoning(more) => {
                    let reasoning = &mut reply.get_or_insert_with(|| empty.clone()).reasoning;
                    // A log may keep a reply's raw text beside the reasoning that was parsed from it.
                    if *reasoning != more {
                        *reasoning = join([reasoning.as_str(), &more]);
                    }
                }
                Part::Text(_) if is_blank => {}
                Part::Text(text) => {
                    let reply = reply.get_or_insert_with(|| empty.clone());
                    self.round.has_text_after_call |= !self.round.calls.is_empty();
                    self.repairs.extend((!reply.calls.is_empty()).then_some(Repair::TextAfterCall));
                    reply.text = join([reply.text.trim_end(), &text]);
                }
                Part::Call { id, call } => {
                    self.round.calls.push(OpenCall { id, name: call.name.clone() });
                    reply.get_or_insert_with(|| empty.clone()).calls.push(call);
                }
                Part::Result(result) => {
                    self.messages.extend(reply.take().map(Message::Assistant));
                    self.add_result(result);
                }
            }
        }
        self.messages.extend(reply.map(Message::Assistant));
        Ok(())
    }

    fn add_other_turn(&mut self, Turn { role, parts, .. }: Turn) -> Result<(), Fault> {
        let mut texts = Vec::new();
        let has_parts = !parts.is_empty();
        for part in parts {
            match part {
                Part::Reasoning(_) => _ = self.repairs.insert(Repair::ReasoningRemoved),
                Part::Text(text) => texts.push(text),
                Part::Result(result) if role != Role::System => self.add_result(result),
                _ => return Err(unreadable("a call or a result stands in a turn of another role")),
            }
        }
        if !texts.is_empty() || !has_parts && role != Role::Tool {
            let text = texts.join("\n\n");
            self.messages.push(if role == Role::System {
                Message::System(text)
            } else {
                Message::User(text)
            });
            self.round.is_answered = true;
        }
        Ok(())
    }

    fn add_result(&mut self, result: ToolResult) {
        self.round.is_answered = true;
        self.round.places.push(self.messages.len());
        self.round.results.push(result);
        self.messages.push(Message::ToolResult { name: None, content: String::new() });
    }

    /// Puts the round's results in their calls' order. After the last reply, some may be missing.
    fn end_round(&mut self, is_last: bool) -> Result<(), Fault> {
        let Round { calls, has_text_after_call, mut results, mut places, .. } =
            std::mem::take(&mut self.round);
        if let [result] = &results[..]
            && let Some(each) = split(result, &calls)
        {
            let more = std::iter::repeat_n(self.messages[places[0]].clone(), each.len() - 1);
            self.messages.splice(places[0]..places[0], more);
            (places, results) = (Vec::from_iter(places[0]..places[0] + each.len()), each);
        }
        let asked = calls.len();
        let answered = results.len();
        if asked > MOST_CALLS {
            return Err(too_many_calls());
        } else if answered > asked {
            let detail = format!("result {} follows a turn with {asked} calls", asked + 1);
            return Err(Reason::ResultWithoutCall.because(detail));
        }
        let order = order(&results, &calls)?;
        if let Some(call) = (0..asked).find(|call| !order.contains(call)).map(|call| &calls[call].name) {
            if has_text_after_call {
                let detail = format!("text follows the call of `{call}`, whose result is missing");
                return Err(Reason::CallWithoutResult.because(detail));
            } else if answered > 0 && !is_last {
                let detail = format!("{asked} calls get {answered} results, and `{call}` gets none");
                return Err(Reason::CallWithoutResult.because(detail));
            }
        }
        self.repairs.extend((!order.is_sorted()).then_some(Repair::ResultsReordered));
        let mut results = Vec::from_iter(order.into_iter().zip(results));
        results.sort_by_key(|&(call, _)| call);
        for (place, (_, ToolResult { name, content, .. })) in places.into_iter().zip(results) {
            self.messages[place] = Message::ToolResult { name, content };
        }
        Ok(())
    }
}

/// The call that each result answers: by id, then by name, and then by place.
fn order(results: &[ToolResult], calls: &[OpenCall]) -> Result<Vec<usize>, Fault> {
    let has_ids = calls.iter().any(|call| call.id.is_some());
    let mut surest_first = Vec::from_iter(results.iter().enumerate());
    surest_first.sort_by_key(|(_, result)| (result.id.is_none() || !has_ids, result.name.is_none()));
    let mut open = Vec::from_iter(calls.iter().enumerate());
    let mut order = vec![0; results.len()];
    for (index, ToolResult { id, name, .. }) in surest_first {
        let id = id.as_ref().filter(|_| has_ids);
        let has_id = |call: &OpenCall| id.is_none() || call.id.as_ref() == id;
        let answers =
            |(_, call): &(_, &OpenCall)| has_id(call) && name.as_ref().is_none_or(|name| *name == call.name);
        let Some(place) = open.iter().position(answers) else {
            return Err(Reason::ResultWithoutCall.because(match (id, name) {
                (Some(id), _) if !open.iter().any(|(_, call)| has_id(call)) => {
                    format!("no open call has the id `{id}`")
                }
                (_, name) => format!("`{}` answers but was not called", name.as_deref().unwrap_or_default()),
            }));
        };
        order[index] = open.remove(place).0;
    }
    Ok(order)
}

/// Splits a JSON list into one result a call. LLaMA-Factory and ToolACE give all the results of a turn so.
fn split(result: &ToolResult, calls: &[OpenCall]) -> Option<Vec<ToolResult>> {
    if result.id.is_some() || result.name.is_some() || !result.content.trim_start().starts_with('[') {
        return None;
    }
    let items: Vec<Value> = serde_json::from_str(&result.content).ok()?;
    let called =
        |item: &Value| calls.iter().find(|call| item["name"] == call.name).map(|call| call.name.clone());
    let unwrapped = |item: &Value| {
        Some(ToolResult { id: None, name: Some(called(item)?), content: result_text(item.get("results")?) })
    };
    let whole = |item| ToolResult { id: None, name: called(item), content: result_text(item) };
    let each = items.iter().map(unwrapped).collect::<Option<Vec<_>>>().filter(|each| !each.is_empty());
    each.or_else(|| {
        (items.len() == calls.len() && calls.len() > 1).then(|| items.iter().map(whole).collect())
    })
}
