use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tooltune_data::{PIPELINE_VERSION, Prepared};
use tooltune_weights::Checkpoint;

use crate::args::{Common, TrainArgs};
use crate::base_model::BaseModel;
use crate::config::{Config, Resolved, pinned};
use crate::data_report::DataReport;
use crate::exporting::Export;
use crate::hyperparameters::Hyperparameters;
use crate::restart::Restart;
use crate::run_dir::RunDir;
use crate::run_report::RunReport;
use crate::training::{self, Job};
use crate::{migration, run_data, ui};

pub fn main(common: &Common, args: &TrainArgs) -> Result<()> {
    ui::report(&train(common, args, |_, _| Ok(()))?.report, common.json)
}

pub struct Trained {
    /// With the values that were chosen, or are on record.
    pub config: Config,
    pub model: BaseModel,
    pub prepared: Prepared,
    pub data: DataReport,
    pub report: Report,
}

/// Brings the config's run to its end. Whatever can be refused is refused before weights are downloaded, and so
/// is what `claim_later_files` refuses.
pub fn train(
    common: &Common,
    args: &TrainArgs,
    claim_later_files: impl FnOnce(&Config, &BaseModel) -> Result<()>,
) -> Result<Trained> {
    let (config, force) = (common.load_config()?, common.force);
    let run = RunDir::new(&config.out);
    ui::note(format_args!("Run: {run}"));
    let _lock = run.lock()?;
    let earlier = run.earlier()?.filter(|_| !args.restart);
    let (config, model, prepared) = match &earlier {
        Some(earlier) => go_on(&run, config, earlier)?,
        None => {
            let model = open_model(&config, &config.resolved)?;
            let prepared = run_data::prepare(&model, &config)?;
            (config, model, prepared)
        }
    };
    let data = DataReport::new(&config, &model, &prepared)?;
    ui::note(&data);
    let chosen = Hyperparameters::of(&config, &model.config, &prepared).chosen(&config)?;
    let mut config = config.with_chosen(&chosen)?;
    config.values = config.values_for(Some(model.format))?;
    match &earlier {
        Some(earlier) => refuse(&run, config.values.changes_from(&earlier.values))?,
        None if chosen.is_empty() => {}
        None => ui::note(format_args!("Chosen: {chosen}")),
    }
    config.resolved = resolve(&config, earlier.as_ref(), &model, &prepared)?;

    claim_later_files(&config, &model)?;
    let already_finished = earlier.is_some() && run.is_finished();
    if !already_finished {
        let restart = Restart { dir: &config.out, force };
        run.claim_record(&config, force)?;
        if args.restart {
            migration::adopt_export(&Export::new(&config, &model, force))?;
            restart.check()?;
        } else {
            RunReport(&config).check(force)?;
        }
        check_fit(&config, &model, &prepared)?;
        if earlier.is_none() {
            check_init(&config, &model, &prepared)?;
        }
        let job = Job::new(&config, &model, &prepared)?;
        model.fetch_weights()?;
        // Now, so that the finished run exports with no network.
        model.fetch_licence()?;
        let checkpoint = Checkpoint::open(model.dir())?;
        let loaded = training::load(&checkpoint, &model.name, &job.plan, job.engine.clone())?;
        // Only now, so that a restart that cannot start destroys nothing.
        if args.restart {
            restart.clear()?;
        }
        run.write_record(&config, force)?;
        RunReport(&config).set_data(&prepared.summary, force)?;
        training::train(&config, &loaded, job)?;
        run.record_adapter()?;
    }
    let last = run.last_metrics();
    let report = Report {
        run: config.out.clone(),
        adapter: run.newest_adapter(),
        already_finished,
        steps: last["step"].as_u64(),
        loss: last["loss"].as_f64(),
        eval_loss: last["eval_loss"].as_f64(),
    };
    Ok(Trained { config, model, prepared, data, report })
}

fn open_model(config: &Config, pins: &Resolved) -> Result<BaseModel> {
    BaseModel::open(&pinned(&config.model.id, &pins.model_revisions), config.model.format)
}

/// The config with the run's own values where it is silent, and the run's model and data, if none of them has changed.
fn go_on(run: &RunDir, config: Config, earlier: &Config) -> Result<(Config, BaseModel, Prepared)> {
    let config = config.continuing(earlier)?;
    // Most changes show before the model is asked for anything.
    let mut changes = config.values_for(None)?.changes_from(&earlier.values);
    changes.retain(|change| !change.awaits_choice());
    refuse(run, changes)?;

    let model = open_model(&config, &earlier.resolved)?;
    // Sources that cannot be read now do not hold up a run whose store is there.
    let has_other_data = run_data::has_changed(&model, earlier).inspect_err(|error| {
        ui::warn(format_args!("the run's sources cannot be compared with its store: {error:#}"))
    });
    let changes = [
        (
            model.fingerprint()? != earlier.resolved.model_fingerprint,
            "the model's weights or config.json have changed",
        ),
        (has_other_data.unwrap_or(false), "the data has changed: its files, its tools or the tokenizer"),
    ];
    refuse(run, changes.into_iter().filter_map(|(has_changed, what)| has_changed.then_some(what)).collect())?;
    let prepared = run_data::of_run(&model, earlier)?;
    config.data.strict.then(|| prepared.require_no_faults()).transpose()?;
    Ok((config, model, prepared))
}

fn resolve(
    config: &Config,
    earlier: Option<&Config>,
    model: &BaseModel,
    prepared: &Prepared,
) -> Result<Resolved> {
    let model_revision = model.revision().map(|commit| (config.model.id.clone(), commit.to_owned()));
    let earlier = earlier.map(|earlier| &earlier.resolved);
    let same_store = earlier.filter(|earlier| earlier.data_fingerprint == prepared.fingerprint);
    Ok(Resolved {
        data_fingerprint: prepared.fingerprint.clone(),
        data_pipeline: same_store.map_or(PIPELINE_VERSION, |earlier| earlier.data_pipeline),
        stated: earlier.map_or(Some(config.stated.fixed_names()), |earlier| earlier.stated.clone()),
        system_prompt: Some(prepared.shared_system_prompt()?),
        model_fingerprint: model.fingerprint()?,
        model_folder: model.own_folder()?,
        model_revisions: BTreeMap::from_iter(model_revision),
        data_revisions: prepared.revisions.clone(),
    })
}

fn refuse(run: &RunDir, changes: Vec<impl ToString>) -> Result<()> {
    let changes = Vec::from_iter(changes.iter().map(ToString::to_string));
    ensure!(
        changes.is_empty(),
        "the run in {run} differs from this one:\n  {}\n\
         Add --restart to delete its results and start over, or --set train.out=DIR to keep them.",
        changes.join("\n  ")
    );
    Ok(())
}

fn check_init(config: &Config, model: &BaseModel, prepared: &Prepared) -> Result<()> {
    tooltune_train::initial_adapter(&model.config, &training::settings(config, model, prepared))?;
    if let Some(init) = &config.lora.init {
        let is_own = init.canonicalize()?.starts_with(config.out.canonicalize()?);
        ensure!(
            !is_own,
            "lora.init lies in the folder that this run would overwrite; add --set train.out=DIR"
        );
    }
    Ok(())
}

/// Catches now what would otherwise fail in the middle of training, or after it.
fn check_fit(config: &Config, model: &BaseModel, prepared: &Prepared) -> Result<()> {
    let (name, vocabulary) = (&model.name, model.config.vocab_size);
    let (context, mut too_long) = (model.config.max_position_embeddings, 0);
    for example in prepared.examples()? {
        let example = example?;
        too_long += usize::from(example.ids.len() > context);
        if let Some(id) = example.ids.iter().find(|&&id| id as usize >= vocabulary) {
            bail!(
                "{}, row {}, has the token id {id}, but {name} has only {vocabulary} embeddings; \
                 check that its tokenizer.json and config.json are of one model",
                example.source,
                example.row
            );
        }
    }
    tooltune_export::check_exportable(model.dir(), config.prompting(model.format))
        .with_context(|| format!("{name} could not be exported after training"))?;

    if too_long > 0 {
        ui::warn(format_args!(
            "{too_long} examples exceed the {context} tokens that {name} was made for; \
             a lower data.max_len and data.max_example_len leave them out"
        ));
    }
    Ok(())
}

#[derive(Serialize)]
pub struct Report {
    run: PathBuf,
    adapter: PathBuf,
    already_finished: bool,
    steps: Option<u64>,
    loss: Option<f64>,
    eval_loss: Option<f64>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.already_finished { "This run has already finished" } else { "Finished" })?;
        if let (Some(steps), Some(loss)) = (self.steps, self.loss) {
            write!(f, " at step {steps}, with loss {loss:.4}")?;
        }
        if let Some(loss) = self.eval_loss {
            write!(f, " and held-out loss {loss:.4}")?;
        }
        write!(f, ". The adapter is in {}", self.adapter.display())
    }
}
