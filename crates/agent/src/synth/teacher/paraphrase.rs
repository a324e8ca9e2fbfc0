//! An example whose first request a teacher says in other words, perhaps with other values.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tooltune_chat::{Call, Message};

use super::interview::Interview;
use super::{Failure, prompts, rejection};
use crate::synth::given::{Given, leaves, phrasing};
use crate::synth::{Draft, Rejection, ToolSet};

#[derive(Serialize, Deserialize)]
pub(super) struct Paraphrase {
    request: String,
    /// The new arguments of each call. Empty if they stay.
    arguments: Vec<Map<String, Value>>,
    /// The phrasing of the original, which tells whether the same one has been drawn again.
    of: String,
}

/// The first request and the calls that answer it.
fn opening(messages: &mut [Message]) -> Option<(&mut String, &mut Vec<Call>)> {
    let first = messages.iter().position(|message| matches!(message, Message::User(_)))?;
    match &mut messages[first..] {
        [Message::User(request), Message::Assistant(reply), ..] => Some((request, &mut reply.calls)),
        _ => None,
    }
}

impl Paraphrase {
    pub fn ask<'a>(
        interview: &'a Interview<'a>,
        number: usize,
        mut original: Draft,
        has_new_values: bool,
    ) -> Result<Self, Failure> {
        let (mut case, tools) = (interview.case(number), interview.tools);
        // Later turns would still speak of the old values.
        let has_new_values = has_new_values
            && original
                .conversation
                .messages
                .iter()
                .skip_while(|message| matches!(message, Message::System(_)))
                .count()
                == 2;
        let kept_calls = Vec::from_iter(original.conversation.calls().filter(|_| !has_new_values).cloned());
        let (request, calls) = opening(&mut original.conversation.messages)
            .ok_or(rejection("not_as_asked", "no reply follows its request"))?;
        let spellings = serde_json::json!(calls).to_string();
        for call in calls.iter_mut().filter(|_| has_new_values) {
            let Some(tool) = tools.get(&call.name) else { continue };
            for (name, schema) in tool.properties().filter(|(_, schema)| schema["enum"].is_null()) {
                let Some(Value::String(text)) = call.arguments.get_mut(name) else { continue };
                if [&*request, &spellings].iter().all(|whole| whole.matches(&*text).count() == 1) {
                    let new = case.draw(tool, |draw| draw.text(name, schema))?;
                    *request = request.replace(&*text, &new);
                    *text = new;
                }
            }
        }

        let voice = case.voice();
        let reworded: String = case.ask(prompts::paraphrase(request, voice), Some("request"))?;
        let (before, after) = (Given::of(request), Given::of(&reworded));
        let values =
            calls.iter().chain(&kept_calls).flat_map(|call| call.arguments.values()).flat_map(leaves);
        if let Some(lost) = values.into_iter().find(|value| before.has(value) && !after.has(value)) {
            return Err(rejection("unsaid_value", format!("nobody says {lost}")).into());
        }
        let near = calls
            .first()
            .and_then(|call| tools.get(&call.name))
            .unwrap_or(&tools.all[number % tools.all.len()]);
        case.require_agreement(&reworded, calls, near)?;
        let arguments = calls.iter().filter(|_| has_new_values).map(|call| call.arguments.clone()).collect();
        Ok(Self { request: reworded.trim().to_owned(), arguments, of: original.phrasing })
    }

    pub fn draft(self, mut original: Draft, tools: &ToolSet) -> Result<Draft, Rejection> {
        let conversation = &mut original.conversation;
        let opened = opening(&mut conversation.messages).filter(|_| self.of == original.phrasing);
        let (request, calls) = opened.ok_or(rejection("not_as_asked", "it is of another example"))?;
        calls.iter_mut().zip(self.arguments).for_each(|(call, arguments)| call.arguments = arguments);
        request.clone_from(&self.request);
        tools.admit(conversation)?;
        Ok(Draft { phrasing: phrasing(&self.request, conversation.calls()), ..original })
    }
}
