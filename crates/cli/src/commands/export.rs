use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use serde::Serialize;
use tooltune_export::{Options, Quant, Tuning, check_exportable, export_gguf};

use crate::args::{Common, ExportArgs};
use crate::base_model::BaseModel;
use crate::config::{Config, Values, pinned};
use crate::run_dir::RunDir;
use crate::ui::{self, Tasks};

/// Ollama drops the oldest messages of a chat that outgrows its context, without a word.
const LEAST_CONTEXT: usize = 8192;

pub fn main(common: &Common, args: &ExportArgs) -> Result<()> {
    let mut overrides = common.overrides()?;
    if let Some(quant) = &args.quant {
        overrides.set("export.quant", quant).context("--quant")?;
    }
    let config = choose_run(common, args, &overrides)?;
    let adapter = (!args.base).then(|| RunDir::new(&config.out).adapter(args.step)).transpose()?;
    let model = open_base(&config, overrides.text("model.id"))?;
    ui::report(&export(&config, &model, adapter.as_deref())?, common.json)
}

/// The config as the run recorded it; of the command line's, only the quant counts. `--base` needs no run.
fn choose_run(common: &Common, args: &ExportArgs, overrides: &Values) -> Result<Config> {
    let given = || common.load_config_with(overrides);
    let asked = common.config.is_some().then(given).transpose()?;
    let run = match args.run.as_deref().or(overrides.text("train.out").map(Path::new)) {
        Some(dir) => RunDir::new(dir),
        None => match (&asked, RunDir::newest_finished()) {
            (Some(config), _) => RunDir::new(&config.out),
            (None, Err(_)) if args.base => return given(),
            (None, newest) => newest?,
        },
    };
    let Some(record) = run.record()? else {
        ensure!(args.base && args.run.is_none(), "{run} holds no run; train first, or name one with --run");
        return asked.map_or_else(given, Ok);
    };
    ui::note(format_args!("Run: {run}"));

    let mut quant = Values::default();
    if let Some(name) = asked.as_ref().map_or(overrides, |config| &config.values).text("export.quant") {
        quant.set("export.quant", name)?;
    }
    let config = Config::new(record, &quant)?;
    let ignored = config.values.clone().overlay(overrides).changes_from(&config.values);
    for change in
        ignored.iter().filter(|change| change.key != "model.id" || config.resolved.model_folder.is_none())
    {
        ui::warn(format_args!("--set {} is ignored: a run is exported as it was trained", change.key));
    }
    Ok(config)
}

/// Opens the very model that the run was trained on. `moved_to` may say where its folder is now.
fn open_base(config: &Config, moved_to: Option<&str>) -> Result<BaseModel> {
    let resolved = &config.resolved;
    let spec = match (&resolved.model_folder, moved_to) {
        (None, _) => pinned(&config.model.id, &resolved.model_revisions),
        (Some(_), Some(folder)) => folder.to_owned(),
        (Some(folder), None) => {
            let found = [folder, Path::new(&config.model.id)].into_iter().find(|folder| folder.is_dir());
            let lost =
                || format!("the run's base model {} is gone; add --set model.id=FOLDER", folder.display());
            found.with_context(lost)?.to_string_lossy().into_owned()
        }
    };
    let mut model = BaseModel::open(&spec, config.model.format)?;
    if resolved.model_fingerprint.is_some() {
        ensure!(
            model.fingerprint()? == resolved.model_fingerprint,
            "{spec} is not the model that the run was trained on; name that one with --set model.id=FOLDER"
        );
        model.name.clone_from(&config.model.id);
    }
    Ok(model)
}

pub fn export(config: &Config, model: &BaseModel, adapter: Option<&Path>) -> Result<Report> {
    check_exportable(model.dir(), model.format)?;
    model.fetch_weights()?;
    model.fetch_licence()?;
    let options = Options {
        model_dir: model.dir(),
        model_id: &model.name,
        tuning: adapter.map(|adapter_dir| Tuning { adapter_dir, base: config.model.base }),
        format: model.format,
        quant: config.export.quant,
        num_ctx: config.data.longest_example().max(LEAST_CONTEXT),
        out_dir: &RunDir::new(&config.out).export_dir(),
    };
    let tasks = Tasks::default();
    let title =
        format!("Exporting {} as {}", adapter.unwrap_or(model.name.as_ref()).display(), options.quant);
    let mut complete = false;
    let exported = export_gguf(&options, |done, total| {
        // A last, empty piece of padding repeats the final report.
        if !std::mem::replace(&mut complete, done == total) {
            tasks.show_bytes(&title, done, total);
        }
    })?;
    if exported.fallback_tensors > 0 {
        let (count, quant) = (exported.fallback_tensors, options.quant);
        ui::note(format_args!(
            "{count} matrices have widths that {quant} cannot hold, and are stored as f16"
        ));
    }

    let name = ollama_name(&config.out) + if adapter.is_some() { "" } else { "-base" };
    let ollama_create = format!("ollama create {name} -f {}", ui::shell_path(&exported.modelfile));
    let (gguf, modelfile, bytes) = (exported.gguf, exported.modelfile, exported.bytes);
    Ok(Report { gguf, modelfile, quant: options.quant, bytes, ollama_create })
}

/// The run folder's name, in the characters and the length that Ollama allows.
fn ollama_name(run: &Path) -> String {
    let folder = run.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = ["tune"].into_iter().chain(words.filter(|&word| word != "tune")).collect::<Vec<_>>().join("-");
    name.chars().take(64).collect()
}

#[derive(Serialize)]
pub struct Report {
    gguf: PathBuf,
    modelfile: PathBuf,
    quant: Quant,
    bytes: u64,
    ollama_create: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (gguf, size) = (self.gguf.display(), HumanBytes(self.bytes));
        write!(f, "Wrote {gguf} ({size}) and its Modelfile. To serve it:\n{}", self.ollama_create)
    }
}
