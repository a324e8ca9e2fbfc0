//! The library as another program uses it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fs};

use tooltune_run::config::{Values, key};
use tooltune_run::{
    ConfigSource, EvalOptions, Event, ExportOptions, Host, NotSaved, Run, Selection, Stopped, TrainOptions,
    Variant,
};
use tooltune_weights::BuiltIn;

/// The working directory is the process's, so the tests share one and each has its own run folder.
static WORKING_DIR: LazyLock<()> = LazyLock::new(|| {
    let dir = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("run-library");
    let _ = fs::remove_dir_all(&dir);
    BuiltIn::named("tiny-gemma3").unwrap().write(&dir.join("tiny")).unwrap();
    env::set_current_dir(dir).unwrap();
});

fn source(run: &str) -> ConfigSource {
    LazyLock::force(&WORKING_DIR);
    let small =
        ["model.id=./tiny", "train.device=cpu", "train.max_steps=4", "eval.limit=2", "eval.max_tokens=4"];
    let mut source = ConfigSource::new("smoke", &small).unwrap();
    source.overrides.set(key::train::out, run).unwrap();
    source
}

/// A host that logs each step's loss, and sets its own stop flag after the step `stop_after`.
fn logging_host(stop_after: Option<usize>) -> (Host, Arc<Mutex<Vec<f64>>>) {
    let (losses, stop) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let mut host = Host::new({
        let (losses, stop) = (losses.clone(), stop.clone());
        move |event| {
            if let Event::Step(metrics) = event {
                losses.lock().unwrap().push(metrics.loss);
                stop.store(stop_after == Some(metrics.step), SeqCst);
            }
        }
    });
    host.stop = stop;
    (host, losses)
}

#[test]
fn a_run_trains_exports_and_evaluates_and_is_found_again() {
    let mut run = Run::open(&source("whole"), Host::default()).unwrap();
    assert!(run.plan().unwrap().fits);
    let trained = run.train(TrainOptions::default()).unwrap();
    assert_eq!((trained.steps, trained.already_finished), (Some(4), false));
    let gguf = run.export(&ExportOptions::default()).unwrap().gguf.unwrap().first.gguf;
    let results = run.evaluate(&EvalOptions::default()).unwrap().results;
    assert_eq!([results.base, results.tuned].map(|scores| scores.unwrap().all.total), [2, 2]);
    assert!(run.train(TrainOptions::default()).unwrap().already_finished);

    let selection = Selection { dir: Some("whole".into()), ..Selection::default() };
    let on_the_cpu =
        ConfigSource { file: None, overrides: Values::from_assignments(&["train.device=cpu"]).unwrap() };
    let found = Run::find(&on_the_cpu, &selection, Host::default()).unwrap();
    assert_eq!(found.config().train.max_steps, Some(4));
    assert!(found.verify(Variant::Final, &gguf).unwrap().agreement.kl_divergence < 0.01);
}

#[test]
fn the_flag_stops_a_run_at_a_checkpoint_from_which_it_resumes() {
    let (host, uninterrupted) = logging_host(None);
    Run::open(&source("straight"), host).unwrap().train(TrainOptions::default()).unwrap();

    let (host, losses) = logging_host(Some(2));
    let mut run = Run::open(&source("stopped"), host.clone()).unwrap();
    assert!(run.train(TrainOptions::default()).err().unwrap().is::<Stopped>());
    assert_eq!(losses.lock().unwrap().len(), 2);
    let checkpoint = ExportOptions { variant: Variant::Step(2), ..ExportOptions::default() };
    assert!(run.export(&checkpoint).err().unwrap().is::<Stopped>());

    host.stop.store(false, SeqCst);
    run.export(&checkpoint).unwrap();
    run.train(TrainOptions::default()).unwrap();
    assert_eq!(*losses.lock().unwrap(), *uninterrupted.lock().unwrap());
}

#[test]
fn scores_that_cannot_be_saved_come_back_in_the_error() {
    let source = source("unsaved");
    Run::open(&source, Host::default()).unwrap().train(TrainOptions::default()).unwrap();
    // The user's file appears after the evaluation has claimed the name.
    let host = Host::new(|event| {
        if let Event::Progress(_) = event {
            fs::write("answers.jsonl", "mine").unwrap();
        }
    });
    let run = Run::find(&source, &Selection::default(), host).unwrap();
    let error =
        run.evaluate(&EvalOptions { answers: Some("answers.jsonl".into()), ..EvalOptions::default() });
    let NotSaved { report, .. } = error.unwrap_err().downcast().unwrap();
    assert_eq!(report.results.tuned.unwrap().all.total, 2);
    assert_eq!(fs::read_to_string("answers.jsonl").unwrap(), "mine");
}
