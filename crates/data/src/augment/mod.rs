//! Makes the examples from the kept rows, and augments the training ones.
//!
//! Every draw is seeded by the row's own text. Held-out rows are never changed, and never drawn from.

mod abstain;
mod pool;
mod prompt;
mod rename;
mod topic;

use std::collections::BTreeSet;

use rayon::prelude::*;
use tooltune_chat::Conversation;

use crate::build::builder::ExampleBuilder;
use crate::build::record::{PlannedExample, Record};
use crate::types::example::parse_stored;
use crate::types::fault::Fault;
use crate::util::seeded::{self, SeededRng};
use crate::{Augmentation, DataError, Options, Split};
use pool::Pool;
pub(crate) use prompt::Prompt;
use topic::Topic;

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
    let augmenter = Augmenter { options, builder, pool, prompt, unseen_tools };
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
    prompt: Option<&'a Prompt>,
    unseen_tools: &'a BTreeSet<String>,
}

/// A conversation that is being augmented.
#[derive(Clone)]
struct Draft {
    conversation: Conversation,
    augmented: Vec<Augmentation>,
    /// The conversation's topic, which no added tool may overlap.
    topic: Topic,
}

impl Augmenter<'_> {
    fn examples(&self, index: usize, record: &Record, copies: usize) -> Result<Vec<PlannedExample>, Failure> {
        let Some(stats) = record.kept() else { return Ok(Vec::new()) };
        let as_read = |copy: usize| {
            let augmented = Vec::from_iter((copy > 0).then_some(Augmentation::Repeated));
            PlannedExample { record: index, slot: record.slot, size: stats.size, augmented }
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

        let mut conversation =
            parse_stored(&self.builder.spill.get_body(record.slot).map_err(Failure::Run)?.json);
        let offered = conversation.tools.len();
        conversation.tools.retain(|tool| !self.unseen_tools.contains(tool.name()));
        let augmented =
            Vec::from_iter((conversation.tools.len() < offered).then_some(Augmentation::UnseenToolsRemoved));
        let row = Draft { topic: Topic::of(&conversation), conversation, augmented };

        let mut examples = Vec::new();
        for copy in 0..copies {
            let mut rng = SeededRng::new(seeded::rank(
                *seed,
                "augment",
                (stats.content_hash() as u64).wrapping_add(copy as u64),
            ));
            let mut own = row.clone();
            own.augmented.extend(as_read(copy).augmented);
            // Rows under one prompt get no other augmentation: they must share a prefix up to the last tool, for it to
            // be computed once.
            if let Some(prompt) = prompt {
                own.augmented.extend(prompt.put_before(&mut own.conversation));
                examples.push(self.finish(index, own)?);
                continue;
            }
            let mut extended = own.clone();
            for (share, exchanges, kind) in [
                (augment.tool_removed, &self.pool.refusals, Augmentation::ToolRemoved),
                (augment.no_tool, &self.pool.needing_no_tool, Augmentation::NoTool),
            ] {
                if rng.chance(share)
                    && let Some(topic) = exchanges.insert_into(&mut extended.conversation, &mut rng)
                {
                    extended.topic.include(topic);
                    extended.augmented.push(kind);
                }
            }
            examples.push(match self.vary(index, extended, &mut rng) {
                // The augmented row is too long, so use the row without the additions.
                Err(Failure::Row(_)) => self.finish(index, own)?,
                varied => varied?,
            });
        }
        Ok(examples)
    }

    /// Adds distractors and renames tools. While the result is too long, it halves the distractors.
    fn vary(&self, record: usize, draft: Draft, rng: &mut SeededRng) -> Result<PlannedExample, Failure> {
        let augment = &self.options.augment;
        let own = &draft.conversation.tools;
        let room = augment.max_tools.saturating_sub(own.len());
        let count = if rng.chance(augment.distractors) && !own.is_empty() && room > 0 {
            1 + rng.below(room)
        } else {
            0
        };
        let mut added = self.pool.draw(count, &draft.topic, own, rng);
        let renames = rng.chance(augment.rename);
        loop {
            let mut varied = draft.clone();
            if !added.is_empty() {
                varied.conversation.tools = rng.shuffled(own.iter().chain(&added).cloned()).collect();
                varied.augmented.push(Augmentation::Distractors);
            }
            if renames && rename::rename(&mut varied.conversation, rng) {
                varied.augmented.push(Augmentation::Renamed);
            }
            match self.finish(record, varied) {
                Err(Failure::Row(_)) if !added.is_empty() => added.truncate(added.len() / 2),
                finished => return finished,
            }
        }
    }

    fn finish(
        &self,
        record: usize,
        Draft { mut conversation, augmented, .. }: Draft,
    ) -> Result<PlannedExample, Failure> {
        let (body, size) = self.builder.build(&mut conversation).map_err(|fault| {
            let context =
                if augmented.contains(&Augmentation::Prompt) { "under augment.prompt, " } else { "" };
            Failure::Row(fault.reason.because(format!("{context}{}", fault.detail)))
        })?;
        Ok(PlannedExample {
            record,
            slot: self.builder.spill.put_body(&body).map_err(Failure::Run)?,
            size,
            augmented,
        })
    }
}
