//! The names of an export's files. Each model of a run has its own, so that one export leaves the others alone.

use crate::Quant;

/// Which of a run's models is exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Final,
    Step(usize),
    Base,
}

impl Variant {
    /// The part that sets this model's file names apart from the final model's.
    pub fn tag(self) -> Option<String> {
        match self {
            Self::Final => None,
            Self::Step(step) => Some(format!("step-{step}")),
            Self::Base => Some("base".into()),
        }
    }

    pub fn gguf(self, quant: Quant) -> String {
        format!("{}-{quant}.gguf", self.tag().as_deref().unwrap_or("model"))
    }

    pub fn modelfile(self) -> String {
        self.tag().map_or("Modelfile".into(), |tag| format!("Modelfile.{tag}"))
    }

    pub fn card(self) -> String {
        self.tag().map_or("README.md".into(), |tag| format!("README.{tag}.md"))
    }

    /// The folder for transformers.
    pub fn folder(self) -> String {
        self.tag().unwrap_or("merged".into())
    }

    pub fn is_folder_name(name: &str) -> bool {
        let step = name.strip_prefix("step-").and_then(|step| step.parse().ok()).map(Self::Step);
        [Self::Final, Self::Base].into_iter().chain(step).any(|variant| variant.folder() == name)
    }
}
