//! `tune chat --log`: rows added to a JSONL file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct ChatLog(File);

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
        Ok(Self(file))
    }

    pub fn append(&mut self, row: &Value) -> Result<()> {
        let gap = if self.ends_mid_line().context("cannot read --log")? { "\n" } else { "" };
        self.0.write_all(format!("{gap}{row}\n").as_bytes()).context("cannot write to --log")
    }

    fn ends_mid_line(&mut self) -> io::Result<bool> {
        let mut last = [b'\n'];
        if self.0.metadata()?.len() > 0 {
            self.0.seek(SeekFrom::End(-1))?;
            self.0.read_exact(&mut last)?;
        }
        Ok(last != [b'\n'])
    }
}
