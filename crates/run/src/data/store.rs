//! The prepared data of a config, and that of a run, which keeps the store that it began with whatever has changed in
//! `tune` since.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tooltune_chat::Server;
use tooltune_data::{OnProgress, Options, PIPELINE_VERSION, Prepared, Progress, Source};

use crate::config::{Config, Resolved, pinned};
use crate::folder::dir::RunDir;
use crate::folder::report_page::ReportPage;
use crate::host::Host;
use crate::model::base::BaseModel;
use crate::text::shell_path;

const STORES: &str = "datasets/prepared";

/// Prepares the config's data with today's readers, from the revisions on its record if it has any.
pub fn prepare(model: &BaseModel, config: &Config, host: &Host) -> Result<Prepared> {
    let mut prepared = tooltune_data::prepare(&options(model, config)?, progress(host))?;
    // Revisions go by the names in the config, so that the next run finds them.
    let revision = |source: &Source| {
        Some((source.spec(), prepared.revisions.get(&pin(source, &config.resolved).source)?.clone()))
    };
    prepared.revisions =
        config.data.sources.iter().chain(&config.data.eval_sources).filter_map(revision).collect();
    Ok(prepared)
}

/// What `tune train` would take for this config: the store of its run, if an earlier `tune` made that from the same inputs.
pub fn for_training(config: &Config, host: &Host) -> Result<(BaseModel, Prepared)> {
    let model = BaseModel::pinned(config, &config.resolved, host)?;
    let run = RunDir::of(config);
    if let Ok(Some(earlier)) = run.earlier()
        && earlier.resolved.data_pipeline != PIPELINE_VERSION
        && fingerprint(&model, &config.continuing(&earlier)?, &earlier.resolved, host)?
            == earlier.resolved.data_fingerprint
        && let Some(prepared) = stored(&earlier.resolved)?
    {
        host.note(format_args!(
            "The run in {run} keeps its data as an earlier tune prepared it; with --set train.out=DIR it is read anew."
        ));
        config.data.strict.then(|| prepared.require_no_faults()).transpose()?;
        return Ok((model, prepared));
    }
    prepare(&model, config, host).map(|prepared| (model, prepared))
}

/// The store on a run's record, unless it is gone.
pub fn stored(resolved: &Resolved) -> Result<Option<Prepared>> {
    let Resolved { data_fingerprint, data_revisions, .. } = resolved;
    if data_fingerprint.is_empty() {
        return Ok(None);
    }
    let prepared = Prepared::open(Path::new(STORES), data_fingerprint)?;
    Ok(prepared.map(|prepared| Prepared { revisions: data_revisions.clone(), ..prepared }))
}

/// The very examples that a run began with. `run` is its record.
pub fn of_run(model: &BaseModel, run: &Config, host: &Host) -> Result<Prepared> {
    stored(&run.resolved)?.map_or_else(|| rebuilt(model, run, host).map_err(|cause| gone(run, cause)), Ok)
}

/// Whether the sources, the tokenizer or a tools file differ from those that the run began with.
pub fn has_changed(model: &BaseModel, run: &Config, host: &Host) -> Result<bool> {
    Ok(fingerprint(model, run, &run.resolved, host)? != run.resolved.data_fingerprint)
}

fn rebuilt(model: &BaseModel, run: &Config, host: &Host) -> Result<Prepared> {
    let has_changed =
        has_changed(model, run, host).context("its paths start from the folder where it was trained")?;
    ensure!(!has_changed, "the data has changed since the run");
    let prepared = prepare(model, run, host)?;
    let is_alike = || {
        ReportPage(run)
            .data()
            .is_ok_and(|then| then.is_some_and(|then| then.has_figures_of(&prepared.summary)))
    };
    ensure!(
        run.resolved.data_pipeline == PIPELINE_VERSION || is_alike(),
        "an earlier tune made it, and the figures in its report.json are not those of the rows as they are read now"
    );
    Ok(prepared)
}

fn gone(run: &Config, cause: anyhow::Error) -> anyhow::Error {
    let store = Path::new(STORES).join(&run.resolved.data_fingerprint);
    let adapter = RunDir::of(run).newest_adapter();
    anyhow!(
        "the run's prepared data, {}, is gone and cannot be made the same: {cause:#}\n\
         Restore that folder, or go on from the adapter in a new run: tune train --set lora.init={} --set train.out=DIR\n\
         `tune export`, and `tune eval` with another --suite, need no data.",
        store.display(),
        shell_path(&adapter)
    )
}

fn fingerprint(model: &BaseModel, config: &Config, resolved: &Resolved, host: &Host) -> Result<String> {
    Ok(tooltune_data::fingerprint(&options(model, config)?, resolved.data_pipeline, progress(host))?)
}

fn pin(source: &Source, pins: &Resolved) -> Source {
    Source { source: pinned(&source.spec(), &pins.data_revisions), revision: None, ..source.clone() }
}

fn options(model: &BaseModel, config: &Config) -> Result<Options> {
    ensure!(
        model.format.varies_by_server() || config.model.server == Server::Ollama,
        "{}'s format has one spelling for every server; remove model.server",
        model.format.title()
    );
    let data = &config.data;
    let pinned = |sources: &[Source]| sources.iter().map(|source| pin(source, &config.resolved)).collect();
    Ok(Options {
        sources: pinned(&data.sources),
        eval_sources: pinned(&data.eval_sources),
        tools: data.tools.clone(),
        ignore_keys: data.ignore_keys.clone(),
        format: model.format,
        server: config.model.server,
        tokenizer: model.tokenizer.clone(),
        max_len: data.max_len,
        max_example_len: data.max_example_len,
        holdout: data.holdout,
        holdout_by: data.holdout_by,
        dedupe: data.dedupe,
        strict: data.strict,
        augment: (&config.augment).into(),
        seed: config.train.seed,
        root: STORES.into(),
    })
}

fn progress(host: &Host) -> OnProgress {
    let host = host.clone();
    Arc::new(move |progress| match progress {
        Progress::Download(download) => host.download_progress(download),
        Progress::Reading { source, done, total } => {
            host.byte_progress(&format!("Reading {source}"), done, total)
        }
    })
}
