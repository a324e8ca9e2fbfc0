//! Finding a Vulkan device.

use burn::tensor::DType;
use cubecl::{device::WgpuDeviceKind, features::Plane};

use super::{Gpu, GpuError};

pub(crate) fn open(dtype: DType) -> Result<Gpu, GpuError> {
    let device = cubecl::Device::vulkan(WgpuDeviceKind::DefaultDevice).map_err(|_| {
        GpuError::new(
            "No Vulkan device was found.",
            "Install the Vulkan loader and your card's Vulkan driver.",
        )
    })?;
    let gpu = Gpu::new(device, dtype);
    if !gpu.client.features().plane.contains(Plane::Ops) {
        let problem = format!("{} has no subgroup operations.", gpu.client.properties().identity.name);
        return Err(GpuError::new(problem, "Update its Vulkan driver, or use another device."));
    }
    Ok(gpu)
}
