//! Mistakes that would otherwise show only in the middle of training, or after it.

use anyhow::{Context, Result, bail, ensure};
use tooltune_data::Prepared;

use crate::config::Config;
use crate::host::Host;
use crate::hyperparameters;
use crate::model::base::BaseModel;

/// Fails if `lora.init` does not fit the model, or would be overwritten.
pub fn check_init(config: &Config, model: &BaseModel, prepared: &Prepared) -> Result<()> {
    tooltune_train::initial_adapter(
        &model.architecture,
        &hyperparameters::settings(config, model, prepared),
    )?;
    if let Some(init) = &config.lora.init {
        let is_own = init.canonicalize()?.starts_with(config.train.out.canonicalize()?);
        ensure!(
            !is_own,
            "lora.init lies in the folder that this run would overwrite; add --set train.out=DIR"
        );
    }
    Ok(())
}

/// Fails if the data does not fit the model, or the result could not be exported.
pub fn check_fit(config: &Config, model: &BaseModel, prepared: &Prepared, host: &Host) -> Result<()> {
    let (name, vocabulary) = (&model.name, model.architecture.vocab_size);
    let (context, mut too_long) = (model.architecture.max_position_embeddings, 0);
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
        host.warn(format_args!(
            "{too_long} examples exceed the {context} tokens that {name} was made for; \
             a lower data.max_len and data.max_example_len leave them out"
        ));
    }
    Ok(())
}
