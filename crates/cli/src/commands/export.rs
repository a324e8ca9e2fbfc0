use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tooltune_export::{
    Exported, MODELFILE_MARK, Options, Tuning, check_exportable, export_gguf, export_safetensors,
    licence_notice,
};
use tooltune_weights::Base;

use crate::args::{Common, ExportArgs};
use crate::base_model::BaseModel;
use crate::chosen_run::{self, Choice};
use crate::config::{Config, MergeInto};
use crate::export_report::{ExportReport, GgufReport};
use crate::hyperparameters;
use crate::model_card::{self, Origin};
use crate::ollama_check::Ollama;
use crate::overwriting::refuse_foreign;
use crate::run_dir::{MERGED, RunDir};
use crate::ui::{self, Tasks};
use crate::verify::verify;

/// Ollama drops the oldest messages of a chat that outgrows its context, without a word.
const LEAST_CONTEXT: usize = 8192;

pub fn main(common: &Common, args: &ExportArgs) -> Result<()> {
    let mut overrides = common.overrides()?;
    if !args.quant.is_empty() {
        overrides.set("export.quant", &args.quant.join(",")).context("--quant")?;
    }
    let config = match &args.adapter {
        Some(dir) => chosen_run::for_adapter(common, dir, &overrides)?,
        None => chosen_run::choose(
            common,
            Choice { run: args.run.as_deref(), may_be_missing: args.base },
            &overrides,
        )?,
    };
    let run = RunDir::new(&config.out);
    let adapter = match &args.adapter {
        Some(dir) => Some((dir.clone(), Origin::Elsewhere)),
        None if args.base => None,
        None => Some((run.adapter(args.step)?, args.step.map_or(Origin::Run, Origin::Checkpoint))),
    };
    let ollama = args
        .ollama
        .as_ref()
        .map(|name| Ollama::connect(name, &args.connection, config.model.server))
        .transpose()?;
    let model = chosen_run::open_base(&config, overrides.text("model.id"))?;
    let export =
        Export { config: &config, model: &model, adapter, dir: args.out.clone().unwrap_or(run.export_dir()) };

    if let Some(Some(file)) = &args.verify {
        ensure!(
            ollama.is_none() && !args.safetensors,
            "--verify FILE writes nothing; leave out the file, or what else is asked for"
        );
        let verified = verify(&config, &model, export.adapter_dir(), &[file])?;
        return if common.json { ui::print(json!({ "verify": verified })) } else { ui::print(&verified[0]) };
    }
    if let Some(dir) = args.out.as_ref().filter(|_| args.wants_gguf()) {
        refuse_foreign(&dir.join("Modelfile"), MODELFILE_MARK)?;
    }
    if !args.wants_gguf() && args.quant.iter().any(|quant| !["f32", "bf16"].contains(&&*quant.to_lowercase()))
    {
        ui::warn("--safetensors writes only bf16 or f32; add --gguf for the other types");
    }
    export.fetch()?;
    let mut report = ExportReport::default();
    if args.wants_gguf() {
        let exported = export.gguf()?;
        if args.verify.is_some() {
            let files = Vec::from_iter(exported.files.iter().map(|file| file.gguf.as_path()));
            report.verify = verify(&config, &model, export.adapter_dir(), &files)?;
        }
        report.ollama =
            ollama.map(|ollama| ollama.create(&exported, config.prompting(model.format))).transpose()?;
        report.gguf = Some(export.report(exported));
    }
    report.safetensors = args.safetensors.then(|| export.safetensors()).transpose()?;
    ui::report(&report, common.json)
}

pub struct Export<'a> {
    pub config: &'a Config,
    pub model: &'a BaseModel,
    /// `None` for the base alone.
    pub adapter: Option<(PathBuf, Origin)>,
    pub dir: PathBuf,
}

impl Export<'_> {
    /// Refuses what it can before it downloads the weights.
    pub fn fetch(&self) -> Result<()> {
        check_exportable(self.model.dir(), self.config.prompting(self.model.format))?;
        self.model.fetch_weights()?;
        self.model.fetch_licence()
    }

    pub fn gguf(&self) -> Result<Exported> {
        let quants = self.config.values.text("export.quant").unwrap_or_default();
        let exported = export_gguf(&self.options(), self.progress(quants))?;
        for file in exported.files.iter().filter(|file| file.fallback_tensors > 0) {
            ui::note(format_args!(
                "{} cannot hold the width of {} of the matrices, which take more bits",
                file.quant, file.fallback_tensors
            ));
        }
        self.write_card(&self.dir)?;
        Ok(exported)
    }

    pub fn report(&self, exported: Exported) -> GgufReport {
        GgufReport::new(exported, self.config, &self.model.config, self.adapter.is_some())
    }

    pub fn write_card(&self, dir: &Path) -> Result<()> {
        let Some((_, origin)) = self.adapter else { return Ok(()) };
        model_card::write(
            dir,
            self.config,
            self.model,
            origin,
            &licence_notice(&self.options(), self.model.config.family)?,
        )
    }

    fn safetensors(&self) -> Result<PathBuf> {
        let dir = self.dir.join(if self.adapter.is_some() { MERGED } else { "base" });
        let is_source = dir
            .canonicalize()
            .is_ok_and(|dir| self.model.dir().canonicalize().is_ok_and(|model| model == dir));
        ensure!(!is_source, "{} holds the base model; name another folder with --out", dir.display());
        export_safetensors(&self.options(), &dir, self.progress("safetensors"))?;
        self.write_card(&dir).map(|()| dir)
    }

    fn adapter_dir(&self) -> Option<&Path> {
        self.adapter.as_ref().map(|(dir, _)| dir.as_path())
    }

    fn options(&self) -> Options<'_> {
        let Config { data, export, .. } = self.config;
        let trained = hyperparameters::base(self.config, &self.model.config);
        let base = if export.merge_into == MergeInto::Trained { trained } else { Base::Bf16 };
        Options {
            model_dir: self.model.dir(),
            model_id: &self.model.name,
            tuning: self.adapter_dir().map(|adapter_dir| Tuning { adapter_dir, base }),
            prompting: self.config.prompting(self.model.format),
            quants: &export.quants,
            num_ctx: export.context.unwrap_or(data.longest_example().max(LEAST_CONTEXT)),
            out_dir: &self.dir,
        }
    }

    fn progress(&self, kind: &str) -> impl FnMut(u64, u64) {
        let (tasks, what) = (Tasks::default(), self.adapter_dir().unwrap_or(self.model.name.as_ref()));
        let title = format!("Exporting {} as {kind}", what.display());
        move |done, total| tasks.show_bytes(&title, done, total)
    }
}
