//! The rendered text and token ids of an example, and its counts.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tooltune_chat::{Conversation, Dialect, Message, Rendered, Tool};

use crate::Encoder;
use crate::types::fault::Fault;
use crate::util::seeded;

/// The text and tokens of an example, which wait in the spill file.
#[derive(Serialize, Deserialize)]
pub(crate) struct ExampleBody {
    pub json: String,
    pub text: String,
    pub label_spans: Vec<Range<usize>>,
    pub ids: Vec<u32>,
    /// For each of `label_spans`, its range in `ids`.
    pub label_ids: Vec<Range<usize>>,
    /// For each of `label_spans`, its reply's place among the messages.
    pub replies: Vec<usize>,
    /// See [`crate::Example::rejected`].
    pub rejected: Option<String>,
    /// The examples that teach the replies which `text` has rewritten, the latest first.
    pub earlier: Vec<(ExampleBody, ExampleStats)>,
}

/// The counts of an example that the summary and the packing need.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ExampleStats {
    pub tokens: usize,
    pub labelled_tokens: usize,
    pub offers_tools: bool,
    /// The number of labelled replies to a user while tools are on offer.
    pub turns: usize,
    pub turns_without_call: usize,
    /// A hash of the system prompt and the tools.
    pub prefix: u64,
    /// Whether the example has a rejected side.
    pub is_pair: bool,
    pub has_earlier_turns: bool,
    pub teaches_reasoning: bool,
}

/// How much of its tools an example's text has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ToolsShown {
    Whole,
    Names,
}

impl ExampleBody {
    pub fn new(
        conversation: &Conversation,
        shown: ToolsShown,
        encoder: &Encoder,
        limit: usize,
    ) -> Result<(Self, ExampleStats), Fault> {
        let (mut whole, size, mut rewritten) = Self::of_one_text(conversation, shown, encoder, limit)?;
        while let Some(earlier) = conversation.with_labels_on(&rewritten) {
            let (body, size, still_rewritten) = Self::of_one_text(&earlier, shown, encoder, limit)?;
            whole.earlier.push((body, size));
            rewritten = still_rewritten;
        }
        let has_earlier_turns = !whole.earlier.is_empty();
        Ok((whole, ExampleStats { has_earlier_turns, ..size }))
    }

    /// The example of the conversation's own text, and the places of the labelled replies that it does not teach.
    fn of_one_text(
        conversation: &Conversation,
        shown: ToolsShown,
        encoder: &Encoder,
        limit: usize,
    ) -> Result<(Self, ExampleStats, Vec<usize>), Fault> {
        let abridged = (shown == ToolsShown::Names).then(|| with_names_for_tools(conversation));
        let seen = abridged.as_ref().unwrap_or(conversation);
        let rendered = encoder.render(seen);
        let (ids, label_ids) = encoder.encode(&rendered, limit)?;
        let Rendered { text, label_spans, mut rewritten } = rendered;
        rewritten.iter_mut().for_each(|place| *place -= seen.messages.len() - conversation.messages.len());
        let taught = || conversation.labelled_replies().filter(|(index, _)| !rewritten.contains(index));
        let follows_request =
            |index: usize| matches!(conversation.messages[..index].last(), Some(Message::User(_)));
        let turns =
            || taught().filter(|&(index, _)| !conversation.tools.is_empty() && follows_request(index));
        let size = ExampleStats {
            tokens: ids.len(),
            labelled_tokens: label_ids.iter().map(Range::len).sum(),
            offers_tools: !conversation.tools.is_empty(),
            turns: turns().count(),
            turns_without_call: turns().filter(|(_, reply)| reply.calls.is_empty()).count(),
            prefix: prefix_hash(seen),
            is_pair: false,
            has_earlier_turns: false,
            teaches_reasoning: taught().any(|(_, reply)| !reply.reasoning.is_empty()),
        };
        let json = Value::from(conversation.to_json(Dialect::OpenAi)).to_string();
        let replies = taught().map(|(index, _)| index).collect();
        let body =
            Self { json, text, label_spans, ids, label_ids, replies, rejected: None, earlier: Vec::new() };
        Ok((body, size, rewritten))
    }
}

fn with_names_for_tools(conversation: &Conversation) -> Conversation {
    let names = Vec::from_iter(conversation.tools.iter().map(Tool::name)).join(", ");
    let mut abridged = Conversation { tools: Vec::new(), messages: conversation.messages.clone() };
    abridged.prepend_system(&format!("Tools: {names}"));
    abridged
}

fn prefix_hash(conversation: &Conversation) -> u64 {
    let tools = conversation.tools.iter().flat_map(|tool| tool.definition().to_string().into_bytes());
    seeded::hash(conversation.system_prompt().unwrap_or_default().bytes().chain(tools))
}
