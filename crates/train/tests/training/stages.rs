//! The best checkpoint, stopping early, and the preference stage.

use std::cell::Cell;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::tempdir;
use tooltune_train::{Ending, Event, Examiner, Metrics, Output, Pair, PreferenceStage, Supervised, Trainer};

use super::*;

fn weights(run: &Path, folder: &str) -> Vec<u8> {
    fs::read(run.join(folder).join("adapter/adapter_model.safetensors")).unwrap()
}

fn timeless(run: &Path) -> Vec<Metrics> {
    Metrics::read(Output(run)).into_iter().map(|metrics| Metrics { seconds: 0.0, ..metrics }).collect()
}

/// Trains until step `stop_after`. Of 1,000 questions, the most are right at step 4.
fn train(
    run: &Path,
    settings: &Settings,
    preferences: Option<&PreferenceStage>,
    stop_after: usize,
) -> Ending {
    let (stop, done) = (AtomicBool::new(false), Cell::new(0));
    let examiner: Examiner = &|_| {
        let right = match done.get() + 1 {
            4 => 700,
            step if step > 9 => 800,
            _ => 500,
        };
        (0..1000).map(|question| question < right).collect()
    };
    let (model, data) = (cpu_model(), dataset());
    let trainer = Trainer {
        examiner: Some(examiner),
        preferences,
        ..Trainer::new(&model, &Supervised, &data, settings)
    };
    let follow = |event: Event| match event {
        Event::Started { done: steps, .. } => done.set(steps),
        Event::Step(metrics) => {
            done.set(metrics.step);
            stop.store(metrics.step == stop_after, Ordering::Relaxed);
        }
        Event::Skipped(_) | Event::Stalled { .. } => {}
    };
    trainer.train(run, &stop, follow).unwrap()
}

#[test]
fn the_best_checkpoint_outlives_pruning_and_a_stop_and_is_the_result() {
    for stop_after in [0, 4, 7] {
        let (run, settings) = (tempdir().unwrap(), Settings { keep_last: 1, save_every: 100, ..settings() });
        train(run.path(), &settings, None, stop_after);
        assert_eq!(train(run.path(), &settings, None, 0), Ending::Finished);
        assert_eq!(Output(run.path()).steps(), [4, 9]);
        assert!(weights(run.path(), "") == weights(run.path(), "step-4"));
    }
    let run = tempdir().unwrap();
    train(run.path(), &Settings { keep_best: false, ..settings() }, None, 0);
    assert!(weights(run.path(), "") == weights(run.path(), "step-9"));
}

#[test]
fn without_its_best_checkpoint_a_run_ends_with_the_last() {
    let run = tempdir().unwrap();
    train(run.path(), &settings(), None, 7);
    fs::remove_dir_all(run.path().join("step-4")).unwrap();
    train(run.path(), &settings(), None, 0);
    assert!(weights(run.path(), "") == weights(run.path(), "step-9"));
}

#[test]
fn a_run_stops_once_its_patience_is_spent() {
    let run = tempdir().unwrap();
    assert_eq!(train(run.path(), &Settings { patience: Some(1), ..settings() }, None, 0), Ending::Finished);
    assert_eq!(timeless(run.path()).len(), 6);
    assert!(weights(run.path(), "") == weights(run.path(), "step-4"));
}

#[test]
fn stopped_after_any_step_a_preference_stage_ends_as_an_unbroken_one() {
    let pair = |(example, sequence): (usize, &Sequence)| Pair {
        example,
        chosen: 1..sequence.ids.len(),
        rejected: vec![example as u32, 3, 5],
        rejected_mask: vec![true; 3],
    };
    let pairs = Vec::from_iter(dataset().examples.iter().enumerate().take(5).map(pair));
    let own = Settings { batching: Batching::Examples(4), length: Length::Epochs(2), ..settings() };
    let stage = PreferenceStage { settings: own, beta: 0.1, likelihood: 0.0, pairs: &pairs };
    let unbroken = tempdir().unwrap();
    train(unbroken.path(), &settings(), Some(&stage), 0);
    let metrics = timeless(unbroken.path());
    assert_eq!(
        Vec::from_iter(metrics.iter().map(|step| step.preference)),
        [&[false; 9][..], &[true; 6]].concat()
    );
    // The stage starts from the best supervised step, which is its reference too, so the first margin is zero.
    assert!(weights(unbroken.path(), "preference") != weights(unbroken.path(), ""));
    assert!(
        (metrics[9].loss - 2f64.ln()).abs() < 1e-6 && metrics[14].loss < 0.9 * metrics[9].loss,
        "{metrics:?}"
    );

    for done in 8..15 {
        let run = tempdir().unwrap();
        assert_eq!(train(run.path(), &settings(), Some(&stage), done), Ending::Stopped { done });
        if done == 9 {
            assert!(weights(unbroken.path(), "preference") == weights(run.path(), "step-4"));
        }
        train(run.path(), &settings(), Some(&stage), 0);
        assert_eq!(timeless(run.path()), metrics);
        assert!(weights(run.path(), "") == weights(unbroken.path(), ""), "stopped after step {done}");
    }
}
