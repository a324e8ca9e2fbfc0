//! The models that an evaluation asks: in our own engine, or on a server.

use std::path::PathBuf;

use anyhow::Result;
use tooltune_chat::{Answerer, ToolRunner};
use tooltune_client::{Served, Settings};
use tooltune_eval::{Answers, Provenance, Question, Role};
use tooltune_export::{ADAPTER_KEY, Variant};

use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::folder::adapter::StoredAdapter;
use crate::host::Host;
use crate::model::local::LocalModel;
use crate::run::Run;
use crate::select::Selection;
use crate::text::counted;

pub enum Models {
    /// The base and the tuned model, or `only` one of them. `step` takes a checkpoint in place of the final adapter.
    Local {
        step: Option<usize>,
        only: Option<Role>,
    },
    Served(ServedModels),
}

impl Default for Models {
    fn default() -> Self {
        Self::Local { step: None, only: None }
    }
}

impl Models {
    /// The run that these models' scores belong to: that in `dir`, if one is named.
    pub fn selection(&self, dir: Option<PathBuf>) -> Selection {
        let served_adapter = match self {
            Self::Served(served) => served.adapter.clone(),
            Self::Local { .. } => None,
        };
        Selection { dir, may_be_missing: self.variant() == Variant::Base, served_adapter }
    }

    /// The adapter that our engine must load. A server needs none.
    pub(super) fn variant(&self) -> Variant {
        match self {
            Self::Served(_) | Self::Local { only: Some(Role::Base), .. } => Variant::Base,
            Self::Local { step, .. } => step.map_or(Variant::Final, Variant::Step),
        }
    }

    pub(super) fn only(&self) -> Option<Role> {
        match self {
            Self::Local { only, .. } => *only,
            Self::Served(_) => None,
        }
    }
}

pub struct ServedModels {
    endpoint: Endpoint,
    tuned: String,
    /// The id of the adapter in the tuned model, if the server tells it.
    adapter: Option<String>,
    /// The untuned model on the same server.
    pub base: Option<String>,
    pub stream: bool,
}

impl ServedModels {
    pub fn connect(tuned: &str, endpoint: Endpoint) -> Result<Self> {
        let adapter = Served::connect(tuned, &endpoint.settings(1))?.gguf_key(ADAPTER_KEY);
        Ok(Self { endpoint, tuned: tuned.to_owned(), adapter, base: None, stream: false })
    }

    pub(super) fn ask(&self, config: &Config, temperature: f32, asking: Asking) -> Result<Vec<Answers>> {
        let settings = Settings {
            stream: self.stream,
            temperature,
            // An export's own top_k of 1 would undo the temperature.
            top_k: (temperature > 0.0).then_some(0),
            seed: config.train.seed,
            ..self.endpoint.settings(config.eval.max_tokens)
        };
        let names = self.base.iter().map(|base| (Role::Base, base)).chain([(Role::Tuned, &self.tuned)]);
        let models = names.map(|(role, name)| Ok((role, Served::connect(name, &settings)?)));
        let models = models.collect::<Result<Vec<_>>>()?;
        // One question first, so that a mistyped name does not show only after the other model has answered everything.
        for (role, model) in models.iter().skip(1) {
            Answers::collect(*role, model, &asking.questions[..1], asking.runner, &mut |_| {})?;
        }
        let source = |role, model: &Served| Provenance {
            adapter: self.adapter.clone().filter(|_| role == Role::Tuned),
            served: Some(model.id()),
            temperature,
        };
        models.iter().map(|(role, model)| asking.ask(*role, model, source(*role, model))).collect()
    }
}

impl Run {
    pub(super) fn ask_engine(
        &self,
        asks_base: bool,
        adapter: Option<&StoredAdapter>,
        temperature: f32,
        asking: Asking,
    ) -> Result<Vec<Answers>> {
        let (config, host) = (&self.config, &self.host);
        let local = LocalModel::load(config, self.base()?, temperature, config.eval.max_tokens, host)?;
        let tuned = adapter
            .map(|adapter| anyhow::Ok((Role::Tuned, local.with(Some(&adapter.dir))?, Some(&adapter.id))))
            .transpose()?;
        let base = asks_base.then_some((Role::Base, local.with(None)?, None));
        let source = |id: Option<&String>| Provenance { adapter: id.cloned(), served: None, temperature };
        base.iter().chain(&tuned).map(|(role, model, id)| asking.ask(*role, model, source(*id))).collect()
    }
}

/// What every model of an evaluation is asked.
#[derive(Clone, Copy)]
pub(super) struct Asking<'a> {
    pub questions: &'a [Question],
    pub runner: Option<&'a dyn ToolRunner>,
    pub host: &'a Host,
}

impl Asking<'_> {
    fn ask(self, role: Role, model: &dyn Answerer, source: Provenance) -> Result<Answers> {
        let Self { questions, runner, host } = self;
        host.check_stop()?;
        let title = format!("Asking the {} model {}", role.name(), counted(questions.len(), "question"));
        let mut progress = |done| host.progress(&title, done, questions.len());
        progress(0);
        let mut answers = Answers::collect(role, model, questions, runner, &mut progress)?;
        answers.source = source;
        Ok(answers)
    }
}
