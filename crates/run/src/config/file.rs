//! Finds and reads config files and presets.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toml::Table;

use super::keys::key;
use super::resolved::Resolved;
use super::values::Values;

macro_rules! presets {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../../configs/", $name, ".toml")))),*] };
}

pub const PRESETS: &[(&str, &str)] = presets!(
    "270m",
    "1b",
    "4b",
    "12b",
    "12b-v2",
    "27b",
    "functiongemma",
    "gemma4-e4b",
    "gemma4-12b",
    "qwen3-0.6b",
    "qwen3-4b",
    "qwen3-8b",
    "qwen3-14b",
    "teach",
    "quickstart",
    "smoke"
);
const DEFAULT_FILE: &str = "tune.toml";
const DEFAULT_PRESET: &str = "12b";
const MAX_BYTES: u64 = 1 << 20;
/// The folder that holds the runs of configs without `train.out`.
pub const RUNS: &str = "checkpoints";
/// A run's record of its config.
pub const CONFIG_FILE: &str = "config.toml";

/// The configs that are built into the library.
pub fn preset_names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|&(name, _)| name)
}

pub struct ConfigFile {
    /// The path, or which preset it is.
    pub origin: String,
    pub default_out: PathBuf,
    pub values: Values,
    /// `None` except in a run's own `config.toml`.
    pub resolved: Option<Resolved>,
}

impl ConfigFile {
    /// Whether [`Self::find`] would take something other than the default preset.
    pub fn is_given(given: Option<&Path>) -> bool {
        given.is_some() || Path::new(DEFAULT_FILE).exists()
    }

    /// `./tune.toml`, if there is one.
    pub fn in_working_dir() -> Result<Option<Self>> {
        Path::new(DEFAULT_FILE).exists().then(|| Self::read(Path::new(DEFAULT_FILE))).transpose()
    }

    /// The folder of this config's run.
    pub fn out(&self) -> PathBuf {
        self.values.text(key::train::out).map_or(self.default_out.clone(), PathBuf::from)
    }

    /// Looks for a config as given, then under `configs/`, then among the presets; `.toml` may be left off.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let Some(given) = given else {
            return Self::in_working_dir()?.map_or_else(|| Self::find(Some(Path::new(DEFAULT_PRESET))), Ok);
        };
        let under_configs = Path::new("configs").join(given);
        let with_ending = |path: &Path| path.with_added_extension("toml");
        let places =
            [given.to_owned(), with_ending(given), under_configs.clone(), with_ending(&under_configs)];
        if let Some(path) = places.iter().find(|path| path.exists() && !path.is_dir()) {
            return Self::read(path);
        }
        let wanted = given.to_string_lossy().to_lowercase();
        match PRESETS.iter().find(|(name, _)| *name == wanted.trim_end_matches(".toml")) {
            Some((name, text)) => Self::parse(text, format!("the built-in preset {name}"), name),
            None => {
                let presets: Vec<_> = preset_names().map(|name| format!("{name}.toml")).collect();
                bail!(
                    "there is no config file {}, here or under configs/; the presets are {}",
                    given.display(),
                    presets.join(", ")
                )
            }
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| tooltune_data::decode(file).take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {origin}"))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{origin} is over 1 MiB, too large for a config");
        let text = str::from_utf8(&bytes).with_context(|| format!("{origin} must be saved as UTF-8"))?;
        let mut file = Self::parse(text, origin, &path.file_stem().unwrap_or_default().to_string_lossy())?;
        if file.resolved.is_some() && path.ends_with(CONFIG_FILE) {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            file.default_out = folder.unwrap_or(Path::new(".")).to_owned();
        }
        Ok(file)
    }

    pub(super) fn parse(text: &str, origin: String, name: &str) -> Result<Self> {
        let mut table: Table = text.parse().with_context(|| format!("{origin} is not valid TOML"))?;
        // The version comes first: a newer file may have keys that this version does not know.
        let resolved = table.remove("resolved").map(Resolved::parse).transpose().context(origin.clone())?;
        let values = Values::from_table(&table).context(origin.clone())?;
        let values = if resolved.is_some() { Values::former().with(&values) } else { values };
        Ok(Self { origin, default_out: Path::new(RUNS).join(name), values, resolved })
    }
}
