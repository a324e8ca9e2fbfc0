//! Reads every row, and keeps an entry on what became of it.

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use tooltune_chat::{Conversation, Server, Tool};

use crate::check::Unchecked;
use crate::example::{Body, Size};
use crate::likeness::Sketch;
use crate::report::{Fault, Repairs};
use crate::rows::{self, Row};
use crate::source::SourceFile;
use crate::spill::{Slot, Spill};
use crate::{
    DataError, DroppedRow, Encoder, OnProgress, Options, Progress, Reading, Split, check, serving_problem,
    shapes,
};

/// Of rows that are held, and converted side by side.
const BATCH_BYTES: usize = 2 << 20;

pub(crate) struct Entry<'a> {
    pub file: &'a SourceFile,
    pub row: usize,
    pub line: Option<usize>,
    pub split: Split,
    pub phrasing: Option<u64>,
    /// A [`Body`] if there are `facts`, and otherwise the row as it was read.
    pub slot: Slot,
    pub facts: Option<Facts>,
    /// Why it is dropped, if it is.
    pub fault: Option<Fault>,
    /// For a row that cannot be read, whether its text suggests one.
    pub has_call: bool,
}

/// Of a row that passed the checks.
pub(crate) struct Facts {
    pub size: Size,
    pub repairs: Repairs,
    pub unchecked: Unchecked,
    /// The first tool whose schema the server would hide or refuse, and the keyword at fault.
    pub unserved: Option<Box<str>>,
    /// The names of the tools that Ollama's Python client would send otherwise.
    pub changed_by_client: Vec<String>,
    /// A hash of the text and its labels up to the end of each learned turn.
    pub openings: Vec<u128>,
    pub sketch: Sketch,
    /// The names of the tools that it calls.
    pub called: Vec<String>,
}

impl Facts {
    /// Equal examples, and no others, have the same.
    pub fn identity(&self) -> u128 {
        self.openings[self.openings.len() - 1]
    }
}

impl Entry<'_> {
    pub fn kept(&self) -> Option<&Facts> {
        self.facts.as_ref().filter(|_| self.fault.is_none())
    }

    pub fn dropped(&self) -> Option<DroppedRow> {
        let Fault { reason, detail } = self.fault.clone()?;
        let (source, row, line) = (self.file.name.clone(), self.row, self.line);
        Some(DroppedRow { source, row, line, reason, detail, content: None })
    }

    /// For the detail of another row's fault.
    pub fn place(&self) -> String {
        format!("row {} of {}", self.row, self.file.name)
    }
}

/// Each kept entry, with its index.
pub(crate) fn kept<'a>(entries: &'a [Entry]) -> impl Iterator<Item = (usize, &'a Facts)> + Clone {
    entries.iter().enumerate().filter_map(|(index, entry)| Some((index, entry.kept()?)))
}

/// What turns conversations into examples, and keeps them.
#[derive(Clone, Copy)]
pub(crate) struct Mill<'a> {
    pub encoder: &'a Encoder,
    pub spill: &'a Spill,
    pub options: &'a Options,
}

impl Mill<'_> {
    pub fn read<'a>(
        self,
        files: &'a [SourceFile],
        progress: &OnProgress,
    ) -> Result<Vec<Entry<'a>>, DataError> {
        let mut entries = Vec::new();
        for file in files {
            let (first, total) = (entries.len(), file.len()?.max(1));
            let report = |done| progress(Progress::Reading { source: file.name.clone(), done, total });
            let mut convert = |batch: Vec<Row>| -> Result<(), DataError> {
                let before = entries.len() - first;
                let rows = batch.into_par_iter().enumerate();
                let converted = rows.map(|(index, row)| self.enter(file, before + index, row));
                entries.extend(converted.collect::<Result<Vec<_>, _>>()?);
                Ok(())
            };
            let (mut batch, mut bytes) = (Vec::new(), 0);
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
        Ok(entries)
    }

    fn enter<'a>(self, file: &'a SourceFile, index: usize, row: Row) -> Result<Entry<'a>, DataError> {
        let mut repairs = Repairs::new();
        let value = row.parse(&mut repairs);
        let is_held_out = value.as_ref().is_ok_and(shapes::is_marked_for_evaluation);
        let split = if is_held_out { Split::Holdout } else { file.split };
        let phrasing = value.as_ref().ok().and_then(shapes::template_phrasing);
        let reading = Reading { tools: &file.tools, ignore_keys: &self.options.ignore_keys };
        let conversation = value.and_then(|value| shapes::read(&value, reading, &mut repairs));
        let has_call = match &conversation {
            Ok(conversation) => conversation.calls().next().is_some(),
            Err(fault) => suggests_call(&row.text, fault),
        };
        let (slot, facts, fault) =
            match conversation.and_then(|conversation| self.convert(conversation, repairs)) {
                Ok((body, facts)) => (self.spill.put_body(&body)?, Some(facts), None),
                Err(fault) => (self.spill.put(row.text.as_bytes())?, None, Some(fault)),
            };
        Ok(Entry { file, row: index, line: row.line, split, phrasing, slot, facts, fault, has_call })
    }

    fn convert(self, mut conversation: Conversation, mut repairs: Repairs) -> Result<(Body, Facts), Fault> {
        let unchecked = check::check(&mut conversation, &self.encoder.control_tokens, &mut repairs)?;
        let (body, size) = Body::new(&conversation, self.encoder, self.options.longest_example())?;
        let mut called: Vec<_> = conversation.calls().map(|call| call.name.clone()).collect();
        called.sort();
        called.dedup();
        let unserved = conversation.tools.iter().find_map(|tool| {
            Some(format!("{} in `{:.64}`", serving_problem(tool, self.options.server)?, tool.name()).into())
        });
        let is_changed =
            |tool: &&Tool| self.options.server == Server::Ollama && tool.is_changed_by_python_client();
        let facts = Facts {
            size,
            repairs,
            unchecked,
            unserved,
            changed_by_client: conversation
                .tools
                .iter()
                .filter(is_changed)
                .map(|tool| tool.name().to_owned())
                .collect(),
            openings: openings(&body),
            sketch: Sketch::of(&conversation),
            called,
        };
        Ok((body, facts))
    }

    /// Checks, renders and tokenizes a conversation that augmentation has made.
    pub fn grind(self, conversation: &mut Conversation) -> Result<(Body, Size), Fault> {
        check::check(conversation, &self.encoder.control_tokens, &mut Repairs::new())?;
        Body::new(conversation, self.encoder, self.options.longest_example())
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

fn openings(body: &Body) -> Vec<u128> {
    let (mut hash, mut done) = (Sha256::new(), 0);
    let through = |span: &std::ops::Range<usize>| {
        hash.update(&body.text[std::mem::replace(&mut done, span.end)..span.end]);
        hash.update((span.start as u64).to_le_bytes());
        u128::from_le_bytes(*hash.clone().finalize().first_chunk().expect("a digest has 32 bytes"))
    };
    body.label_spans.iter().map(through).collect()
}
