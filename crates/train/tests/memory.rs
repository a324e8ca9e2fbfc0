//! The memory plan against what a step takes. It counts for the whole process, so it has a binary of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};
use tooltune_model::{
    Adapters, Backend, Engine, KeptProducts, Model, Precision, RowSize, Strategy, Workload,
};
use tooltune_ops::mix;
use tooltune_train::{Batch, LoraSettings, Rows, Sequence, State, Supervised, Trial, bench};
use tooltune_weights::{Architecture, Base, Checkpoint};

const LORA: LoraSettings = LoraSettings { r: 16, alpha: 32.0, dropout: 0.1 };
const LAYERS: usize = 4;

static ALONE: Mutex<()> = Mutex::new(());
static HEAP: AtomicU64 = AtomicU64::new(0);

/// On the CPU, frozen weights are on the heap.
struct Counting;

// SAFETY: it hands every request on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size() as u64, Relaxed);
        // SAFETY: as our caller has promised.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size() as u64, Relaxed);
        // SAFETY: as our caller has promised.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn small_models(width: usize) -> [Architecture; 5] {
    let gemma = json!({
        "model_type": "gemma3_text", "query_pre_attn_scalar": 64, "sliding_window": 40, "sliding_window_pattern": 2,
    });
    let gemma4 = |mut config: Value| {
        config["layer_types"] =
            json!(["sliding_attention", "full_attention", "sliding_attention", "full_attention"]);
        (config["sliding_window"], config["global_head_dim"]) = (40.into(), 128.into());
        config["final_logit_softcapping"] = 30.into();
        config
    };
    [
        gemma,
        json!({ "model_type": "llama", "tie_word_embeddings": false }),
        json!({ "model_type": "qwen2" }),
        gemma4(json!({
            "model_type": "gemma4_text", "num_kv_shared_layers": 2, "use_double_wide_mlp": true,
            "hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": 1024,
        })),
        gemma4(json!({ "model_type": "gemma4_unified_text", "attention_k_eq_v": true })),
    ].map(|mut config: Value| {
        let sizes = json!({
            "vocab_size": 1024, "hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": LAYERS,
            "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64,
        });
        config.as_object_mut().unwrap().extend(sizes.as_object().unwrap().clone());
        Architecture::from_json(&config, "test".as_ref()).unwrap()
    })
}

fn strategies(backend: Backend, tokens: usize) -> Vec<Strategy> {
    let checkpointing = |checkpointed| Strategy { checkpointed, ..Strategy::KEEP_ALL };
    let chunking = Strategy { mlp_chunk: Some(tokens / 3 + 1), ..checkpointing(LAYERS) };
    let mut strategies = vec![Strategy::KEEP_ALL, checkpointing(2), checkpointing(LAYERS), chunking];
    if backend != Backend::Cpu {
        strategies.push(Strategy { kept_products: KeptProducts::all(3), ..checkpointing(3) });
        let kept_products = KeptProducts { gate_up: 1, attention: 2, down: LAYERS };
        strategies.push(Strategy { kept_products, ..checkpointing(LAYERS) });
        strategies.push(Strategy { offloaded: LAYERS, host_embedding: true, ..chunking });
    }
    strategies
}

/// The peak of a second step, and its gradient: after the first, B is no longer zero.
fn measure(engine: &Engine, workload: &Workload, strategy: Strategy) -> (u64, Vec<Vec<f32>>) {
    let RowSize { tokens, labels } = workload.row;
    let example = Sequence::new(
        (0..=tokens as u32).map(|at| mix(at) % 1024).collect(),
        (0..=tokens).map(|at| at > tokens - labels).collect(),
    );
    let rows = Rows { max_len: tokens, max_shared_len: tokens, share_prefixes: false };
    let (checkpoint, before) = (Checkpoint::random(workload.architecture.clone(), 0), HEAP.load(Relaxed));
    let model = Model::load_planned(&checkpoint, &workload.plan_exactly(strategy), engine.clone(), |_, _| ())
        .unwrap();
    let frozen = if engine.is_gpu() { 0 } else { HEAP.load(Relaxed) - before };

    let step = |state: &State| {
        Batch { model: &model, objective: &Supervised, examples: &[&example], rows }.gradient(
            &state.adapters,
            Some(1),
            &AtomicBool::new(false),
        )
    };
    let mut state = State::new(Adapters::new(LORA, 0, &model));
    let ones = state.adapters.map(|_, like| like.ones_like());
    state.update(&model, &tooltune_train::Gradient { loss: 0.0, values: ones, norm: 0.0 }, 1e-2, 0.0, 0.0);
    let mut result = None;
    let profile = engine.profile(|| result = step(&state));
    let values =
        result.unwrap().values.tensors().iter().map(|tensor| tensor.to_data().iter().collect()).collect();
    (frozen + profile.peak_tensor_bytes, values)
}

fn hold_to_the_plan(engine: Engine, backend: Backend, width: usize, tokens: usize) {
    let _alone = ALONE.lock();
    let (precision, row) = (engine.precision(), RowSize { tokens, labels: tokens / 4 });
    let mut misses = Vec::new();
    for architecture in small_models(width) {
        let workload = Workload {
            architecture,
            base: Base::Nf4,
            rank: LORA.r,
            has_reference: false,
            backend,
            precision,
            row,
        };
        let mut first = None;
        for strategy in strategies(backend, tokens) {
            let (measured, gradient) = measure(&engine, &workload, strategy);
            let ratio = workload.plan_exactly(strategy).parts.tensors() as f64 / measured as f64;
            let line = format!(
                "{}, {:?}, {strategy:?}: {ratio:.3} of {measured}",
                engine.name(),
                workload.architecture.gguf.architecture
            );
            println!("{line}");
            misses.extend(((ratio - 1.0).abs() > 0.1).then_some(line));

            for (actual, expected) in gradient.iter().zip(&*first.get_or_insert(gradient.clone())) {
                let largest = expected.iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
                let close = |(actual, expected): (&f32, &f32)| (actual - expected).abs() <= 1e-5 * largest;
                assert!(
                    largest > 0.0 && actual.iter().zip(expected).all(close),
                    "{strategy:?} has another gradient"
                );
            }
        }
    }
    assert_eq!(misses, [""; 0]);
}

#[test]
fn on_the_cpu_each_strategy_takes_what_is_planned_and_gives_one_gradient() {
    for precision in [Precision::F32, Precision::Bf16] {
        hold_to_the_plan(Engine::cpu(precision), Backend::Cpu, 256, 1501);
    }
}

#[cfg(feature = "vulkan")]
#[test]
#[ignore = "needs lavapipe"]
fn on_a_gpu_each_strategy_takes_what_is_planned_and_gives_one_gradient() {
    hold_to_the_plan(Engine::vulkan(Precision::F32).unwrap(), Backend::Vulkan, 64, 401);
}

#[test]
fn six_layers_of_12b_train_a_step_on_the_cpu() {
    let _alone = ALONE.lock();
    let mut architecture = Architecture::shape("gemma3-12b").unwrap();
    architecture.layers.truncate(6);
    let model =
        Model::load(&Checkpoint::random(architecture, 0), Base::Nf4, Engine::cpu(Precision::Bf16), |_, _| ());
    let figures =
        bench(&model.unwrap(), LORA, Trial { len: 24, steps: 1, profile: false, mixed: false }).unwrap();
    assert!(figures.grad_norm > 0.0 && figures.grad_norm.is_finite(), "{figures:?}");
}
