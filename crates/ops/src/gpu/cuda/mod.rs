//! Opening a CUDA card. cudarc and CubeCL panic on whatever is missing, so each part is looked for first.

mod alias;
mod cache;
mod driver;
mod headers;
pub(super) mod search;
mod toolkit;

use std::{error::Error, path::Path};

use burn::tensor::DType;
use cubecl::prelude::*;
use half::bf16;

use super::Gpu;
use crate::{Card, GpuError, Precision, Version, fault::root_cause};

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
    let gpu = gpu.with_best_products(card.driver)?;
    if gpu.cublas.is_none() && dtype == DType::BF16 && !headers::is_exposed(headers::WMMA) {
        let reason = gpu.why_not_cublas.as_deref().unwrap_or("TUNE_PRODUCTS turns it off");
        let header = headers::WMMA;
        return Err(GpuError::new(
            format!("cuBLAS is not used, since {reason}, and burn's matmul lacks CUDA's header {header}."),
            toolkit::advice(&card),
        ));
    }
    Ok(gpu)
}

/// libloading keeps the loader's own words in the error's source.
pub(super) fn load_failure(path: &Path, error: &libloading::Error) -> String {
    format!("{} cannot be loaded ({})", path.display(), error.source().unwrap_or(error))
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
