//! Where a step's time goes, and the most memory that its tensors take.

use std::{
    mem,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use burn::tensor::Device;
use serde::Serialize;

use crate::{Engine, Operation};

static WATCHING: AtomicBool = AtomicBool::new(false);
static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

#[derive(Debug, Serialize)]
pub struct Profile {
    pub operations: Vec<Spent>,
    /// The peak of all tensors on a GPU. On the CPU it counts what operations made, so no frozen weights.
    pub peak_tensor_bytes: u64,
}

/// The seconds that one operation took. Activation checkpointing's second pass counts as forward.
#[derive(Debug, Serialize)]
pub struct Spent {
    pub operation: &'static str,
    pub forward: f64,
    pub backward: f64,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

struct Watch {
    device: Device,
    lap_start: Instant,
    profile: Profile,
}

impl Engine {
    /// Runs a training `step`, and waits for the device after each operation. What lies between two
    /// operations counts for the second, and what follows the last for AdamW.
    ///
    /// It watches the whole process, so nothing else may use an engine meanwhile.
    pub fn profile(&self, step: impl FnOnce()) -> Profile {
        let unspent =
            |operation: Operation| Spent { operation: operation.name(), forward: 0.0, backward: 0.0 };
        let profile = Profile { operations: Operation::ALL.map(unspent).into(), peak_tensor_bytes: 0 };
        let set = |watch: Option<Watch>| {
            WATCHING.store(watch.is_some(), Relaxed);
            mem::replace(&mut *WATCH.lock().unwrap_or_else(PoisonError::into_inner), watch)
        };
        set(Some(Watch { device: self.device(), lap_start: Instant::now(), profile }));
        step();
        lap(Operation::AdamW, Direction::Forward);
        let mut profile = set(None).expect("profiles do not overlap").profile;
        let of_generation = [Operation::KvCache, Operation::Sample].map(Operation::name);
        profile.operations.retain(|spent| !of_generation.contains(&spent.operation));
        profile
    }
}

fn watching(update: impl FnOnce(&mut Watch)) {
    if WATCHING.load(Relaxed) {
        WATCH.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(update);
    }
}

/// Marks the end of one pass of `operation`.
pub(crate) fn lap(operation: Operation, direction: Direction) {
    watching(|watch| {
        // A device's failure is reported when the step's results are read.
        let _ = watch.device.sync();
        let seconds = mem::replace(&mut watch.lap_start, Instant::now()).elapsed().as_secs_f64();
        let spent = &mut watch.profile.operations[operation as usize];
        match direction {
            Direction::Forward => spent.forward += seconds,
            Direction::Backward => spent.backward += seconds,
        }
    });
}

/// Updates the peak after an allocation. `in_use` gives the bytes in use.
pub(crate) fn allocated(in_use: impl FnOnce(&Device) -> u64) {
    watching(|Watch { device, profile, .. }| {
        profile.peak_tensor_bytes = profile.peak_tensor_bytes.max(in_use(device))
    });
}
