//! Runs written GGUF files in our engine, beside the model that they were made from.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tooltune_data::{Prepared, Split};
use tooltune_model::{Agreement, Engine, Precision, Predictions, Row, Sequence};
use tooltune_weights::{Adapter, Base, Checkpoint};

use crate::base_model::BaseModel;
use crate::config::Config;
use crate::ui::{self, Tasks};
use crate::{device, hyperparameters, run_data, training};

/// Examples are taken until they hold this many tokens, or this many learned ones.
const ENOUGH_TOKENS: usize = 16_384;
const ENOUGH_LABELS: usize = 1024;
/// In nats. Four bits cost the smallest models a tenth of this.
const MOST_DIVERGENCE: f64 = 1.0;

#[derive(Serialize)]
pub struct Verified {
    gguf: PathBuf,
    /// The adapter's folder, or else the base's name.
    #[serde(skip)]
    against: PathBuf,
    /// Where the prompts came from: the training data only if nothing is held out.
    split: Split,
    #[serde(flatten)]
    agreement: Agreement,
}

pub fn verify(
    config: &Config,
    model: &BaseModel,
    adapter: Option<&Path>,
    files: &[&Path],
) -> Result<Vec<Verified>> {
    let written = files
        .iter()
        .map(|path| tooltune_export::read_gguf(path, &model.config))
        .collect::<Result<Vec<_>, _>>()?;
    // Any prompts will do, so a store that is gone need not be made the same.
    let prepared = run_data::stored(&config.resolved)?.map_or_else(|| run_data::prepare(model, config), Ok);
    let prepared = prepared
        .context("--verify needs data, whose paths start from the folder where the run was trained")?;
    let (split, rows) = rows(config, &prepared)?;
    let engine = device::checked(device::open(config)?)?;
    // The rounding of activations is no fault of the file's, and a CPU does without it at little cost.
    let engine = if engine.is_gpu() { engine } else { Engine::cpu(Precision::F32) };
    let run = |name: &Path, checkpoint: &Checkpoint, base, adapter: Option<&Adapter>| {
        let (tasks, title) = (Tasks::default(), format!("Running {}", name.display()));
        Predictions::of(checkpoint, base, adapter, engine.clone(), &rows, |done, total| {
            tasks.show(&title, done, total)
        })
    };

    model.fetch_weights()?;
    let stored = adapter.map(|dir| Adapter::load(dir, &model.config)).transpose()?;
    let base = if adapter.is_some() { hyperparameters::base(config, &model.config) } else { Base::Bf16 };
    let against = adapter.unwrap_or(model.name.as_ref());
    let trained = run(against, &Checkpoint::open(model.dir())?, base, stored.as_ref())?;
    let compare = |(path, checkpoint): (&&Path, Checkpoint)| {
        let agreement = trained.agreement(&run(path, &checkpoint, Base::Bf16, None)?);
        let verified = Verified { gguf: path.into(), against: against.into(), split, agreement };
        ensure!(
            agreement.kl_divergence <= MOST_DIVERGENCE,
            "{verified}. That is too far for it to be this model. If it is of the base or a checkpoint, add --base or --step N; \
             otherwise export it again, with more bits"
        );
        Ok(verified)
    };
    files.iter().zip(written).map(compare).collect()
}

fn rows(config: &Config, prepared: &Prepared) -> Result<(Split, Vec<Row>)> {
    let has_holdout = prepared.examples()?.flatten().any(|example| example.split == Split::Holdout);
    let split = if has_holdout { Split::Holdout } else { Split::Train };
    if !has_holdout {
        ui::note("Nothing is held out, so the comparison is on training examples");
    }
    let (mut examples, mut tokens, mut labels) = (Vec::new(), 0, 0);
    for example in prepared.examples()? {
        let example = example?;
        if example.split == split {
            let sequence = Sequence { ids: example.ids, learned: example.learned };
            (tokens, labels) = (tokens + sequence.ids.len(), labels + sequence.labelled_tokens());
            examples.push(sequence);
        }
        if tokens >= ENOUGH_TOKENS || labels >= ENOUGH_LABELS {
            break;
        }
    }
    Ok((split, training::rows(config).build(&examples)))
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Agreement { tokens, kl_divergence, same_top_token } = self.agreement;
        write!(
            f,
            "{} has a KL divergence of {kl_divergence:.5} from {}, and the same top token for {:.1}% of {tokens}",
            self.gguf.display(),
            self.against.display(),
            100.0 * same_top_token
        )
    }
}
