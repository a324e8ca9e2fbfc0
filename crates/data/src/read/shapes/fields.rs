//! Tracks which keys of an object have been read. A parser takes the keys that it knows; any other must be harmless, or
//! the row is dropped with that key's name.

use serde_json::Value;

use super::verdict::{self, Verdict};
use super::{Part, RowParser, result_text, unreadable};
use crate::Reason;
use crate::types::fault::Fault;
use crate::util::literal::{is_empty, structure};
use crate::util::spelling::{bare, is_among, misspelled, resembles, words};

/// The last words of keys that hold ids, time stamps and usage.
const BOOKKEEPING: &str =
    "id uuid index idx at time timestamp created date duration latency ms seconds tokens count cost usage";
/// Keys that APIs take or return beside a conversation. `origin` and `contains` are `tune synth`'s, and Hermes' prompt repeats its
/// `schema`.
const ROW_EXTRAS: &str = "options stop stopsequences streamoptions logprobs logitbias toolchoice toolconfig \
    generationconfig safetysettings safetyratings include headers timings billing usagemetadata citationmetadata \
    contentfilterresults promptfilterresults providerspecificfields origin contains schema";
/// Keys that APIs attach to a message, a part or a call, and never show to the model.
const MESSAGE_EXTRAS: &str = "annotations citations cachecontrol caller parsed parsedarguments logprobs artifact \
    providerspecificfields extracontent usagemetadata example iserror";
/// The last words of keys whose text would belong in the conversation.
const CONTENT: &str = "call calls tool tools function functions arguments content text answer answers response reply \
    output completion prompt instruction instructions context system message messages input observation question \
    image images audio mask channel recipient assistant target gold expected generation truth solution";

/// The keys of an object that have not been read yet. Empty values count as absent.
pub(super) struct Fields<'a> {
    object: &'a Value,
    unread: Vec<(&'a str, &'a Value)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// The row, or a request or response that it wraps.
    Row,
    ModelTurn,
    OtherTurn,
    Part,
    Call,
}

impl<'a> Fields<'a> {
    /// Takes the first of `names` that is present and whose value `fits`.
    pub fn take_if(&mut self, names: &[&str], fits: impl Fn(&Value) -> bool) -> Option<(&'a str, &'a Value)> {
        let place = |name: &&str| self.unread.iter().position(|(key, value)| key == name && fits(value));
        names.iter().find_map(place).map(|place| self.unread.remove(place))
    }

    /// Takes the value of the first of `names` that is present, or gives null.
    pub fn take(&mut self, names: &[&str]) -> &'a Value {
        self.take_if(names, |_| true).map_or(&Value::Null, |(_, value)| value)
    }

    pub fn take_text(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_if(names, Value::is_string)?.1.as_str()
    }

    /// Like [`Self::take`], but an empty list or object is a value too, as it is when a tool returns one.
    pub fn take_result(&mut self, names: &[&str]) -> &'a Value {
        let object = self.object;
        let empty = names.iter().map(|&name| &object[name]).find(|value| !value.is_null() && is_empty(value));
        self.take_if(names, |_| true).map(|(_, value)| value).or(empty).unwrap_or(&Value::Null)
    }

    /// Takes an id as text. It may be a number, since some logs number their calls.
    pub fn take_id(&mut self, names: &[&str]) -> Option<String> {
        self.take_if(names, |id| id.is_string() || id.is_number()).map(|(_, id)| result_text(id))
    }

    /// Takes every key for which `is_read` holds.
    pub fn take_all(&mut self, is_read: impl Fn(&str, &Value) -> bool) -> Vec<(&'a str, &'a Value)> {
        self.unread.extract_if(.., |(key, value)| is_read(key, value)).collect()
    }
}

impl RowParser<'_> {
    pub(super) fn fields<'a>(&self, object: &'a Value, what: &str) -> Result<Fields<'a>, Fault> {
        let entries = object.as_object().ok_or_else(|| unreadable(format!("{what} is not an object")))?;
        let is_ignored = |key: &str| self.reading.ignore_keys.iter().any(|ignored| ignored == key);
        let unread = entries.iter().filter(|(key, value)| !is_empty(value) && !is_ignored(key));
        Ok(Fields { object, unread: unread.map(|(key, value)| (key.as_str(), value)).collect() })
    }

    /// Accounts for the keys that are left, and returns false if one of them masks a turn of the model's.
    /// A key that resembles a missing one of `expected` is taken for a misspelling.
    pub(super) fn finish(&self, fields: Fields, place: Place, expected: &[&str]) -> Result<bool, Fault> {
        let mut trainable = true;
        for (key, value) in fields.unread {
            let is_meant =
                |name: &&&str| key != **name && fields.object[**name].is_null() && resembles(key, name);
            if is_harmless(key, place) {
                continue;
            } else if let Some(meant) = expected.iter().find(is_meant).filter(|_| !value.is_boolean()) {
                return Err(unreadable(misspelled(key, meant)));
            }
            let is_judged = matches!(place, Place::Row | Place::ModelTurn);
            match verdict::of(key, value).filter(|_| is_judged) {
                Some(Verdict::Good) => {}
                Some(Verdict::Bad) if place == Place::ModelTurn => trainable = false,
                Some(Verdict::Bad) => {
                    return Err(
                        Reason::MarkedBad.because(format!("its `{key:.64}` is {:.64}", value.to_string()))
                    );
                }
                None if !self.could_matter(key, value, place) => {}
                Some(Verdict::Unclear) | None => return Err(unread_key(key, place)),
            }
        }
        Ok(trainable)
    }

    fn could_matter(&self, key: &str, value: &Value, place: Place) -> bool {
        match value {
            _ if place == Place::Call => true,
            Value::Bool(_) | Value::Number(_) => matches!(place, Place::ModelTurn | Place::Part),
            Value::String(text) => {
                let is_flag = place == Place::ModelTurn && is_among(&bare(text), "true false 0 1");
                let is_content = words(key).last().is_some_and(|word| is_among(word, CONTENT));
                let is_structure = || structure(value).is_some_and(|inner| !is_empty(&inner));
                is_flag || key == "previous_response_id" || (is_content || is_structure()) && !self.says(text)
            }
            _ => true,
        }
    }

    /// Whether the conversation holds this text already, as where a `prompt` repeats the first request or a `tool` names one.
    fn says(&self, text: &str) -> bool {
        let mut parts = self.turns.iter().flat_map(|turn| &turn.parts);
        self.tools.iter().any(|tool| tool.name() == text)
            || parts.any(|part| matches!(part, Part::Text(said) if said.contains(text.trim())))
    }
}

fn is_harmless(key: &str, place: Place) -> bool {
    // `previous_response_id` is not harmless: it stands for turns that the row lacks.
    let is_bookkeeping =
        key != "previous_response_id" && words(key).last().is_some_and(|word| is_among(word, BOOKKEEPING));
    is_bookkeeping || is_among(&bare(key), if place == Place::Row { ROW_EXTRAS } else { MESSAGE_EXTRAS })
}

pub(super) fn unread_key(key: &str, place: Place) -> Fault {
    let place = match place {
        Place::Row => "the row",
        Place::ModelTurn => "a turn of the model's",
        Place::OtherTurn => "a message",
        Place::Part => "a part of a message",
        Place::Call => "a call",
    };
    Reason::UnreadKey.because(format!(
        "`{key:.64}` on {place} is not read, and could change what is learned; \
         remove it, or list it in data.ignore_keys"
    ))
}
