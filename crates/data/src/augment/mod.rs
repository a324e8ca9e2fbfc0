//! Makes the examples from the kept rows, and adds to the training ones what a set lacks.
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

use crate::build::builder::Mill;
use crate::build::record::{Entry, Planned};
use crate::types::example::parse_own;
use crate::types::fault::Fault;
use crate::util::seeded::{self, Dice};
use crate::{Augmentation, DataError, Options, Split};
use pool::Pool;
pub(crate) use prompt::Prompt;
use topic::Topic;

/// The examples, in the order of their entries. A row that does not fit under its prompt is dropped.
pub(crate) fn plan(
    entries: &mut [Entry],
    copies: &[usize],
    unseen_tools: &BTreeSet<String>,
    prompt: Option<&Prompt>,
    options: &Options,
    mill: Mill,
) -> Result<Vec<Planned>, DataError> {
    let pool = if options.augment.draws() {
        Pool::gather(entries, unseen_tools, mill.spill)?
    } else {
        Pool::default()
    };
    let maker = Maker { options, mill, pool, prompt, unseen_tools };
    let each = entries.par_iter_mut().zip(copies).enumerate();
    let examples = each.map(|(index, (entry, &copies))| match maker.examples(index, entry, copies) {
        Ok(examples) => Ok(examples),
        Err(Failure::Row(fault)) => {
            entry.fault = Some(fault);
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

struct Maker<'a> {
    options: &'a Options,
    mill: Mill<'a>,
    pool: Pool,
    prompt: Option<&'a Prompt>,
    unseen_tools: &'a BTreeSet<String>,
}

/// A conversation on its way to becoming an example.
#[derive(Clone)]
struct Draft {
    conversation: Conversation,
    augmented: Vec<Augmentation>,
    /// What no added tool may be about.
    topic: Topic,
}

impl Maker<'_> {
    fn examples(&self, index: usize, entry: &Entry, copies: usize) -> Result<Vec<Planned>, Failure> {
        let Some(facts) = entry.kept() else { return Ok(Vec::new()) };
        let as_read = |copy: usize| {
            let augmented = Vec::from_iter((copy > 0).then_some(Augmentation::Repeated));
            Planned { entry: index, slot: entry.slot, size: facts.size, augmented }
        };
        let Options { augment, sources, seed, .. } = self.options;
        let prompt = self
            .prompt
            .filter(|_| sources.get(entry.file.source).is_some_and(|source| augment.prompts(source)));
        if entry.split == Split::Holdout
            || prompt.is_none() && !augment.draws() && self.unseen_tools.is_empty()
        {
            return Ok((0..copies).map(as_read).collect());
        }

        let mut conversation = parse_own(&self.mill.spill.get_body(entry.slot).map_err(Failure::Run)?.json);
        let offered = conversation.tools.len();
        conversation.tools.retain(|tool| !self.unseen_tools.contains(tool.name()));
        let augmented =
            Vec::from_iter((conversation.tools.len() < offered).then_some(Augmentation::UnseenToolsRemoved));
        let row = Draft { topic: Topic::of(&conversation), conversation, augmented };

        let mut examples = Vec::new();
        for copy in 0..copies {
            let mut dice = Dice::new(seeded::rank(
                *seed,
                "augment",
                (facts.identity() as u64).wrapping_add(copy as u64),
            ));
            let mut own = row.clone();
            own.augmented.extend(as_read(copy).augmented);
            // Rows under one prompt must begin alike, to the last tool, if its cost is to be shared.
            if let Some(prompt) = prompt {
                own.augmented.extend(prompt.put_before(&mut own.conversation));
                examples.push(self.finish(index, own)?);
                continue;
            }
            let mut woven = own.clone();
            for (share, exchanges, kind) in [
                (augment.tool_removed, &self.pool.refusals, Augmentation::ToolRemoved),
                (augment.no_tool, &self.pool.needing_no_tool, Augmentation::NoTool),
            ] {
                if dice.chance(share)
                    && let Some(topic) = exchanges.weave_into(&mut woven.conversation, &mut dice)
                {
                    woven.topic.include(topic);
                    woven.augmented.push(kind);
                }
            }
            examples.push(match self.vary(index, woven, &mut dice) {
                // It has grown too long.
                Err(Failure::Row(_)) => self.finish(index, own)?,
                varied => varied?,
            });
        }
        Ok(examples)
    }

    /// Adds distractors and renames. Where the result is too long, it tries half as many.
    fn vary(&self, entry: usize, draft: Draft, dice: &mut Dice) -> Result<Planned, Failure> {
        let (augment, own) = (&self.options.augment, &draft.conversation.tools);
        let room = augment.max_tools.saturating_sub(own.len());
        let count = if dice.chance(augment.distractors) && !own.is_empty() && room > 0 {
            1 + dice.below(room)
        } else {
            0
        };
        let (mut added, renames) =
            (self.pool.draw(count, &draft.topic, own, dice), dice.chance(augment.rename));
        loop {
            let mut varied = draft.clone();
            if !added.is_empty() {
                varied.conversation.tools = dice.shuffled(own.iter().chain(&added).cloned()).collect();
                varied.augmented.push(Augmentation::Distractors);
            }
            if renames && rename::rename(&mut varied.conversation, dice) {
                varied.augmented.push(Augmentation::Renamed);
            }
            match self.finish(entry, varied) {
                Err(Failure::Row(_)) if !added.is_empty() => added.truncate(added.len() / 2),
                finished => return finished,
            }
        }
    }

    fn finish(
        &self,
        entry: usize,
        Draft { mut conversation, augmented, .. }: Draft,
    ) -> Result<Planned, Failure> {
        let (body, size) = self.mill.grind(&mut conversation).map_err(|fault| {
            let context =
                if augmented.contains(&Augmentation::Prompt) { "under augment.prompt, " } else { "" };
            Failure::Row(fault.reason.because(format!("{context}{}", fault.detail)))
        })?;
        Ok(Planned { entry, slot: self.mill.spill.put_body(&body).map_err(Failure::Run)?, size, augmented })
    }
}
