//! The tools, and the requests that get no call, which augmentation draws from.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tooltune_chat::{Conversation, Tool};

use super::negatives::{Request, RequestSample};
use super::shares::Census;
use super::topic::{Purpose, Topic};
use crate::build::record::Record;
use crate::build::spill::Spill;
use crate::source::builtin::QUICKSTART;
use crate::types::example::parse_stored;
use crate::util::seeded::{self, SeededRng};
use crate::{DataError, Split};

const NO_TOOL: &str = include_str!("../../../../datasets/no-tool.jsonl");
/// The most tools to keep, so that memory does not grow with the data.
const MOST_KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct Pool {
    /// The training rows' tools, and then built-in tools for when those run out.
    tools: [Vec<(Tool, Purpose)>; 2],
    /// The training rows' requests, and then built-in ones for rows whose tools answer all of those.
    pub needing_a_tool: [Vec<Request>; 2],
    pub needing_no_tool: Vec<Request>,
    pub census: Census,
}

impl Pool {
    pub fn gather(
        records: &[Record],
        unseen_tools: &BTreeSet<String>,
        spill: &Spill,
    ) -> Result<Self, DataError> {
        let mut own = ToolsByName::new();
        let mut built_in = ToolsByName::new();
        let add_tools = |offered: &mut ToolsByName, conversation: Conversation, row: u128| {
            for tool in conversation.tools.into_iter().filter(|tool| !unseen_tools.contains(tool.name())) {
                // Keep tools by hash, so that the order of the rows does not decide which stay.
                let place = offered.entry(seeded::hash(tool.name().bytes())).or_insert((row, tool.clone()));
                if row < place.0 {
                    *place = (row, tool);
                }
                if offered.len() > MOST_KEPT {
                    offered.pop_last();
                }
            }
        };
        let [mut own_requests, mut built_in_requests, mut needing_no_tool] = <[RequestSample; 3]>::default();
        let mut census = Census::default();
        let mut held_out = HashSet::new();
        for (record, stats) in records.iter().filter_map(|record| Some((record, record.kept()?))) {
            let conversation = parse_stored(&spill.get_body(record.slot)?.json);
            if record.split == Split::Holdout {
                held_out.extend(conversation.requests().map(|request| seeded::hash(request.bytes())));
                continue;
            }
            census.count(&conversation);
            own_requests.add(Request::needing_a_tool(&conversation), stats.content_hash());
            add_tools(&mut own, conversation, stats.content_hash());
        }
        for conversation in QUICKSTART.lines().map(parse_stored) {
            built_in_requests.add(Request::needing_a_tool(&conversation), 0);
            add_tools(&mut built_in, conversation, 0);
        }
        for conversation in NO_TOOL.lines().map(parse_stored) {
            needing_no_tool.add(Request::needing_no_tool(&conversation), 0);
        }
        let with_purposes = |offered: ToolsByName| {
            offered
                .into_values()
                .filter_map(|(_, tool)| Purpose::of(&tool).map(|purpose| (tool, purpose)))
                .collect()
        };
        Ok(Self {
            tools: [own, built_in].map(with_purposes),
            needing_a_tool: [own_requests, built_in_requests].map(|requests| requests.without(&held_out)),
            needing_no_tool: needing_no_tool.without(&held_out),
            census,
        })
    }

    /// Draws up to `count` tools that are unrelated to `topic`, and whose names differ from those of `present`.
    pub fn draw(&self, count: usize, topic: &Topic, present: &[Tool], rng: &mut SeededRng) -> Vec<Tool> {
        let mut drawn: Vec<Tool> = Vec::new();
        for offered in &self.tools {
            if drawn.len() == count {
                break;
            }
            for (tool, purpose) in rng.shuffled(offered) {
                let is_taken =
                    present.iter().chain(&drawn).any(|other| other.name().eq_ignore_ascii_case(tool.name()));
                if !is_taken && !topic.overlaps(purpose) {
                    drawn.push(tool.clone());
                }
                if drawn.len() == count {
                    break;
                }
            }
        }
        drawn
    }
}

/// Tools by the hash of their names, each with the content hash of the row that it is from.
type ToolsByName = BTreeMap<u64, (u128, Tool)>;
