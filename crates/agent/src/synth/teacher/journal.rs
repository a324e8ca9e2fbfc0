//! An append-only journal of a teacher's answers, so that a run can resume.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{AgentError, Result};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Line {
    number: usize,
    text: String,
}

pub(super) struct Journal {
    file: File,
    path: PathBuf,
    pub answers: BTreeMap<usize, String>,
}

impl Journal {
    /// Opens or creates a journal, dropping a torn last line. Its header holds `asked`: all that the requests depend
    /// on.
    pub fn open(path: &Path, asked: Value) -> Result<Self> {
        let (failed, invalid) =
            (AgentError::io(path), |problem| AgentError::invalid(path.display(), problem));
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(&failed)?;
        // Windows cannot cut a file through a handle that appends, and the lock may shut out a second handle.
        let mut file = File::options()
            .read(true)
            .write(true)
            .append(!cfg!(windows))
            .create(true)
            .truncate(false)
            .open(path)
            .map_err(&failed)?;
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(invalid("another tune is writing it"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(&failed)?;
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));

        let (mut lines, header) =
            (bytes.split(|&byte| byte == b'\n'), json!({"version": VERSION, "asked": asked}));
        let found = lines.next().and_then(|line| serde_json::from_slice(line).ok()).unwrap_or(Value::Null);
        if found["version"].as_u64() > Some(VERSION) {
            return Err(invalid("it has a newer format than this tune reads; use a newer tune"));
        } else if !bytes.is_empty() && found != header {
            return Err(invalid(
                "it holds answers for other tools, kinds, originals, teacher or seed; delete it, or write to another folder",
            ));
        }
        let answers = lines
            .filter_map(|line| serde_json::from_slice(line).ok())
            .map(|Line { number, text }| (number, text));
        file.set_len(bytes.len() as u64).and_then(|()| file.seek(SeekFrom::End(0))).map_err(&failed)?;
        let mut journal = Self { file, path: path.to_owned(), answers: answers.collect() };
        bytes.is_empty().then(|| journal.append(&header)).transpose()?;
        Ok(journal)
    }

    /// What the journal at `path` was asked, or null.
    pub fn asked(path: &Path) -> Value {
        let header = File::open(path).ok().and_then(|file| BufReader::new(file).lines().next()?.ok());
        header.and_then(|line| line.parse::<Value>().ok()).unwrap_or_default()["asked"].clone()
    }

    pub fn record(&mut self, number: usize, text: String) -> Result<()> {
        self.append(&json!(Line { number, text: text.clone() }))?;
        self.answers.insert(number, text);
        Ok(())
    }

    fn append(&mut self, line: &Value) -> Result<()> {
        self.file.write_all(format!("{line}\n").as_bytes()).map_err(AgentError::io(&self.path))
    }
}
