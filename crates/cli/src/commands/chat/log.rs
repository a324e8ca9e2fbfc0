//! `tune chat --log`: rows added to a JSONL file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tooltune_chat::{Conversation, Dialect};
use tooltune_files::truncate_appended;

pub struct ChatLog {
    file: File,
    path: PathBuf,
    /// The row of the last request, and its bytes in the file.
    last: Option<(Value, Range<u64>)>,
}

impl ChatLog {
    pub fn open(path: &Path) -> Result<Self> {
        let mut head = Vec::new();
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)
            .context("cannot write to --log")?;
        if file.metadata()?.is_file() {
            (&file).take(1024).read_to_end(&mut head).context("cannot read --log")?;
        }
        let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).trim_ascii_start();
        ensure!(
            head.first().is_none_or(|&first| first == b'{'),
            "{} is not JSONL in UTF-8, and a row would spoil it; name another file for --log",
            path.display()
        );
        Ok(Self { file, path: path.to_owned(), last: None })
    }

    pub fn append(&mut self, conversation: &Conversation, model: impl Into<Value>) -> Result<()> {
        let mut row = Value::from(conversation.to_json(Dialect::OpenAi));
        row["origin"] = json!({"made_by": "model-written", "model": model.into()});
        self.write(row)
    }

    /// Makes the last row final: a new request has come.
    pub fn settle(&mut self) {
        self.last = None;
    }

    /// Writes the last row again, with the masks that `conversation` now has, and with a flag that `prepare` drops it for.
    /// The rows before it have the earlier turns.
    pub fn flag_last(&mut self, conversation: &Conversation) -> Result<()> {
        let Some((mut row, bytes)) = self.last.take() else { return Ok(()) };
        ensure!(
            self.file.metadata()?.len() == bytes.end,
            "--log has been written to since; add \"flagged\": true to the row yourself"
        );
        row["messages"] = conversation.to_json(Dialect::OpenAi)["messages"].take();
        row["flagged"] = true.into();
        truncate_appended(&self.file, &self.path, bytes.start).context("cannot write to --log")?;
        self.write(row)
    }

    fn write(&mut self, row: Value) -> Result<()> {
        let gap = if self.ends_mid_line().context("cannot read --log")? { "\n" } else { "" };
        let (line, start) = (format!("{gap}{row}\n"), self.file.metadata()?.len());
        self.file.write_all(line.as_bytes()).context("cannot write to --log")?;
        self.last = Some((row, start..start + line.len() as u64));
        Ok(())
    }

    fn ends_mid_line(&mut self) -> io::Result<bool> {
        let mut last = [b'\n'];
        if self.file.metadata()?.len() > 0 {
            self.file.seek(SeekFrom::End(-1))?;
            self.file.read_exact(&mut last)?;
        }
        Ok(last != [b'\n'])
    }
}
