//! Splits the text of a reply into prose, calls and results.

use serde_json::{Value, json};

use super::super::calls::{ARGUMENTS, MOST_CALLS, NAMES, too_many_calls};
use super::super::{Part, Role, RowParser, unreadable};
use super::{
    OBSERVATION, find_at_line_start, reasoning, result, result_tags, stray_calls, tagged_results, trim,
};
use crate::Repair;
use crate::types::fault::Fault;
use crate::util::literal::{structure, unfenced};

/// The markers around a model's calls.
pub(super) struct Tag {
    pub open: &'static str,
    pub close: &'static str,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    /// The calls stand between the markers.
    Closed,
    /// Without the closing marker, the calls run to the next opening marker or to the end.
    Open,
    /// The markers are part of the call.
    Element,
}

const fn tag(open: &'static str, close: &'static str, kind: Kind) -> Tag {
    Tag { open, close, kind }
}

pub(super) const TAGS: [Tag; 14] = [
    tag("<tool_call>", "</tool_call>", Kind::Closed),
    tag("<tool_calls>", "</tool_calls>", Kind::Closed),
    tag("<TOOLCALL>", "</TOOLCALL>", Kind::Closed),
    tag("<function_call>", "</function_call>", Kind::Open),
    tag("<function_calls>", "</function_calls>", Kind::Closed),
    tag("<functioncall>", "</functioncall>", Kind::Open),
    tag("[TOOL_CALLS]", "</s>", Kind::Open),
    tag("<|python_tag|>", "<|eom_id|>", Kind::Open),
    tag("<|tool_call|>", "<|/tool_call|>", Kind::Open),
    tag("<|tool_call_start|>", "<|tool_call_end|>", Kind::Closed),
    tag("```tool_code", "```", Kind::Closed),
    tag("```tool_call", "```", Kind::Closed),
    tag("<function=", "</function>", Kind::Element),
    tag("<invoke ", "</invoke>", Kind::Element),
];
/// The most closing markers to try, since an argument may itself contain one.
const MOST_CLOSINGS: usize = 8;

const THOUGHT: &str = "Thought:";
const ACTION: &str = "Action:";
const ACTION_INPUT: &str = "Action Input:";
const FINAL_ANSWER: &str = "Final Answer:";

impl RowParser<'_> {
    pub(super) fn reply_parts(&mut self, text: &str, role: Role) -> Result<Vec<Part>, Fault> {
        let (blocks, text) = reasoning::split_leading(text)?;
        let mut parts = match self.tagged(text)? {
            parts if parts.iter().any(|part| !matches!(part, Part::Text(_))) => parts,
            _ if role == Role::Caller => {
                let start = ["{", "[", "```"].iter().filter_map(|open| find_at_line_start(text, open)).min();
                let (said, calls) = text.split_at(start.unwrap_or(0));
                [vec![Part::Text(said.trim_end().to_owned())], self.call_body(unfenced(calls))?].concat()
            }
            prose => self.untagged(text)?.unwrap_or(prose),
        };
        for part in &mut parts {
            if let Part::Text(text) = part {
                *text = reasoning::removed_from(text, self.repairs);
                stray_calls::refuse(text, &self.tools)?;
            }
        }
        Ok(blocks.into_iter().filter_map(|block| self.reasoning(block)).chain(parts).collect())
    }

    fn tagged(&mut self, mut text: &str) -> Result<Vec<Part>, Fault> {
        let mut parts = Vec::new();
        for _ in 0..=2 * MOST_CALLS {
            let opens_block = |(at, _)| {
                let may_be_result = at == 0 || !parts.is_empty() || text[..at].ends_with('\n');
                let tag = TAGS.iter().find(|tag| text[at..].starts_with(tag.open));
                (tag.is_some() || may_be_result && result_tags(&text[at..]).is_some()).then_some((at, tag))
            };
            let Some((start, tag)) = text.match_indices(['<', '[', '`']).find_map(opens_block) else {
                parts.push(Part::Text(text.to_owned()));
                return Ok(parts);
            };
            let (said, rest) = text.split_at(start);
            let said = if parts.is_empty() { said } else { trim(said, self.repairs) };
            parts.push(Part::Text(said.to_owned()));
            let (read, after) = match tag {
                Some(tag) => self.block(rest, tag)?,
                None => tagged_results(rest, self.repairs)?,
            };
            parts.extend(read);
            text = trim(after, self.repairs);
        }
        Err(too_many_calls())
    }

    /// The calls of the block that `text` opens with, and the text after it.
    fn block<'t>(&mut self, text: &'t str, tag: &Tag) -> Result<(Vec<Part>, &'t str), Fault> {
        let start = tag.open.len();
        let closings =
            text[start..].match_indices(tag.close).map(|(at, close)| (start + at, start + at + close.len()));
        let next_block = text[start..].find(tag.open).map_or(text.len(), |at| start + at);
        let unclosed = (tag.kind == Kind::Open).then_some((next_block, next_block));
        let mut first_fault = None;
        for (end, after) in closings.take(MOST_CLOSINGS).chain(unclosed) {
            let before = self.repairs.clone();
            match self.call_body(if tag.kind == Kind::Element { &text[..after] } else { &text[start..end] }) {
                Ok(calls) => return Ok((calls, &text[after..])),
                Err(fault) => _ = first_fault.get_or_insert(fault),
            }
            *self.repairs = before;
        }
        Err(first_fault.unwrap_or_else(|| unreadable(format!("{} is never closed", tag.open))))
    }

    /// Parses a reply that is nothing but calls, in JSON or Python, or that follows ReAct's pattern.
    fn untagged(&mut self, text: &str) -> Result<Option<Vec<Part>>, Fault> {
        let code = unfenced(text).trim();
        let is_offered = |name: &str| self.tools.iter().any(|tool| tool.name() == name);
        if code.starts_with('[') && code.ends_with(")]") {
            // Where no tool is offered, what does not parse is only a list.
            return self
                .call_body(code)
                .map(Some)
                .or_else(|fault| if self.tools.is_empty() { Ok(None) } else { Err(fault) });
        }
        let is_python = code.ends_with(')') && code.split_once('(').is_some_and(|(name, _)| is_offered(name));
        let is_call = |value: &Value| {
            let first = value.get(0).unwrap_or(value);
            let first = ["tool_calls", "function_call", "tool_call"]
                .iter()
                .find_map(|&key| first.get(key))
                .unwrap_or(first);
            let first = first.get(0).unwrap_or(first);
            let call = first.get("function").filter(|function| function.is_object()).unwrap_or(first);
            let has_arguments = ARGUMENTS.iter().any(|&key| call.get(key).is_some());
            let keys = call.as_object().map_or(0, |call| call.len());
            NAMES.iter().filter_map(|&key| call[key].as_str()).any(is_offered) && (has_arguments || keys == 1)
                || call["name"].is_string()
                    && (call["arguments"].is_object() || keys == 2 && call["parameters"].is_object())
        };
        let first_line = code.lines().next().unwrap_or_default().trim_end_matches([';', ',']);
        let is_json = [code, first_line]
            .into_iter()
            .any(|text| structure(&text.into()).is_some_and(|value| is_call(&value)));
        let is_react = find_at_line_start(text, ACTION).is_some()
            && find_at_line_start(text, ACTION_INPUT).is_some()
            || !self.tools.is_empty()
                && text.starts_with(THOUGHT)
                && find_at_line_start(text, FINAL_ANSWER).is_some();
        let parts = match (is_python || is_json, is_react) {
            (true, _) => self.call_body(code)?,
            (_, true) => self.react(text)?,
            _ => return Ok(None),
        };
        self.repairs.insert(Repair::CallInText);
        Ok(Some(parts))
    }

    /// Parses a ReAct reply, in which each section runs from its label to the next.
    fn react(&mut self, text: &str) -> Result<Vec<Part>, Fault> {
        let mut sections = vec![("", String::new())];
        for line in text.split_inclusive('\n') {
            let labels = [THOUGHT, ACTION, ACTION_INPUT, OBSERVATION, FINAL_ANSWER];
            match labels.into_iter().find_map(|label| Some((label, line.strip_prefix(label)?))) {
                Some((label, rest)) => sections.push((label, rest.to_owned())),
                None => sections.last_mut().into_iter().for_each(|(_, body)| body.push_str(line)),
            }
        }
        let mut parts = Vec::new();
        let mut sections = sections.iter().map(|(label, body)| (*label, body.trim()));
        while let Some((label, body)) = sections.next() {
            match label {
                THOUGHT => parts.extend(self.reasoning(body)),
                ACTION => match sections.next() {
                    Some((ACTION_INPUT, input)) => {
                        parts.extend(self.calls(&json!({"name": body, "arguments": input}), "a call")?)
                    }
                    _ => return Err(unreadable("an `Action:` has no `Action Input:`")),
                },
                ACTION_INPUT => return Err(unreadable("an `Action Input:` has no `Action:`")),
                // A reply may stop at the label, where the result would go.
                OBSERVATION => parts.extend((!body.is_empty()).then(|| result(body))),
                _ => parts.push(Part::Text(body.to_owned())),
            }
        }
        Ok(parts)
    }
}
