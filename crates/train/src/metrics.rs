//! `metrics.jsonl`, which has a line for each step, and the same as TensorBoard's events.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Serialize};
use tooltune_files::truncate_appended;

use crate::{Output, Result, Standings, TrainError, tensorboard};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    pub step: usize,
    /// Whether the step is one of the preference stage, and `loss` that stage's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preference: bool,
    pub loss: f64,
    pub lr: f64,
    /// The gradient's norm before clipping.
    pub grad_norm: f32,
    /// The tokens of the step's examples, as if nothing were shared.
    pub tokens: usize,
    /// The time of the step alone, without the holdout or saving.
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_loss: Option<f64>,
    /// The share of `eval_questions` held-out questions that the model answers right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_questions: Option<usize>,
}

impl Metrics {
    /// The steps on record in a run's folder.
    pub fn read(output: Output) -> Vec<Self> {
        whole_lines(&fs::read(output.metrics()).unwrap_or_default()).map(|(metrics, _)| metrics).collect()
    }
}

/// Each line up to the first that is torn, with its length.
fn whole_lines(logged: &[u8]) -> impl Iterator<Item = (Metrics, usize)> {
    let lines = logged.split_inclusive(|&byte| byte == b'\n');
    lines.map_while(|line| Some((serde_json::from_slice(line.strip_suffix(b"\n")?).ok()?, line.len())))
}

pub(crate) struct Log {
    lines: (File, PathBuf),
    events: (File, PathBuf),
    pub standings: Standings,
}

impl Log {
    /// Cuts off whatever was logged after step `done`, a torn line included: those steps will run again.
    pub(crate) fn resume(output: Output, done: usize) -> Result<Self> {
        let [lines_path, events_path] = [output.metrics(), output.events()];
        let open_lines = || -> io::Result<_> {
            let file = File::options().append(true).create(true).open(&lines_path)?;
            let logged = fs::read(&lines_path)?;
            let (kept, lengths): (Vec<_>, Vec<_>) =
                whole_lines(&logged).take_while(|(metrics, _)| metrics.step <= done).unzip();
            truncate_appended(&file, &lines_path, lengths.iter().sum::<usize>() as u64)?;
            Ok((file, kept))
        };
        let (lines, kept) = open_lines().map_err(TrainError::io("open", &lines_path))?;

        // The events are written anew from the lines, as if the steps had just run one after another.
        let mut wall_time = now() - kept.iter().map(|metrics| metrics.seconds).sum::<f64>();
        let mut records = tensorboard::header(wall_time);
        for metrics in &kept {
            wall_time += metrics.seconds;
            records.extend(tensorboard::event(metrics, wall_time));
        }
        let events = File::create(&events_path).and_then(|mut file| file.write_all(&records).map(|()| file));
        let events = events.map_err(TrainError::io("write", &events_path))?;
        Ok(Self {
            lines: (lines, lines_path),
            events: (events, events_path),
            standings: Standings::of(&kept),
        })
    }

    /// The line is on the disk before a checkpoint can count its step as done.
    pub(crate) fn append(&mut self, metrics: &Metrics) -> Result<()> {
        let (file, path) = &mut self.lines;
        let line = serde_json::to_string(metrics).expect("numbers are JSON") + "\n";
        file.write_all(line.as_bytes())
            .and_then(|()| file.sync_data())
            .map_err(TrainError::io("write", path))?;
        self.standings.record(metrics);
        let (file, path) = &mut self.events;
        file.write_all(&tensorboard::event(metrics, now())).map_err(TrainError::io("write", path))
    }
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
