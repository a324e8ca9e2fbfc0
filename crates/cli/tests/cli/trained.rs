//! A few steps of the real binary on a tiny model, for the tests that hand the result to a peer.

use std::path::Path;

use serde_json::Value;
use tooltune_model::{Adapters, Engine, Model, Precision, Sequence};
use tooltune_weights::{Adapter, Base, Checkpoint};

use crate::sandbox::{RUN, Sandbox, json_lines};

const CONFIG: &str = r#"
[data]
sources = ["builtin:smoke"]
holdout = 0.2
# An example for each row.
[augment]
tool_removed = 0
value_withheld = 0
no_tool = 0
[train]
max_steps = 6
lr = 3e-3
examples_per_step = 2
precision = "f32"
"#;

pub struct Example {
    /// Without BOS, which the servers add.
    pub text: String,
    pub held_out: bool,
    pub is_earlier_turn: bool,
    pub tokens: Sequence,
}

/// Trains into [`RUN`], on an NF4 base.
pub fn train(model: &Path) -> (Sandbox, Vec<Example>) {
    let sandbox = Sandbox::new();
    let id = toml::Value::from(model.to_str().unwrap());
    sandbox.write("tune.toml", format!("[model]\nid = {id}\nbase = 'nf4'{CONFIG}"));
    sandbox.ok("train");
    let example = |line: &Value| {
        let ids = serde_json::from_value(line["ids"].clone()).unwrap();
        let loss_mask = line["labels"].as_array().unwrap().iter().map(|label| label != -100).collect();
        let text = line["text"].as_str().unwrap().to_owned();
        Example {
            text,
            held_out: line["split"] == "holdout",
            is_earlier_turn: line["augmented"][0] == "earlier_turn",
            tokens: Sequence::new(ids, loss_mask),
        }
    };
    let examples = json_lines(&sandbox.ok("inspect --json").stdout).iter().map(example).collect();
    (sandbox, examples)
}

pub fn load(model: &Path, base: Base, engine: Engine) -> Model {
    Model::load(&Checkpoint::open(model).unwrap(), base, engine, |_, _| {}).unwrap()
}

/// The model as it was trained against, and the run's adapter.
pub fn load_tuned(model: &Path, sandbox: &Sandbox) -> (Model, Adapters) {
    let model = load(model, Base::Nf4, Engine::cpu(Precision::F32));
    let stored = Adapter::load(&sandbox.path(RUN).join("adapter"), model.architecture()).unwrap();
    let adapters = Adapters::from_stored(&stored, &model);
    (model, adapters)
}
