//! Finds, reads and writes config files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::Values;
use super::keys::Key;
use crate::run_dir::{CONFIG_FILE, RUNS};

macro_rules! presets {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../../configs/", $name, ".toml")))),*] };
}

pub const PRESETS: &[(&str, &str)] =
    presets!("270m", "1b", "4b", "12b", "12b-v2", "27b", "functiongemma", "quickstart", "smoke");
const DEFAULT_FILE: &str = "tune.toml";
const DEFAULT_PRESET: &str = "12b";
const MAX_BYTES: u64 = 1 << 20;
const RESOLVED_VERSION: i64 = 1;

pub struct ConfigFile {
    /// The path, or which preset it is.
    pub origin: String,
    pub default_out: PathBuf,
    pub values: Values,
    /// Only a run's own `config.toml` has this.
    pub resolved: Option<Resolved>,
}

/// What a run's model and data were when it started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resolved {
    pub data_fingerprint: String,
    /// The version of the readers that made that store.
    #[serde(default = "first_pipeline")]
    pub data_pipeline: u32,
    /// The keys that the config set. The others have the defaults of the day, or were chosen.
    pub stated: Option<Vec<String>>,
    /// The system prompt that every training example has, or else empty.
    pub system_prompt: Option<String>,
    /// For a model that does not come from the hub.
    pub model_fingerprint: Option<String>,
    pub model_folder: Option<PathBuf>,
    /// Commits, by the name as the config spells it.
    pub model_revisions: BTreeMap<String, String>,
    pub data_revisions: BTreeMap<String, String>,
}

/// That of version 0.1, whose records name none.
fn first_pipeline() -> u32 {
    3
}

impl ConfigFile {
    /// Whether [`Self::find`] would take something other than the default preset.
    pub fn is_given(given: Option<&Path>) -> bool {
        given.is_some() || Path::new(DEFAULT_FILE).exists()
    }

    /// `./tune.toml`, if there is one.
    pub fn at_hand() -> Result<Option<Self>> {
        Path::new(DEFAULT_FILE).exists().then(|| Self::read(Path::new(DEFAULT_FILE))).transpose()
    }

    /// The folder of its run.
    pub fn out(&self) -> PathBuf {
        self.values.text("train.out").map_or(self.default_out.clone(), PathBuf::from)
    }

    /// Looks for a config as given, then under `configs/`, then among the presets; `.toml` may be left off.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let Some(given) = given else {
            return Self::at_hand()?.map_or_else(|| Self::find(Some(Path::new(DEFAULT_PRESET))), Ok);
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
                let presets: Vec<_> = PRESETS.iter().map(|(name, _)| format!("{name}.toml")).collect();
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
        Ok(Self { origin, default_out: Path::new(RUNS).join(name), values, resolved })
    }
}

impl Resolved {
    fn parse(mut section: Value) -> Result<Self> {
        match section.as_table_mut().and_then(|table| table.remove("version")) {
            Some(Value::Integer(RESOLVED_VERSION)) => section.try_into().context("[resolved] is damaged"),
            Some(version) => bail!(
                "the run has format version {version}, and this tune reads version {RESOLVED_VERSION}; \
                 use a newer tune"
            ),
            None => bail!("[resolved] has no version; only tune itself writes that section"),
        }
    }

    /// Without a list, as in version 0.1's records, a key can only be known for stated if it has no other source.
    pub(super) fn was_stated(&self, key: &Key) -> bool {
        match &self.stated {
            Some(names) => names.iter().any(|name| name == key.name),
            None => key.default.is_none() && !key.is_chosen,
        }
    }

    /// The text of a run's `config.toml`.
    pub fn to_toml(&self, values: &Values) -> Result<String> {
        let mut section = Table::try_from(self)?;
        section.insert("version".into(), RESOLVED_VERSION.into());
        let resolved = Table::from_iter([("resolved".into(), section.into())]);
        Ok(format!("{}\n{resolved}", values.in_effect().to_table()))
    }
}

/// Turns `owner/name` or `owner/name@branch` into `owner/name@commit` if a commit is on record for it.
pub fn pinned(spec: &str, revisions: &BTreeMap<String, String>) -> String {
    match revisions.get(spec) {
        Some(commit) => format!("{}@{commit}", spec.split('@').next().unwrap_or(spec)),
        None => spec.to_owned(),
    }
}
