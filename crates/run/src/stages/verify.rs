//! Runs written GGUF files in our engine, beside the model that they were made from.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tooltune_data::{Prepared, Split};
use tooltune_export::Variant;
use tooltune_model::{Engine, Precision, Predictions, Row, Sequence};
use tooltune_weights::{Adapter, Base, Checkpoint};

use crate::config::Config;
use crate::data::store;
use crate::host::Host;
use crate::hyperparameters;
use crate::model::device;
use crate::reports::VerifyReport;
use crate::run::Run;

/// Examples are taken until they hold this many tokens, or this many labels.
const ENOUGH_TOKENS: usize = 16_384;
const ENOUGH_LABELS: usize = 1024;
/// The largest KL divergence that passes, in nats. Four bits cost the smallest models a tenth of this.
const MOST_DIVERGENCE: f64 = 1.0;

impl Run {
    /// Runs a GGUF file, and fails unless it predicts as `variant` does. Writes nothing.
    pub fn verify(&self, variant: Variant, file: &Path) -> Result<VerifyReport> {
        self.host.check_stop()?;
        let adapter = self.adapter(variant)?;
        Ok(self.verify_files(adapter.as_ref().map(|adapter| adapter.dir.as_path()), &[file])?.remove(0))
    }

    pub(super) fn verify_files(&self, adapter: Option<&Path>, files: &[&Path]) -> Result<Vec<VerifyReport>> {
        let (config, host, model) = (&self.config, &self.host, self.base()?);
        let written = files
            .iter()
            .map(|path| tooltune_export::read_gguf(path, &model.architecture))
            .collect::<Result<Vec<_>, _>>()?;
        // Any prompts will do, so a store that is gone need not be made the same.
        let prepared =
            store::stored(&config.resolved)?.map_or_else(|| store::prepare(model, config, host), Ok);
        let prepared = prepared
            .context("--verify needs data, whose paths start from the folder where the run was trained")?;
        let (split, rows) = rows(config, &prepared, host)?;
        let engine = device::checked(device::open(config, host)?, host)?;
        // The rounding of activations is no fault of the file's, and a CPU does without it at little cost.
        let engine = if engine.is_gpu() { engine } else { Engine::cpu(Precision::F32) };
        let run =
            |name: &Path, checkpoint: &Checkpoint, base, adapter: Option<&Adapter>| {
                let title = format!("Running {}", name.display());
                let progress = |done, total| host.progress(&title, done, total);
                anyhow::Ok(engine.guard(|| {
                    Predictions::of(checkpoint, base, adapter, engine.clone(), &rows, progress)
                })??)
            };

        model.fetch_weights()?;
        let stored = adapter.map(|dir| Adapter::load(dir, &model.architecture)).transpose()?;
        let base =
            if adapter.is_some() { hyperparameters::base(config, &model.architecture) } else { Base::Bf16 };
        let against = adapter.unwrap_or(model.name.as_ref());
        let trained = run(against, &Checkpoint::open(model.dir())?, base, stored.as_ref())?;
        let compare = |(path, checkpoint): (&&Path, Checkpoint)| {
            let agreement = trained.agreement(&run(path, &checkpoint, Base::Bf16, None)?);
            let verified = VerifyReport { gguf: path.into(), against: against.into(), split, agreement };
            ensure!(
                agreement.kl_divergence <= MOST_DIVERGENCE,
                "{verified}. That is too far for it to be this model. If it is of the base or a checkpoint, add --base or --step N; \
             otherwise export it again, with more bits"
            );
            Ok(verified)
        };
        files.iter().zip(written).map(compare).collect()
    }
}

fn rows(config: &Config, prepared: &Prepared, host: &Host) -> Result<(Split, Vec<Row>)> {
    let has_holdout = prepared.examples()?.flatten().any(|example| example.split == Split::Holdout);
    let split = if has_holdout { Split::Holdout } else { Split::Train };
    if !has_holdout {
        host.note("Nothing is held out, so the comparison is on training examples");
    }
    let (mut examples, mut tokens, mut labels) = (Vec::new(), 0, 0);
    for example in prepared.examples()? {
        let example = example?;
        if example.split == split {
            let sequence = Sequence::new(example.ids, example.loss_mask);
            (tokens, labels) = (tokens + sequence.ids.len(), labels + sequence.labelled_tokens());
            examples.push(sequence);
        }
        if tokens >= ENOUGH_TOKENS || labels >= ENOUGH_LABELS {
            break;
        }
    }
    Ok((split, config.rows().build(&examples)))
}
