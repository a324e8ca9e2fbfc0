use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::adapter::{Origin, StoredAdapter};
use crate::args::{Common, ExportArgs};
use crate::chosen_run::{self, Choice};
use crate::export_report::ExportReport;
use crate::exporting::Export;
use crate::ollama_check::Ollama;
use crate::run_dir::RunDir;
use crate::ui;
use crate::verify::verify;

pub fn main(common: &Common, args: &ExportArgs) -> Result<()> {
    let mut overrides = common.overrides()?;
    if !args.quant.is_empty() {
        overrides.set("export.quant", &args.quant.join(",")).context("--quant")?;
    }
    let config = match &args.adapter {
        Some(dir) => chosen_run::for_adapter(common, dir, &overrides)?,
        None => chosen_run::choose(
            common,
            Choice { run: args.run.as_deref(), may_be_missing: args.base, ..Choice::default() },
            &overrides,
        )?,
    };
    let run = RunDir::new(&config.out);
    let adapter = match &args.adapter {
        Some(dir) => Some(StoredAdapter::open(dir, Origin::Elsewhere)?),
        None if args.base => None,
        None => Some(run.adapter(args.step)?),
    };
    let ollama = args
        .ollama
        .as_ref()
        .map(|name| Ollama::connect(name, &args.connection, config.model.server))
        .transpose()?;
    let model = chosen_run::open_base(&config, overrides.text("model.id"))?;
    let dir = args.out.clone().unwrap_or(run.export_dir());
    let export = Export { adapter: adapter.as_ref(), dir, ..Export::new(&config, &model, common.force) };

    if let Some(Some(file)) = &args.verify {
        ensure!(
            ollama.is_none() && !args.safetensors,
            "--verify FILE writes nothing; leave out the file, or what else is asked for"
        );
        let verified = verify(&config, &model, export.adapter_dir(), &[file])?;
        return if common.json { ui::print(json!({ "verify": verified })) } else { ui::print(&verified[0]) };
    }
    args.wants_gguf().then(|| export.claim_gguf(export.variant())).transpose()?;
    args.safetensors.then(|| export.claim_safetensors()).transpose()?;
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
