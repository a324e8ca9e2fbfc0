//! Reads every row, builds its example, and records whether the row was kept.

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use tooltune_chat::{Conversation, Server, Tool};

use crate::build::body::{ExampleBody, ExampleStats, ToolsShown};
use crate::build::record::{Record, RowStats};
use crate::build::spill::Spill;
use crate::read::rows::{self, RawRow};
use crate::read::shapes::{self, Rejected};
use crate::types::fault::{Fault, Repairs};
use crate::types::source_file::SourceFile;
use crate::util::similarity::MinHash;
use crate::{
    DataError, Encoder, OnProgress, Options, Progress, Reading, Repair, Split, check, serving_problem,
};

/// The bytes of rows that are buffered and then converted in parallel.
const BATCH_BYTES: usize = 2 << 20;

/// Turns conversations into examples, and writes them to the spill file.
#[derive(Clone, Copy)]
pub(crate) struct ExampleBuilder<'a> {
    pub encoder: &'a Encoder,
    pub spill: &'a Spill,
    pub options: &'a Options,
}

impl ExampleBuilder<'_> {
    pub fn read<'a>(
        self,
        files: &'a [SourceFile],
        progress: &OnProgress,
    ) -> Result<Vec<Record<'a>>, DataError> {
        let mut records = Vec::new();
        for file in files {
            let first = records.len();
            let total = file.len()?.max(1);
            let report = |done| progress(Progress::Reading { source: file.name.clone(), done, total });
            let mut convert = |batch: Vec<RawRow>| -> Result<(), DataError> {
                let before = records.len() - first;
                let rows = batch.into_par_iter().enumerate();
                let converted = rows.map(|(index, row)| self.record_row(file, before + index, row));
                records.extend(converted.collect::<Result<Vec<_>, _>>()?);
                Ok(())
            };
            let mut batch = Vec::new();
            let mut bytes = 0;
            rows::read(file, &mut |row, position| {
                bytes += row.text.len();
                batch.push(row);
                if bytes >= BATCH_BYTES {
                    convert(std::mem::take(&mut batch))?;
                    report(position().min(total - 1));
                    bytes = 0;
                }
                Ok(())
            })?;
            convert(batch)?;
            report(total);
        }
        Ok(records)
    }

    fn record_row<'a>(
        self,
        file: &'a SourceFile,
        index: usize,
        row: RawRow,
    ) -> Result<Record<'a>, DataError> {
        let mut repairs = Repairs::new();
        let value = row.parse(&mut repairs);
        let is_held_out = value.as_ref().is_ok_and(shapes::is_marked_for_evaluation);
        let split = if is_held_out { Split::Holdout } else { file.split };
        let phrasing = value.as_ref().ok().and_then(shapes::template_phrasing);
        let reading = Reading {
            tools: &file.tools,
            ignore_keys: &self.options.ignore_keys,
            keeps_reasoning: self.options.format.thinks(),
        };
        let rejected = value.as_ref().ok().and_then(|value| shapes::rejected_side(value, reading));
        let conversation = value.and_then(|value| shapes::read(&value, reading, &mut repairs));
        let has_call = match &conversation {
            Ok(conversation) => conversation.calls().next().is_some(),
            Err(fault) => suggests_call(&row.text, fault),
        };
        let (slot, stats, fault) = match conversation
            .and_then(|conversation| self.convert(conversation, rejected, reading, repairs))
        {
            Ok((body, stats)) => (self.spill.put_body(&body)?, Some(stats), None),
            Err(fault) => (self.spill.put(row.text.as_bytes())?, None, Some(fault)),
        };
        Ok(Record { file, row: index, line: row.line, split, phrasing, slot, stats, fault, has_call })
    }

    fn convert(
        self,
        mut conversation: Conversation,
        rejected: Option<Rejected>,
        reading: Reading,
        mut repairs: Repairs,
    ) -> Result<(ExampleBody, RowStats), Fault> {
        let unchecked = check::check(&mut conversation, &self.encoder.control_tokens, &mut repairs)?;
        check::fit_to_format(&mut conversation, self.options.format, &mut repairs)?;
        let (mut body, mut size) =
            ExampleBody::new(&conversation, ToolsShown::Whole, self.encoder, self.options.longest_example())?;
        if let Some(side) = rejected {
            // A pair is two completions of one prompt, each in one text.
            body.rejected = self.rejected(&side, &conversation, reading).filter(|_| !size.has_earlier_turns);
            size.is_pair = body.rejected.is_some();
            repairs.extend((!size.is_pair).then_some(Repair::UnusableRejected));
        }
        let mut called: Vec<_> = conversation.calls().map(|call| call.name.clone()).collect();
        called.sort();
        called.dedup();
        let unserved = conversation.tools.iter().find_map(|tool| {
            Some(format!("{} in `{:.64}`", serving_problem(tool, self.options.server)?, tool.name()).into())
        });
        let is_changed =
            |tool: &&Tool| self.options.server == Server::Ollama && tool.is_changed_by_python_client();
        let hidden = conversation.tools.iter().find_map(|tool| {
            let (name, _) =
                tool.properties().find(|(name, _)| self.options.format.hidden_parameters().contains(name))?;
            Some(format!("`{name}` of `{:.64}`", tool.name()).into())
        });
        let stats = RowStats {
            size,
            repairs,
            unchecked,
            unserved,
            hidden,
            changed_by_client: conversation
                .tools
                .iter()
                .filter(is_changed)
                .map(|tool| tool.name().to_owned())
                .collect(),
            prefix_hashes: prefix_hashes(&body),
            minhash: MinHash::of(&conversation),
            called,
        };
        Ok((body, stats))
    }

    /// Checks, renders and tokenizes a conversation that augmentation has made.
    pub fn build(
        self,
        conversation: &mut Conversation,
        shown: ToolsShown,
    ) -> Result<(ExampleBody, ExampleStats), Fault> {
        check::check(conversation, &self.encoder.control_tokens, &mut Repairs::new())?;
        ExampleBody::new(conversation, shown, self.encoder, self.options.longest_example())
    }
}

fn suggests_call(text: &str, fault: &Fault) -> bool {
    use crate::Reason::{
        CallAsText, CallWithoutResult, ResultWithoutCall, UndeclaredArgument, UndeclaredTool,
    };
    const SIGNS: [&str; 8] = [
        "tool_call",
        "tool_use",
        "function_call",
        "functionCall",
        "toolCall",
        "toolUse",
        "\"tool\"",
        "arguments",
    ];
    // Logs and Arrow give a row without calls the same keys, with nothing under them.
    let is_filled = |(at, sign): (usize, &str)| {
        let rest = text[at + sign.len()..].trim_start_matches(['s', '"', '\\', ':', ' ']);
        !["null", "[]", "true", "false"].iter().any(|empty| rest.starts_with(empty))
    };
    matches!(
        fault.reason,
        CallAsText | CallWithoutResult | ResultWithoutCall | UndeclaredArgument | UndeclaredTool
    ) || SIGNS.iter().any(|sign| text.match_indices(sign).any(is_filled))
}

fn prefix_hashes(whole: &ExampleBody) -> Vec<u128> {
    let bodies = whole.earlier.iter().map(|(body, _)| body).chain([whole]);
    let mut turns = Vec::from_iter(bodies.flat_map(|body| {
        body.replies
            .iter()
            .zip(&body.label_spans)
            .map(|(place, span)| (place, span.start, &body.text[..span.end]))
    }));
    turns.sort_unstable_by_key(|&(place, ..)| place);
    let mut hash = Sha256::new();
    let mut done = "";
    let through = |(place, start, text)| {
        hash.update(str::strip_prefix(text, std::mem::replace(&mut done, text)).unwrap_or(text));
        hash.update((start as u64).to_le_bytes());
        // Pairs that differ only in their rejected sides are no duplicates.
        if let Some(rejected) = whole.rejected.as_ref().filter(|_| Some(place) == whole.replies.last()) {
            hash.update(rejected);
        }
        u128::from_le_bytes(*hash.clone().finalize().first_chunk().expect("a digest has 32 bytes"))
    };
    turns.into_iter().map(through).collect()
}
