//! Opening a CUDA card. cudarc and CubeCL panic on whatever is missing, so each part is looked for first.

mod alias;
mod cache;
mod driver;
mod toolkit;

use std::fmt;

use burn::tensor::DType;
use cubecl::prelude::*;
use half::bf16;
use serde::{Serialize, Serializer};

use super::{Gpu, GpuError};
use crate::Precision;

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

pub(crate) fn open(index: usize, precision: Precision) -> Result<Gpu, GpuError> {
    let card = driver::find(index)?;
    cache::configure(toolkit::load(&card)?);
    let dtype = match precision {
        Precision::Bf16 => DType::BF16,
        Precision::F32 => DType::F32,
    };
    let gpu = Gpu::new(cubecl::Device::Cuda(cubecl::cuda::CudaDevice::new(index)), dtype);
    gpu.try_a_kernel().map_err(|cause| {
        GpuError::new(
            format!("{} cannot run a trial kernel: {cause}.", card.name),
            "Check that CUDA_PATH holds NVRTC and headers of one version, and that the card has free memory.",
        )
    })?;
    gpu.with_best_products()
}

impl Gpu {
    pub(super) fn describe_card(&self) -> Option<Card> {
        let cubecl::Device::Cuda(device) = &self.device else { return None };
        // Allocations and releases wait in CubeCL's queue, where the driver does not count them.
        self.client.flush().ok()?;
        let driver::Found { name, capability, driver, total_bytes, free_bytes } =
            driver::find(device.index).ok()?;
        Some(Card { name, capability, driver, nvrtc: toolkit::nvrtc_version()?, total_bytes, free_bytes })
    }

    /// Takes one kernel through NVRTC, the headers and the driver, which no look at versions can vouch for.
    fn try_a_kernel(&self) -> Result<(), String> {
        let (input, output) = (self.upload(&[bf16::PI]), self.empty([1, 1], DType::F32));
        trial::launch(&self.client, CubeCount::new_single(), CubeDim::new_1d(1), input.arg(), output.arg());
        match self.client.read_one(output.handle().clone()) {
            Ok(bytes) if bytes[..] == bf16::PI.to_f32().to_ne_bytes() => Ok(()),
            Ok(_) => Err("its result is wrong".into()),
            Err(error) => Err(root_cause(&error.to_string())),
        }
    }
}

#[cube(launch)]
fn trial(input: &[bf16], output: &mut [f32]) {
    output[0] = f32::cast_from(input[0]);
}

/// CubeCL wraps a cause in several others, and follows it with the kernel's source and backtraces.
fn root_cause(message: &str) -> String {
    let innermost = message.rsplit("Caused by:").next().unwrap_or(message);
    let is_appendix =
        |line: &&str| ["[Source]", "Backtrace", "Asked at"].iter().any(|it| line.starts_with(it));
    let lines: Vec<_> = innermost.lines().map(str::trim).take_while(|line| !is_appendix(line)).collect();
    lines.join(" ").trim().trim_end_matches('.').to_owned()
}
