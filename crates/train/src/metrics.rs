//! `metrics.jsonl`: a line for each step.

use std::{
    fs::File,
    io::{Read, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{Result, TrainError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    pub step: usize,
    pub loss: f64,
    pub lr: f64,
    /// The gradient's norm before clipping.
    pub grad_norm: f32,
    /// The tokens of the step's examples, as if nothing were shared.
    pub tokens: usize,
    /// The time of the step alone, without the held-out loss or saving.
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_loss: Option<f64>,
}

pub(crate) struct Log {
    file: File,
    path: PathBuf,
}

impl Log {
    /// Cuts off whatever was logged after step `done`, a torn line included: those steps will run again.
    pub(crate) fn resume(path: PathBuf, done: usize) -> Result<Self> {
        let open = || {
            let mut file = File::options().read(true).append(true).create(true).open(&path)?;
            let mut logged = Vec::new();
            file.read_to_end(&mut logged)?;
            let stands = |line: &&[u8]| {
                line.ends_with(b"\n")
                    && serde_json::from_slice::<Metrics>(line).is_ok_and(|line| line.step <= done)
            };
            let kept: usize =
                logged.split_inclusive(|&byte| byte == b'\n').take_while(stands).map(<[u8]>::len).sum();
            file.set_len(kept as u64)?;
            Ok(file)
        };
        Ok(Self { file: open().map_err(TrainError::io("open", &path))?, path })
    }

    /// The line is on the disk before a checkpoint can count its step as done.
    pub(crate) fn append(&mut self, metrics: &Metrics) -> Result<()> {
        let mut append = || {
            self.file.write_all((serde_json::to_string(metrics)? + "\n").as_bytes())?;
            self.file.sync_data()
        };
        append().map_err(TrainError::io("write", &self.path))
    }
}
