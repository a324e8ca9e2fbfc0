//! Answers from our own engine. The base and the tuned model share one copy of the weights.

use std::borrow::Cow;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use tooltune_chat::{Answer, AnswerError, Answerer, Conversation};
use tooltune_data::Encoder;
use tooltune_model::{Adapters, Engine, Model, Plan, RowSize, Sampling, Strategy};
use tooltune_weights::{Adapter, Architecture, Checkpoint};

use super::base::BaseModel;
use super::device;
use super::generator::Generator;
use super::load::load;
use super::memory::Target;
use crate::config::Config;
use crate::host::Host;
use crate::hyperparameters::base_name;
use crate::text::bytes;

/// A base model on a device, ready to generate.
pub struct LocalModel {
    model: Model,
    generator: Generator,
    /// The generator of the base alone, if its own format is not the run's.
    untuned: Option<Generator>,
    name: String,
    /// The system prompt of a chat that brings none, as in the export's templates.
    default_system: String,
    temperature: f32,
    max_tokens: usize,
    /// The bytes that the device has left for a batch's tokens.
    room: u64,
}

/// The plan of a model that only generates, and the bytes that it leaves for a batch's tokens.
pub(crate) fn plan_generation(
    config: &Config,
    name: &str,
    architecture: &Architecture,
    engine: &Engine,
) -> Result<(Plan, u64)> {
    let target = Target::of(config, engine);
    let plan = target.plan(config, architecture, RowSize::all_labelled(1));
    // Decoding is bound by the bytes of the weights, and the KV cache needs the room.
    let plan = plan.workload.plan_exactly(Strategy { expanded_weights: false, ..plan.strategy });
    let needed = plan.parts.peak() + Sampling::working_bytes(architecture, engine.activation_dtype().size());
    let limit = target.limits.device;
    ensure!(needed < limit, "{name} needs {} to answer, and the limit is {}", bytes(needed), bytes(limit));
    Ok((plan, limit - needed))
}

impl LocalModel {
    pub(crate) fn load(
        config: &Config,
        base: &BaseModel,
        temperature: f32,
        max_tokens: usize,
        host: &Host,
    ) -> Result<Self> {
        let engine = device::open(config, host)?;
        let (plan, room) = plan_generation(config, &base.name, &base.architecture, &engine)?;

        base.fetch_weights()?;
        let model =
            load(&Checkpoint::open(base.dir())?, &base.name, &plan, device::checked(engine, host)?, host)?;
        let generator = |format| {
            let encoder = Encoder::load(&base.tokenizer, format, config.model.server)?;
            anyhow::Ok(Generator::new(config, base, encoder, room))
        };
        let native = Some(base.untuned_format()).filter(|&native| native != base.format);
        Ok(Self {
            model,
            name: format!("{} as {}", base.name, base_name(plan.workload.base)),
            default_system: config.default_system().to_owned(),
            generator: generator(base.format)?,
            untuned: native.map(generator).transpose()?,
            temperature,
            max_tokens,
            room,
        })
    }

    /// The tokenizer's special tokens, which a tool's result must not bring into a prompt.
    pub fn control_tokens(&self) -> &[String] {
        self.generator.encoder.control_tokens()
    }

    /// The model with the adapter in this folder, or the base alone.
    pub fn with(&self, adapter: Option<&Path>) -> Result<impl Answerer> {
        let stored = adapter.map(|dir| Adapter::load(dir, self.model.architecture())).transpose()?;
        let (name, generator) = match (adapter, &self.untuned) {
            (Some(dir), _) => (dir.display().to_string(), &self.generator),
            (None, Some(own)) => (format!("{}, in its own format, {}", self.name, own.encoder.format()), own),
            (None, None) => (self.name.clone(), &self.generator),
        };
        let adapters =
            self.model.engine().guard(|| stored.map(|stored| Adapters::from_stored(&stored, &self.model)))?;
        Ok(Adapted { local: self, generator, adapters, name })
    }

    fn encode(&self, encoder: &Encoder, prompt: &Conversation) -> Result<Vec<u32>, String> {
        let mut prompt = Cow::Borrowed(prompt);
        if prompt.system_prompt().is_none() && !self.default_system.is_empty() {
            prompt.to_mut().prepend_system(&self.default_system);
        }
        let (ids, config, new) = (encoder.prompt(&prompt)?, self.model.architecture(), self.max_tokens);
        let (len, context) = (ids.len(), config.max_position_embeddings);
        let value_bytes = self.model.engine().activation_dtype().size();
        let fits = |tokens: &usize| Sampling::sequence_bytes(config, value_bytes, *tokens) <= self.room;
        if let Some(id) = ids.iter().find(|&&id| id as usize >= config.vocab_size) {
            Err(format!("it has the token id {id}, for which the model has no embedding"))
        } else if len + new > context {
            Err(format!(
                "its {len} tokens and an answer of max_tokens = {new} are longer than the model's context of {context}"
            ))
        } else if !fits(&(len + new)) {
            Err(format!(
                "its {len} tokens and an answer of {new} are more than the {} that train.memory_limit has room for",
                (1..len + new).take_while(fits).count()
            ))
        } else {
            Ok(ids)
        }
    }
}

struct Adapted<'a> {
    local: &'a LocalModel,
    generator: &'a Generator,
    adapters: Option<Adapters>,
    name: String,
}

impl Answerer for Adapted<'_> {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn answer(
        &self,
        prompts: &[&Conversation],
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Answer>, AnswerError> {
        let Self { local, generator, .. } = *self;
        let encode = |(index, prompt): (usize, &&Conversation)| {
            local
                .encode(&generator.encoder, prompt)
                .map_err(|cause| AnswerError { prompt: index, cause: cause.into() })
        };
        let ids = prompts.iter().enumerate().map(encode).collect::<Result<Vec<_>, _>>()?;
        let &LocalModel { ref model, temperature, max_tokens, .. } = local;
        let sampling = Sampling {
            max_tokens,
            temperature,
            watched: generator.encoder.call_opening(),
            ..generator.sampling
        };
        let never = AtomicBool::new(false);
        let generate = || generator.generate(model, self.adapters.as_ref(), &ids, sampling, &never, progress);
        let generated = local
            .model
            .engine()
            .guard(generate)
            .map_err(|fault| AnswerError { prompt: 0, cause: fault.into() })?;
        Ok(generated
            .iter()
            .zip(prompts)
            .map(|(generation, prompt)| generator.read(generation, &prompt.tools))
            .collect())
    }
}
