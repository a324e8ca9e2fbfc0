//! Makes the examples from the kept rows, and augments the training ones.
//!
//! Every draw is seeded by the row's own text. Held-out rows are never changed, and never drawn from.
//!
//! A negative is a branch: an example of its own that follows its row into the same pack and step. There it shares the
//! row's prefix, so it costs few tokens, and it takes no call's place.

pub(crate) mod negatives;
mod pool;
mod prompt;
mod rename;
mod shares;
mod topic;
pub(crate) mod withhold;

use std::collections::BTreeSet;

use rayon::prelude::*;
use tooltune_chat::{Conversation, Tool};

use crate::build::body::{ExampleBody, ToolsShown};
use crate::build::builder::ExampleBuilder;
use crate::build::record::{PlannedExample, Record};
use crate::build::turns::shared_len;
use crate::types::example::parse_stored;
use crate::types::fault::Fault;
use crate::util::seeded::{self, SeededRng};
use crate::{Augmentation, DataError, Options, Split};
use pool::Pool;
pub(crate) use prompt::Prompt;
use topic::{Purpose, Topic};

/// The share of the refusals that are for a row's own request, where its other tools allow that.
const OWN_REQUEST: f64 = 0.5;

/// Plans the examples, in the order of their records. A row that does not fit under its prompt is dropped.
pub(crate) fn plan(
    records: &mut [Record],
    copies: &[usize],
    unseen_tools: &BTreeSet<String>,
    prompt: Option<&Prompt>,
    options: &Options,
    builder: ExampleBuilder,
) -> Result<Vec<PlannedExample>, DataError> {
    let pool = if options.augment.draws() {
        Pool::gather(records, unseen_tools, builder.spill)?
    } else {
        Pool::default()
    };
    let shares = pool.census.shares(&options.augment, options.format);
    let augmenter = Augmenter { options, builder, pool, shares, prompt, unseen_tools };
    let each = records.par_iter_mut().zip(copies).enumerate();
    let examples = each.map(|(index, (record, &copies))| match augmenter.examples(index, record, copies) {
        Ok(examples) => Ok(examples),
        Err(Failure::Row(fault)) => {
            record.fault = Some(fault);
            Ok(Vec::new())
        }
        Err(Failure::Run(error)) => Err(error),
    });
    Ok(examples.collect::<Result<Vec<_>, _>>()?.concat())
}

enum Failure {
    Row(Fault),
    Run(DataError),
}

struct Augmenter<'a> {
    options: &'a Options,
    builder: ExampleBuilder<'a>,
    pool: Pool,
    /// How many of each negative a row gets, on average.
    shares: [(Augmentation, f64); 3],
    prompt: Option<&'a Prompt>,
    unseen_tools: &'a BTreeSet<String>,
}

/// A conversation that is being augmented.
#[derive(Clone)]
struct Draft {
    /// The example of the row as it was read.
    as_read: PlannedExample,
    conversation: Conversation,
    rejected: Option<String>,
    augmented: Vec<Augmentation>,
    /// The conversation's tools under their own names.
    tools: Vec<Tool>,
}

impl Draft {
    fn shown(&self) -> ToolsShown {
        if self.augmented.contains(&Augmentation::NamesOnly) { ToolsShown::Names } else { ToolsShown::Whole }
    }
}

impl Augmenter<'_> {
    fn examples(&self, index: usize, record: &Record, copies: usize) -> Result<Vec<PlannedExample>, Failure> {
        let Some(stats) = record.kept() else { return Ok(Vec::new()) };
        let as_read = |copy: usize| {
            let augmented = Vec::from_iter((copy > 0).then_some(Augmentation::Repeated));
            PlannedExample { record: index, slot: record.slot, size: stats.size, augmented, shared: None }
        };
        let Options { augment, sources, seed, .. } = self.options;
        let prompt = self
            .prompt
            .filter(|_| sources.get(record.file.source).is_some_and(|source| augment.prompts(source)));
        if record.split == Split::Holdout
            || prompt.is_none() && !augment.draws() && self.unseen_tools.is_empty()
        {
            return Ok((0..copies).map(as_read).collect());
        }

        let body = self.builder.spill.get_body(record.slot).map_err(Failure::Run)?;
        let mut conversation = parse_stored(&body.json);
        let offered = conversation.tools.len();
        conversation.tools.retain(|tool| !self.unseen_tools.contains(tool.name()));
        let removed = (conversation.tools.len() < offered).then_some(Augmentation::UnseenToolsRemoved);

        let mut examples = Vec::new();
        for copy in 0..copies {
            let key = (stats.content_hash() as u64).wrapping_add(copy as u64);
            let mut rng = SeededRng::new(seeded::rank(*seed, "augment", key));
            let mut draft = Draft {
                augmented: removed.into_iter().chain(as_read(copy).augmented).collect(),
                as_read: as_read(copy),
                conversation: conversation.clone(),
                rejected: body.rejected.clone(),
                tools: conversation.tools.clone(),
            };
            // Rows under one prompt get no other augmentation: they must share a prefix up to the last tool, for it to
            // be computed once.
            if let Some(prompt) = prompt {
                draft.augmented.extend(prompt.put_before(&mut draft.conversation));
                examples.push(self.finish(draft)?);
                continue;
            }
            // This draw has a stream of its own, so that it changes no other. A pair's sides are rendered later, whole.
            let is_abridged =
                SeededRng::new(seeded::rank(*seed, "names only", key)).chance(augment.names_only);
            if is_abridged && !draft.tools.is_empty() && draft.rejected.is_none() {
                draft.augmented.push(Augmentation::NamesOnly);
            }
            let (draft, example) = self.vary(draft, &mut rng)?;
            let branches = self.branches(&draft, &example, &mut rng).map_err(Failure::Run)?;
            examples.extend([example].into_iter().chain(branches));
        }
        Ok(examples)
    }

    /// Adds distractors and renames tools. While the result is too long, it halves the distractors.
    fn vary(&self, draft: Draft, rng: &mut SeededRng) -> Result<(Draft, PlannedExample), Failure> {
        let augment = &self.options.augment;
        let own = &draft.conversation.tools;
        let room = augment.max_tools.saturating_sub(own.len());
        let mut added = if rng.chance(augment.distractors) && !own.is_empty() && room > 0 {
            self.pool.draw(1 + rng.below(room), &Topic::of(&draft.conversation), own, rng)
        } else {
            Vec::new()
        };
        // A rejected reply, or reasoning, would still have the old names. A new one means nothing without its description.
        let mut renames = rng.chance(augment.rename)
            && draft.rejected.is_none()
            && !self.options.format.thinks()
            && draft.shown() == ToolsShown::Whole;
        loop {
            let mut varied = draft.clone();
            if !added.is_empty() {
                varied.tools = rng.shuffled(own.iter().chain(&added).cloned()).collect();
                varied.conversation.tools.clone_from(&varied.tools);
                varied.augmented.push(Augmentation::Distractors);
            }
            if renames && rename::rename(&mut varied.conversation, rng) {
                varied.augmented.push(Augmentation::Renamed);
            }
            match self.finish(varied.clone()) {
                Err(Failure::Row(_)) if !added.is_empty() => added.truncate(added.len() / 2),
                Err(Failure::Row(_)) if renames => renames = false,
                finished => return Ok((varied, finished?)),
            }
        }
    }

    fn finish(&self, draft: Draft) -> Result<PlannedExample, Failure> {
        let shown = draft.shown();
        let Draft { as_read, mut conversation, rejected, augmented, .. } = draft;
        if augmented == as_read.augmented {
            return Ok(as_read);
        }
        let (body, mut size) = self.builder.build(&mut conversation, shown).map_err(|fault| {
            let context =
                if augmented.contains(&Augmentation::Prompt) { "under augment.prompt, " } else { "" };
            Failure::Row(fault.reason.because(format!("{context}{}", fault.detail)))
        })?;
        size.is_pair = rejected.is_some();
        let slot = self.builder.spill.put_body(&ExampleBody { rejected, ..body }).map_err(Failure::Run)?;
        Ok(PlannedExample { slot, size, augmented, ..as_read })
    }

    /// The negatives of the row whose example is `trunk`. One that fails a check, as by its length, is left out.
    fn branches(
        &self,
        row: &Draft,
        trunk: &PlannedExample,
        rng: &mut SeededRng,
    ) -> Result<Vec<PlannedExample>, DataError> {
        let mut branches = Vec::new();
        let counts = self
            .shares
            .map(|(kind, share)| vec![kind; share as usize + usize::from(rng.chance(share.fract()))]);
        let kinds = counts.concat();
        if kinds.is_empty() {
            return Ok(branches);
        }
        let trunk_ids = self.builder.spill.get_body(trunk.slot)?.ids;
        for kind in kinds {
            let negative = self.negative(kind, row, rng);
            let Some(Ok((body, size))) =
                negative.map(|mut negative| self.builder.build(&mut negative, row.shown()))
            else {
                continue;
            };
            branches.push(PlannedExample {
                record: trunk.record,
                slot: self.builder.spill.put_body(&body)?,
                size,
                augmented: vec![kind],
                shared: Some(shared_len(&trunk_ids, &body.ids)),
            });
        }
        Ok(branches)
    }

    fn negative(&self, kind: Augmentation, draft: &Draft, rng: &mut SeededRng) -> Option<Conversation> {
        let row = &draft.conversation;
        let is_renamed = draft.augmented.contains(&Augmentation::Renamed);
        if kind == Augmentation::ValueWithheld {
            return if is_renamed { None } else { withhold::without_a_value(row, rng) };
        }
        if kind == Augmentation::ToolRemoved
            && !is_renamed
            && rng.chance(OWN_REQUEST)
            && let Some(negative) = negatives::without_its_tools(row, rng)
        {
            return Some(negative);
        }
        let pools = match kind {
            Augmentation::ToolRemoved => &self.pool.needing_a_tool[..],
            _ => std::slice::from_ref(&self.pool.needing_no_tool),
        };
        let purposes = Purpose::of_all(&draft.tools)?;
        pools.iter().find_map(|requests| negatives::with_other_request(row, &purposes, requests, rng))
    }
}
