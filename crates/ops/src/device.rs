//! What an engine says of its device, and why a GPU cannot be opened.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::Engine;

/// The kind of device that an engine computes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Cpu,
    Cuda,
    Vulkan,
}

/// An engine's device, as it is at the moment of [`Engine::describe`].
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub backend: Backend,
    pub free_memory: FreeMemory,
    /// The most bytes that one tensor may have.
    pub largest_buffer: u64,
    /// Names the kernels, the device, its driver and its compiler. A check of the kernels holds while it is the same.
    pub identity: String,
}

impl DeviceInfo {
    /// CubeCL allows one buffer a quarter of a CUDA card's memory.
    pub fn largest_cuda_buffer(total_bytes: u64) -> u64 {
        total_bytes / 4
    }
}

/// The memory that a device has left for tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeMemory {
    /// The engine computes in the host's memory.
    Host,
    /// Bytes, by the driver's count.
    Measured(u64),
    /// Bytes, for a device that cannot be asked: CubeCL does not say how much a Vulkan device has.
    Assumed(u64),
}

impl FreeMemory {
    /// What a 24 GB card has free beside a desktop.
    pub const USUAL_CARD_BYTES: u64 = 22 << 30;
}

impl Engine {
    pub fn describe(&self) -> DeviceInfo {
        let (backend, card) = (self.backend(), self.card());
        let free_memory = match (backend, &card) {
            (Backend::Cpu, _) => FreeMemory::Host,
            (_, Some(card)) => FreeMemory::Measured(card.free_bytes),
            (_, None) => FreeMemory::Assumed(FreeMemory::USUAL_CARD_BYTES),
        };
        let largest_buffer =
            card.as_ref().map_or(u64::MAX, |card| DeviceInfo::largest_cuda_buffer(card.total_bytes));
        let identity = match card {
            Some(Card { driver, nvrtc, .. }) => format!("{}, driver {driver}, NVRTC {nvrtc}", self.name()),
            None => self.name(),
        };
        DeviceInfo { backend, free_memory, largest_buffer, identity }
    }

    pub fn is_gpu(&self) -> bool {
        self.backend() != Backend::Cpu
    }
}

/// An NVIDIA card, as its driver describes it.
#[derive(Clone, Debug, Serialize)]
pub struct Card {
    pub name: String,
    /// The compute capability.
    pub capability: Version,
    /// The newest CUDA that the driver runs, as `nvidia-smi` shows it.
    pub driver: Version,
    pub nvrtc: Version,
    pub total_bytes: u64,
    /// What neither this process, with its pools, nor any other holds.
    pub free_bytes: u64,
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, capability, driver, nvrtc, .. } = self;
        let [free, total] = [self.free_bytes, self.total_bytes].map(|bytes| bytes as f64 / (1 << 30) as f64);
        write!(f, "{name}, compute capability {capability}, {free:.1} of {total:.1} GiB free, ")?;
        write!(f, "driver for CUDA {driver}, NVRTC {nvrtc}")
    }
}

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Why a GPU cannot be used, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem} {remedy}")]
pub struct GpuError {
    problem: String,
    remedy: String,
    absent: bool,
}

impl GpuError {
    /// The message is `problem` and then `remedy`, each with its own punctuation.
    pub(crate) fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: remedy.into(), absent: false }
    }

    pub(crate) fn absent(problem: &str, remedy: &str) -> Self {
        Self { absent: true, ..Self::new(problem, remedy) }
    }

    /// Whether there is simply no NVIDIA driver, card or CUDA build, rather than a card that cannot be used.
    pub fn is_absent(&self) -> bool {
        self.absent
    }
}
