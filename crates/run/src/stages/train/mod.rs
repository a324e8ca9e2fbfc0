//! Brings a run to its final adapter. Whatever can be refused is refused before weights are downloaded.

mod checks;
mod job;
mod label_weights;
mod material;
mod quiz;
mod resume;
mod turn_markers;

use anyhow::Result;
use tooltune_data::Prepared;
use tooltune_export::Variant;
use tooltune_train::{Metrics, Standings};
use tooltune_weights::Checkpoint;

use super::export::writer::ExportWriter;
use crate::config::Config;
use crate::data::store;
use crate::event::Event;
use crate::folder::report_page::ReportPage;
use crate::folder::restart::Restart;
use crate::hyperparameters::Hyperparameters;
use crate::model::base::BaseModel;
use crate::model::load::load;
use crate::reports::{DataReport, TrainReport};
use crate::run::Run;
use job::Job;

#[derive(Clone, Copy, Debug, Default)]
pub struct TrainOptions {
    /// Delete the run's checkpoints, adapter, metrics, report and exports, and start over.
    pub restart: bool,
    /// Fail before training if the export and the evaluation that follow could not write their files.
    pub claims_later_files: bool,
}

impl Run {
    /// Prepares the data if need be, and trains from the newest checkpoint. A finished run is left as it is, and one whose
    /// model, data or settings have changed is refused.
    pub fn train(&mut self, options: TrainOptions) -> Result<TrainReport> {
        self.host.check_stop()?;
        let dir = self.dir();
        self.host.note(format_args!("Run: {dir}"));
        let _lock = dir.lock()?;
        let earlier = dir.earlier()?.filter(|_| !options.restart);
        let (prepared, data) = self.settle_inputs(earlier.as_ref())?;

        if options.claims_later_files {
            ExportWriter::new(&self.config, self.base()?, &self.host).claim_gguf(Variant::Final)?;
            if !options.restart {
                ReportPage(&self.config).check(self.host.force)?;
            }
        }
        let already_finished = earlier.is_some() && dir.is_finished();
        if !already_finished {
            self.train_to_the_end(&prepared, earlier.is_some(), options.restart)?;
        }
        let metrics = Metrics::read(dir.output());
        let last = metrics.last();
        let best = Standings::of(&metrics).best.filter(|&step| dir.has_ended_with(step));
        let result = metrics.iter().find(|metrics| Some(metrics.step) == best).or(last);
        Ok(TrainReport {
            data,
            run: self.config.train.out.clone(),
            adapter: dir.newest_adapter(),
            already_finished,
            steps: last.map(|last| last.step),
            loss: last.map(|last| last.loss),
            eval_loss: last.and_then(|last| last.eval_loss),
            adapter_step: result.map(|result| result.step),
            eval_accuracy: result.and_then(|result| result.eval_accuracy),
        })
    }

    /// Opens the model and the data, and completes the config with what is chosen from them, or is on `earlier`'s record.
    fn settle_inputs(&mut self, earlier: Option<&Config>) -> Result<(Prepared, DataReport)> {
        let (dir, host) = (self.dir(), &self.host);
        let (config, model, prepared) = match earlier {
            Some(earlier) => resume::resume(&dir, &self.given, earlier, host)?,
            None => {
                let model = BaseModel::pinned(&self.given, &self.given.resolved, host)?;
                let prepared = store::prepare(&model, &self.given, host)?;
                (self.given.clone(), model, prepared)
            }
        };
        let data = DataReport::new(&config, &model, &prepared)?;
        host.emit(Event::Prepared(&data));
        let chosen = Hyperparameters::of(&config, &model.architecture, &prepared).chosen(&config)?;
        let mut config = config.completed(&chosen, Some(model.format))?;
        match earlier {
            Some(earlier) => resume::refuse_changes(&dir, config.values.changes_from(&earlier.values))?,
            None if chosen.is_empty() => {}
            None => host.note(format_args!("Chosen: {chosen}")),
        }
        config.resolved = resume::resolve(&config, earlier, &model, &prepared)?;
        self.settle(config, model);
        Ok((prepared, data))
    }

    fn train_to_the_end(&self, prepared: &Prepared, resumes: bool, restarts: bool) -> Result<()> {
        let (config, host, dir, base) = (&self.config, &self.host, self.dir(), self.base()?);
        let restart = Restart { dir: &config.train.out, force: host.force };
        dir.claim_record(config, host.force)?;
        if restarts {
            ExportWriter::new(config, base, host).adopt_old_files()?;
            restart.check()?;
        } else {
            ReportPage(config).check(host.force)?;
        }
        checks::check_fit(config, base, prepared, host)?;
        if !resumes {
            checks::check_init(config, base, prepared)?;
        }
        let job = Job::new(config, base, prepared, host)?;
        base.fetch_weights()?;
        // The licence is fetched now, so that the finished run exports with no network.
        base.fetch_licence()?;
        let checkpoint = Checkpoint::open(base.dir())?;
        if !resumes {
            turn_markers::require_trained(&checkpoint, job.encoder(), &base.name)?;
        }
        let model = load(&checkpoint, &base.name, &job.plan, job.engine.clone(), host)?;
        drop(checkpoint);
        // Old results go only now, so that a restart that is stopped or cannot start destroys nothing.
        host.check_stop()?;
        if restarts {
            restart.clear()?;
        }
        dir.write_record(config, host.force)?;
        ReportPage(config).set_data(&prepared.summary, host.force)?;
        job.run(config, &model, host)?;
        dir.record_adapter()
    }
}
