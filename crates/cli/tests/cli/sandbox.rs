use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;
use tooltune_testkit::StandInHub;

pub const TUNE: &str = env!("CARGO_BIN_EXE_tune");
pub const ROWS: usize = 11;
/// The folder that [`Sandbox::with_small_run`] trains into.
pub const RUN: &str = "checkpoints/tune";

/// Eleven rows less two held out, four a step: each epoch has two full steps and a partial one.
const SMALL_RUN: &str = r#"
[model]
id = "builtin:tiny-gemma3"
base = "nf4"
[data]
sources = ["rows.jsonl"]
holdout = 0.18
[lora]
r = 4
[train]
epochs = 3
lr = 1e-2
examples_per_step = 4
save_every = 2
[eval]
max_tokens = 8
"#;
pub const SMALL_RUN_STEPS: u64 = 9;

pub struct Sandbox {
    dir: TempDir,
    pub hub: StandInHub,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), hub: StandInHub::start() }
    }

    /// With a `tune.toml` whose run takes about a second.
    pub fn with_small_run() -> Self {
        let sandbox = Self::new();
        sandbox.write("tune.toml", SMALL_RUN);
        sandbox.write("rows.jsonl", rows(ROWS));
        sandbox
    }

    /// With the small run, trained for one epoch, and a `tools.json` of `weather` and `ls`.
    pub fn with_trained_run() -> Self {
        let sandbox = Self::with_small_run();
        sandbox.write("tune.toml", SMALL_RUN.replace("epochs = 3", "epochs = 1"));
        let tool = |name, properties| json!({"name": name, "parameters": {"type": "object", "properties": properties}});
        let weather = tool("weather", json!({"city": {"type": "string"}, "days": {"type": "integer"}}));
        sandbox.write(
            "tools.json",
            json!([weather, tool("ls", json!({"path": {"type": "string"}}))]).to_string(),
        );
        sandbox.ok("train");
        sandbox
    }

    /// With a copy of a working folder that a release left.
    pub fn with_kept(name: &str) -> Self {
        let sandbox = Self::new();
        sandbox.copy(&kept(name), ".");
        sandbox
    }

    pub fn copy(&self, from: &Path, to: &str) {
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let to = format!("{to}/{}", entry.file_name().display());
            if entry.path().is_dir() {
                self.copy(&entry.path(), &to)
            } else {
                self.write(&to, fs::read(entry.path()).unwrap())
            }
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn text(&self, relative: &str) -> String {
        String::from_utf8(self.read(relative)).unwrap()
    }

    pub fn append(&self, relative: &str, text: &str) {
        self.write(relative, self.text(relative) + text);
    }

    /// The sorted names in a folder, less tune's record of its files.
    pub fn list(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.retain(|name| name != tooltune_files::MANIFEST);
        names.sort();
        names
    }

    /// Saves the built-in model as a user's own folder.
    pub fn write_model(&self, relative: &str) -> PathBuf {
        tooltune_weights::BuiltIn::named("tiny-gemma3").unwrap().write(&self.path(relative)).unwrap();
        self.path(relative)
    }

    /// Gives a folder's model other weights of the same sizes.
    pub fn replace_weights(&self, relative: &str) {
        let config = tooltune_weights::Architecture::from_dir(&self.path(relative)).unwrap();
        tooltune_weights::Checkpoint::random(config, 1).write_weights(&self.path(relative)).unwrap();
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        self.confine(Command::new(TUNE), line)
    }

    pub fn confine(&self, mut command: Command, line: &str) -> Command {
        command.args(line.split_whitespace()).current_dir(self.dir.path()).env_clear();
        command
            .env("HOME", self.path("home"))
            .env("HF_HOME", self.path("hf"))
            .env("HF_ENDPOINT", self.hub.url());
        command
    }

    pub fn ok(&self, line: &str) -> Printed {
        finish(&mut self.command(line), 0)
    }

    /// Returns stderr.
    pub fn fails(&self, line: &str) -> String {
        let printed = finish(&mut self.command(line), 1);
        assert_eq!(printed.stdout, "");
        printed.stderr
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json")).stdout).unwrap()
    }

    pub fn adapter(&self, run: &str) -> Vec<u8> {
        self.read(&format!("{run}/adapter/adapter_model.safetensors"))
    }

    /// The lines of a run's metrics, less the time, which differs from run to run.
    pub fn metrics(&self, run: &str) -> Vec<Value> {
        let mut lines = json_lines(&self.text(&format!("{run}/metrics.jsonl")));
        for line in &mut lines {
            assert!(line.as_object_mut().unwrap().remove("seconds").unwrap().is_f64());
        }
        lines
    }
}

pub fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kept").join(name)
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn finish(command: &mut Command, expected_status: i32) -> Printed {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
    assert_eq!(status.code(), Some(expected_status), "{command:?}\n{stdout}\n{stderr}");
    Printed { stdout, stderr }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn row(question: &str, answer: &str) -> String {
    let messages =
        json!([{ "role": "user", "content": question }, { "role": "assistant", "content": answer }]);
    format!("{}\n", json!({ "messages": messages }))
}

/// Short conversations of unequal lengths.
pub fn rows(count: usize) -> String {
    (1..=count).map(|n| row(&format!("Say la {n} times."), &vec!["la"; n].join(" "))).collect()
}

/// [`rows`] as preference rows, whose rejected answers have one word too many.
pub fn pairs(count: usize) -> String {
    let pair = |n| json!({"prompt": format!("Say la {n} times."), "chosen": vec!["la"; n].join(" "), "rejected": vec!["la"; n + 1].join(" ")});
    (1..=count).map(|n| format!("{}\n", pair(n))).collect()
}
