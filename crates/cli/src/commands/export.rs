use anyhow::{Context, Result, ensure};
use serde_json::json;
use tooltune_run::config::key;
use tooltune_run::{ExportOptions, Host, HubRepo, OllamaModel, Run, Selection, Variant};

use crate::args::{Common, ExportArgs};
use crate::view::{export, terminal};

pub fn main(common: &Common, args: ExportArgs, host: Host) -> Result<()> {
    let mut source = common.source()?;
    if !args.quant.is_empty() {
        source.overrides.set(key::export::quant, args.quant.join(",")).context("--quant")?;
    }
    let run = match &args.adapter {
        Some(dir) => Run::of_adapter(&source, dir, host)?,
        None => Run::find(
            &source,
            &Selection { dir: args.run, may_be_missing: args.base, served_adapter: None },
            host,
        )?,
    };
    let variant = if args.base { Variant::Base } else { args.step.map_or(Variant::Final, Variant::Step) };

    if let Some(Some(file)) = &args.verify {
        ensure!(
            args.ollama.is_none() && args.push.is_none() && !args.safetensors,
            "--verify FILE writes nothing; leave out the file, or what else is asked for"
        );
        let verified = run.verify(variant, file)?;
        return if common.json {
            terminal::print(json!({ "verify": [verified] }))
        } else {
            terminal::print(verified)
        };
    }
    let endpoint = args.connection.endpoint(false)?;
    let options = ExportOptions {
        variant,
        dir: args.out,
        gguf: args.gguf || !(args.safetensors || args.adapter_only),
        safetensors: args.safetensors,
        verify: args.verify.is_some(),
        ollama: args.ollama.map(|name| OllamaModel { name, endpoint }),
        push: args.push.map(|id| HubRepo { id, is_public: args.public, takes_adapter: args.adapter_only }),
    };
    if !options.writes_gguf()
        && args.quant.iter().any(|quant| !["f32", "bf16"].contains(&&*quant.to_lowercase()))
    {
        terminal::warn("--safetensors writes only bf16 or f32; add --gguf for the other types");
    }
    terminal::report(&run.export(&options)?, common.json, export::text)
}
