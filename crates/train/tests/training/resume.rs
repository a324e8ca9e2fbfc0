use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use tempfile::{TempDir, tempdir};
use tooltune_train::{Ending, Event, Metrics, Result, Supervised, TrainError, Trainer};
use tooltune_weights::Adapter;

use super::*;

/// Returns the outcome, and the steps that were done at the start.
fn run(dir: &TempDir, settings: &Settings, stop_after: usize) -> Result<(Ending, usize)> {
    let (stop, mut resumed) = (AtomicBool::new(false), 0);
    let (model, data) = (cpu_model(), dataset());
    let trainer = Trainer::new(&model, &Supervised, &data, settings);
    let outcome = trainer.train(dir.path(), &stop, |event| match event {
        Event::Started { done, .. } => resumed = done,
        Event::Step(metrics) => stop.store(metrics.step == stop_after, Ordering::Relaxed),
        Event::Skipped(_) | Event::Stalled { .. } => {}
    })?;
    Ok((outcome, resumed))
}

fn result(dir: &TempDir) -> (Vec<u8>, Vec<Metrics>) {
    let log = fs::read_to_string(dir.path().join("metrics.jsonl")).unwrap();
    let metrics = log.lines().map(|line| Metrics { seconds: 0.0, ..serde_json::from_str(line).unwrap() });
    (fs::read(dir.path().join("adapter/adapter_model.safetensors")).unwrap(), metrics.collect())
}

fn unbroken() -> TempDir {
    let dir = tempdir().unwrap();
    assert_eq!(run(&dir, &settings(), 0).unwrap(), (Ending::Finished, 0));
    dir
}

fn entries(dir: &TempDir) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_run_learns_logs_each_step_and_keeps_the_last_checkpoints() {
    let dir = unbroken();
    let (_, metrics) = result(&dir);
    assert_eq!(Vec::from_iter(metrics.iter().map(|line| line.step)), Vec::from_iter(1..=9));
    let epoch_loss = |first: usize| metrics[first..first + 3].iter().map(|line| line.loss).sum::<f64>();
    assert!(epoch_loss(6) < epoch_loss(0));
    assert!(metrics[8].eval_loss.is_some());
    assert_eq!(entries(&dir), ["adapter", "events.out.tfevents.tune", "metrics.jsonl", "step-8", "step-9"]);
}

#[test]
fn stopped_after_any_step_a_run_ends_as_an_unbroken_one() {
    let expected = result(&unbroken());
    for done in 1..9 {
        let dir = tempdir().unwrap();
        assert_eq!(run(&dir, &settings(), done).unwrap().0, Ending::Stopped { done });
        assert_eq!(run(&dir, &settings(), 0).unwrap(), (Ending::Finished, done));
        assert!(result(&dir) == expected, "stopped after step {done}");
    }
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_last_whole_one() {
    let expected = result(&unbroken());
    let damages: [fn(&Path); 3] = [
        |step| fs::remove_file(step.join("checkpoint.json")).unwrap(),
        |step| fs::write(step.join("adapter/adapter_model.safetensors"), "cut").unwrap(),
        |step| {
            drop(fs::copy(
                step.join("first-moment/adapter_model.safetensors"),
                step.join("second-moment/adapter_model.safetensors"),
            ))
        },
    ];
    for damage in damages {
        let dir = tempdir().unwrap();
        run(&dir, &settings(), 6).unwrap();
        damage(&dir.path().join("step-6"));
        assert_eq!(run(&dir, &settings(), 0).unwrap(), (Ending::Finished, 4));
        assert!(result(&dir) == expected);
    }
}

#[test]
fn a_checkpoint_of_a_newer_format_is_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    run(&dir, &settings(), 4).unwrap();
    fs::write(dir.path().join("step-4/checkpoint.json"), r#"{"format_version": 2}"#).unwrap();
    assert!(matches!(run(&dir, &settings(), 0), Err(TrainError::NewerFormat { found: 2, .. })));
    assert_eq!(entries(&dir), ["events.out.tfevents.tune", "metrics.jsonl", "step-2", "step-4"]);
}

#[test]
fn a_run_that_diverges_stops_and_keeps_its_last_good_checkpoint() {
    // The warm-up's first step has a rate of zero, so it is the second that overflows.
    let (dir, settings) =
        (tempdir().unwrap(), Settings { lr: 1e30, save_every: 1, keep_last: 1, ..settings() });
    let error = run(&dir, &settings, 0).unwrap_err();
    assert!(matches!(error, TrainError::NotFinite { step: 2, kept: Some(_), .. }), "{error}");
    assert_eq!(entries(&dir), ["events.out.tfevents.tune", "metrics.jsonl", "step-1"]);
    Adapter::load(&dir.path().join("step-1/adapter"), cpu_model().architecture()).unwrap();
}
