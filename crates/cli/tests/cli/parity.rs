//! Both engines in f32, against transformers and PEFT.

use std::fs;
use std::sync::atomic::AtomicBool;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokenizers::Tokenizer;
use tooltune_model::{Adapters, Engine, LoraSettings, Precision, Rows, Sequence};
use tooltune_testkit::{Tiny, python, smollm2, tiny_model};
use tooltune_train::{
    Batch, Batching, Dataset, Decay, Event, Length, Preference, Schedule, Settings, Supervised, Trainer,
};
use tooltune_weights::{Adapter, Base, Projection};

use crate::peft::{Peft, TOLERANCE, adapter_error, assert_within, error, examples, scalar_error, tiny};
use crate::sandbox::RUN;
use crate::trained::{self, load};

/// AdamW divides by a gradient's own size, so where that is nearly zero its rounding moves a weight.
const TRAINED_WEIGHT_TOLERANCE: f64 = 1e-3;

fn engines() -> [(&'static str, Engine); 2] {
    [("cpu", Engine::cpu(Precision::F32)), ("reference", Engine::reference())]
}

fn assert_gradients_agree(kind: Tiny, base: Base) {
    let (folder, config) = tiny(kind);
    // Around Gemma's window of 8, and past Llama's original context of 128.
    let examples = examples(&[151, 67, 2, 9, 37, 41], &config);
    let peft = Peft::run(json!({ "task": "gradients", "r": 5, "alpha": 8 }), &folder, base, &examples);
    let (stored, their_gradients) = (peft.adapter("adapter", &config), peft.adapter("gradients", &config));

    for (name, engine) in engines() {
        let model = load(&folder, base, engine);
        let adapters = Adapters::from_stored(&stored, &model);
        let logits: Vec<_> = examples.iter().flat_map(|e| model.logits(&e.ids, Some(&adapters))).collect();
        let case = format!("{kind:?}, {base:?}, {name}");
        assert_within(TOLERANCE, &case, &[("logits", error(&logits, &peft.logits()))]);

        for (layout, share_prefixes) in [("packed", false), ("shared prefixes", true)] {
            let rows = Rows { max_len: 512, max_shared_len: 512, share_prefixes };
            assert_eq!(rows.build(&examples).len(), 1);
            let step: Vec<_> = examples.iter().collect();
            let batch = Batch { model: &model, objective: &Supervised, examples: &step, rows };
            let ours = batch.gradient(&adapters, None, &AtomicBool::new(false)).unwrap();
            let errors = [
                ("loss", scalar_error(ours.loss, &peft.figures["loss"])),
                ("gradients", adapter_error(&ours.values.to_stored(&config), &their_gradients)),
            ];
            assert_within(TOLERANCE, &format!("{case}, {layout}"), &errors);
        }
    }
}

#[test]
#[ignore = "needs peers"]
fn gemma_logits_loss_and_gradients() {
    assert_gradients_agree(Tiny::Gemma, Base::Bf16);
}

#[test]
#[ignore = "needs peers"]
fn llama_logits_loss_and_gradients() {
    assert_gradients_agree(Tiny::Llama, Base::Bf16);
}

#[test]
#[ignore = "needs peers"]
fn gemma_on_the_nf4_weights_of_bitsandbytes() {
    assert_gradients_agree(Tiny::Gemma, Base::Nf4);
}

#[test]
#[ignore = "needs peers"]
fn llama_on_the_nf4_weights_of_bitsandbytes() {
    assert_gradients_agree(Tiny::Llama, Base::Nf4);
}

#[test]
#[ignore = "needs peers"]
fn qwen_and_gemma_4_on_the_nf4_weights_of_bitsandbytes() {
    for kind in [Tiny::Qwen2, Tiny::Qwen3, Tiny::Gemma4Small, Tiny::Gemma4Large] {
        assert_gradients_agree(kind, Base::Nf4);
    }
}

fn assert_twenty_steps_agree(kind: Tiny, decay: Decay) {
    // Among the run's gradient norms, so that some steps are clipped and some are not.
    let clip_norm = 2.4;
    let (folder, config) = tiny(kind);
    // Five packs, two a step: each epoch ends on a partial step, and a step takes several rows.
    let data = Dataset {
        examples: examples(&[31, 17, 43, 11, 23, 29, 5, 37, 19, 13], &config),
        packs: vec![vec![0, 1], vec![2], vec![3, 4, 6], vec![5, 8], vec![7, 9]],
        kinship: Default::default(),
        holdout: Vec::new(),
    };
    let settings = Settings {
        targets: Projection::ALL.to_vec(),
        examples_per_prefix: 1,
        decay,
        keep_best: true,
        patience: None,
        init: None,
        base_model: "tiny".to_owned(),
        lora: LoraSettings { r: 4, alpha: 12.0, dropout: 0.0 },
        length: Length::Steps(20),
        batching: Batching::Packs(2),
        lr: 1e-3,
        warmup: 0.12,
        weight_decay: 0.3,
        clip_norm,
        seed: 7,
        rows: Rows { max_len: 50, max_shared_len: 50, share_prefixes: true },
        eval_every: 100,
        save_every: 100,
        keep_last: 1,
    };

    // The peer is told only what is random: the first adapter and the examples of each step.
    let scratch = TempDir::new().unwrap();
    let first = Adapters::new(settings.lora, settings.seed, &load(&folder, Base::Bf16, Engine::reference()));
    first.to_stored(&config).save(scratch.path(), &config, &settings.base_model).unwrap();
    let schedule = Schedule::new(&data, &settings, 1).unwrap();
    let job = json!({
        "task": "train", "adapter": scratch.path(), "steps": Value::from_iter((1..=20).map(|n| schedule.examples(n))),
        "lr": settings.lr, "warmup": settings.warmup, "weight_decay": settings.weight_decay, "clip_norm": clip_norm,
        "schedule": format!("{decay:?}").to_lowercase(),
    });
    let peft = Peft::run(job, &folder, Base::Bf16, &data.examples);
    let theirs = |key: &str| serde_json::from_value::<Vec<f32>>(peft.figures[key].clone()).unwrap();
    let clipped = theirs("grad_norm").iter().filter(|&&norm| norm > clip_norm).count();
    assert!((3..=17).contains(&clipped), "{clipped} of {:?} are clipped", theirs("grad_norm"));

    for (name, engine) in engines() {
        let run = scratch.path().join(name);
        let (mut loss, mut grad_norm, mut lr) = (Vec::new(), Vec::new(), Vec::new());
        let record = |event: Event| {
            if let Event::Step(metrics) = event {
                loss.push(metrics.loss as f32);
                grad_norm.push(metrics.grad_norm);
                lr.push(metrics.lr as f32);
            }
        };
        let model = load(&folder, Base::Bf16, engine);
        let trainer = Trainer::new(&model, &Supervised, &data, &settings);
        trainer.train(&run, &AtomicBool::new(false), record).unwrap();

        let case = format!("{kind:?}, twenty steps, {name}");
        let series = [("loss", loss), ("grad_norm", grad_norm), ("lr", lr)];
        assert_within(TOLERANCE, &case, &series.map(|(key, ours)| (key, error(&ours, &theirs(key)))));
        let ours = Adapter::load(&run.join("adapter"), &config).unwrap();
        let weights = adapter_error(&ours, &peft.adapter("trained", &config));
        assert_within(TRAINED_WEIGHT_TOLERANCE, &case, &[("weights", weights)]);
    }
}

#[test]
#[ignore = "needs peers"]
fn twenty_steps_on_gemma_follow_pytorch() {
    assert_twenty_steps_agree(Tiny::Gemma, Decay::Cosine);
}

#[test]
#[ignore = "needs peers"]
fn twenty_steps_on_llama_follow_pytorch() {
    assert_twenty_steps_agree(Tiny::Llama, Decay::Cosine);
}

#[test]
#[ignore = "needs peers"]
fn the_other_schedules_follow_pytorch() {
    assert_twenty_steps_agree(Tiny::Llama, Decay::Linear);
    assert_twenty_steps_agree(Tiny::Llama, Decay::Constant);
}

#[test]
#[ignore = "needs peers"]
fn the_preference_loss_and_gradients_are_those_of_trl() {
    let (folder, config) = tiny(Tiny::Llama);
    let (beta, likelihood) = (0.2, 0.7);
    let texts = examples(&[40, 44, 23, 61, 9, 30], &config);
    // Each odd example begins as the one before it for half of the shorter's length. That part is the prompt.
    let pairs = texts
        .chunks(2)
        .map(|pair| (pair[0].ids.len().min(pair[1].ids.len()) / 2, [&pair[0].ids, &pair[1].ids]));
    let out = TempDir::new().unwrap();
    let job = json!({
        "task": "gradients", "model": folder, "r": 5, "alpha": 8, "beta": beta, "likelihood": likelihood, "out": out.path(),
        "pairs": Value::from_iter(pairs.clone().map(|(prompt, [chosen, rejected])| {
            json!({"prompt_ids": chosen[..prompt], "chosen_ids": chosen[prompt..], "rejected_ids": rejected[prompt..]})
        })),
    });
    fs::write(out.path().join("job.json"), job.to_string()).unwrap();
    let trl =
        Peft { figures: python("trl_preference.py", [out.path().join("job.json")]).parse().unwrap(), out };
    let step = Vec::from_iter(pairs.flat_map(|(prompt, sides)| {
        sides.map(|ids| Sequence::new(ids.clone(), (0..ids.len()).map(|at| at >= prompt).collect()))
    }));

    for (name, engine) in engines() {
        let model = load(&folder, Base::Bf16, engine);
        let [adapters, reference] =
            ["adapter", "reference"].map(|name| Adapters::from_stored(&trl.adapter(name, &config), &model));
        let rows = Rows { max_len: 100, max_shared_len: 100, share_prefixes: true };
        let objective = &Preference { reference: &reference, beta, likelihood };
        let batch = Batch { model: &model, objective, examples: &Vec::from_iter(&step), rows };
        let ours = batch.gradient(&adapters, None, &AtomicBool::new(false)).unwrap();
        let errors = [
            ("loss", scalar_error(ours.loss, &trl.figures["loss"])),
            ("gradients", adapter_error(&ours.values.to_stored(&config), &trl.adapter("gradients", &config))),
        ];
        assert_within(TOLERANCE, &format!("DPO, {name}"), &errors);
    }
}

fn assert_peft_gets_the_logged_loss(kind: Tiny) {
    let folder = tiny_model(kind);
    let (sandbox, examples) = trained::train(&folder);
    let holdout: Vec<_> = examples.into_iter().filter(|e| e.held_out).map(|e| e.tokens).collect();
    let job = json!({ "task": "loss", "adapter": sandbox.path(RUN).join("adapter") });
    let peft = Peft::run(job, &folder, Base::Nf4, &holdout);

    let ours = sandbox.metrics(RUN).last().unwrap()["eval_loss"].as_f64().unwrap();
    let errors = [("held-out loss", scalar_error(ours, &peft.figures["loss"]))];
    assert_within(TOLERANCE, &format!("{kind:?}, our adapter in PEFT"), &errors);
    let without = peft.figures["base_loss"].as_f64().unwrap();
    assert!(ours < 0.99 * without, "the adapter hardly matters: {ours} with it, {without} without");
}

#[test]
#[ignore = "needs peers"]
fn peft_loads_our_adapter_for_a_text_model() {
    assert_peft_gets_the_logged_loss(Tiny::Gemma);
}

#[test]
#[ignore = "needs peers"]
fn peft_loads_our_adapter_for_a_multimodal_model() {
    assert_peft_gets_the_logged_loss(Tiny::GemmaMultimodal);
    assert_peft_gets_the_logged_loss(Tiny::Gemma4Small);
}

#[test]
#[ignore = "needs peers"]
fn real_smollm2_logits() {
    let folder = smollm2();
    let text = "<|im_start|>user\nName three rivers of Europe, with their lengths in km.<|im_end|>\n\
                <|im_start|>assistant\nThe Volga (3,530), the Danube (2,850) and the Rhine (1,230).<|im_end|>";
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json")).unwrap();
    let ids = tokenizer.encode(text, true).unwrap().get_ids().to_vec();
    let example = Sequence::new(ids.clone(), vec![false; ids.len()]);
    let theirs = Peft::run(json!({ "task": "logits" }), &folder, Base::Bf16, &[example]).logits();

    for (name, engine) in engines() {
        let ours = load(&folder, Base::Bf16, engine).logits(&ids, None);
        assert_within(TOLERANCE, &format!("SmolLM2, {name}"), &[("logits", error(&ours, &theirs))]);
    }
}
