//! Finding a Vulkan device.

use burn::tensor::DType;
use cubecl::device::WgpuDeviceKind;

use super::Gpu;
use crate::GpuError;

pub(crate) fn open(dtype: DType) -> Result<Gpu, GpuError> {
    let device = cubecl::Device::vulkan(WgpuDeviceKind::DefaultDevice).map_err(|_| {
        GpuError::new(
            "No Vulkan device was found.",
            "Install the Vulkan loader and your card's Vulkan driver.",
        )
    })?;
    Ok(Gpu::new(device, dtype))
}
