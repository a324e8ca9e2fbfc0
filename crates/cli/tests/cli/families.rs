//! Each family in f32 against transformers and PEFT: on every engine, with shared prefixes, under each memory strategy.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::{env, fs};

use serde_json::{Value, json};
use tooltune_model::{
    Adapters, Backend, Engine, KeptProducts, Model, Precision, RowSize, Rows, Sampling, Strategy, Workload,
};
use tooltune_testkit::Tiny;
use tooltune_train::{Batch, Supervised};
use tooltune_weights::{Adapter, Base, Checkpoint, read_json};

use crate::peft::{
    Peft, TOLERANCE, adapter_error, assert_within, error, examples, read_logits, scalar_error, tiny,
};

/// Around Gemma's window of 8, and few, since the emulated card is slow.
const LENGTHS: [usize; 4] = [21, 18, 2, 9];
const NEW_TOKENS: usize = 10;
const RANK: usize = 5;
/// Hands the references to this program's copy on the emulated card, where Python cannot run.
const REFERENCES_VARIABLE: &str = "TUNE_TEST_REFERENCES";

/// A folder with what PEFT computed, in a subfolder for each model.
static REFERENCES: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os(REFERENCES_VARIABLE).map_or_else(write_references, PathBuf::from));

fn write_references() -> PathBuf {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("families");
    for kind in Tiny::NATIVE {
        let (folder, architecture) = tiny(kind);
        let job = json!({"task": "gradients", "r": RANK, "alpha": 8, "new_tokens": NEW_TOKENS});
        let peft = Peft::run(job, &folder, Base::Bf16, &examples(&LENGTHS, &architecture));
        let dir = root.join(format!("{kind:?}"));
        for name in ["adapter", "gradients"] {
            fs::create_dir_all(dir.join(name)).unwrap();
            for file in ["adapter_config.json", "adapter_model.safetensors"] {
                fs::copy(peft.out.path().join(name).join(file), dir.join(name).join(file)).unwrap();
            }
        }
        fs::copy(peft.out.path().join("logits.f32"), dir.join("logits.f32")).unwrap();
        fs::write(dir.join("figures.json"), peft.figures.to_string()).unwrap();
    }
    root
}

fn strategies(backend: Backend, layers: usize) -> Vec<Strategy> {
    let checkpointing = |checkpointed| Strategy { checkpointed, ..Strategy::KEEP_ALL };
    let chunking = Strategy { mlp_chunk: Some(16), ..checkpointing(layers) };
    // In Gemma 4's small model, two thirds of the layers end between those that share keys.
    let mut all = vec![Strategy::KEEP_ALL, checkpointing(2 * layers / 3), checkpointing(layers), chunking];
    if backend != Backend::Cpu {
        all.push(Strategy { kept_products: KeptProducts::all(layers - 1), ..checkpointing(layers) });
        all.push(Strategy { offloaded: layers, host_embedding: true, ..chunking });
    }
    all
}

fn assert_agrees(kind: Tiny, engine: &Engine, backend: Backend) {
    let (folder, architecture) = tiny(kind);
    let dir = REFERENCES.join(format!("{kind:?}"));
    let figures: Value = read_json(&dir.join("figures.json")).unwrap();
    let [stored, gradients] =
        ["adapter", "gradients"].map(|name| Adapter::load(&dir.join(name), &architecture).unwrap());
    let examples = examples(&LENGTHS, &architecture);
    let rows = Rows { max_len: 64, max_shared_len: 64, share_prefixes: true };
    let workload = Workload {
        architecture: architecture.clone(),
        base: Base::Bf16,
        rank: RANK,
        has_reference: false,
        backend,
        precision: Precision::F32,
        row: RowSize::all_labelled(rows.max_len),
    };

    for strategy in strategies(backend, architecture.layers.len()) {
        let case = format!("{kind:?}, {}, {strategy:?}", engine.name());
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let model =
            Model::load_planned(&checkpoint, &workload.plan_exactly(strategy), engine.clone(), |_, _| ())
                .unwrap();
        let adapters = Adapters::from_stored(&stored, &model);
        let batch =
            Batch { model: &model, objective: &Supervised, examples: &Vec::from_iter(&examples), rows };
        let ours = batch.gradient(&adapters, None, &AtomicBool::new(false)).unwrap();
        let errors = [
            ("loss", scalar_error(ours.loss, &figures["loss"])),
            ("gradients", adapter_error(&ours.values.to_stored(&architecture), &gradients)),
        ];
        assert_within(TOLERANCE, &case, &errors);
        if strategy != Strategy::KEEP_ALL {
            continue;
        }

        let logits =
            Vec::from_iter(examples.iter().flat_map(|example| model.logits(&example.ids, Some(&adapters))));
        assert_within(TOLERANCE, &case, &[("logits", error(&logits, &read_logits(&dir)))]);
        let prompts = Vec::from_iter(examples.iter().map(|example| example.ids.clone()));
        let sampling = Sampling {
            max_tokens: NEW_TOKENS,
            temperature: 0.0,
            seed: 0,
            batch_tokens: 1 << 12,
            batch_bytes: u64::MAX,
            watched: None,
        };
        let answers = model.generate(&prompts, Some(&adapters), sampling, |_| false, |_| {});
        assert_eq!(
            Value::from_iter(answers.into_iter().map(|answer| answer.ids)),
            figures["answers"],
            "{case}"
        );
    }
}

fn assert_all_agree(engine: Engine, backend: Backend) {
    Tiny::NATIVE.into_iter().for_each(|kind| assert_agrees(kind, &engine, backend));
}

#[test]
#[ignore = "needs peers"]
fn on_the_cpu() {
    assert_all_agree(Engine::cpu(Precision::F32), Backend::Cpu);
}

#[cfg(feature = "vulkan")]
#[test]
#[ignore = "needs lavapipe"]
fn on_lavapipe() {
    assert_all_agree(Engine::vulkan(Precision::F32).unwrap(), Backend::Vulkan);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs peers"]
fn on_the_emulated_card() {
    if env::var_os(REFERENCES_VARIABLE).is_some() {
        return assert_all_agree(Engine::cuda(0, Precision::F32).unwrap(), Backend::Cuda);
    }
    let setting = format!("{REFERENCES_VARIABLE}={}", REFERENCES.display());
    let line = "--ignored --nocapture --exact families::on_the_emulated_card";
    let sandbox = crate::sandbox::Sandbox::new();
    let run = crate::cuda::program_on_card(&sandbox, &env::current_exe().unwrap(), &[&setting], line, 0);
    println!("{}", run.printed.stdout);
    crate::sandbox::assert_says(&run.printed.stdout, &["Gemma4Large", "1 passed"]);
}
