//! Products by cuBLAS, queued as CubeCL queues a kernel.
//!
//! A product is a task for the thread that owns the device. There the context is current, and the task
//! asks for its buffers' addresses and calls cuBLAS on CubeCL's own stream. So it runs in order with the
//! kernels around it and with the pool's reuse and moving of buffers, and nobody waits.

mod gemm;
mod library;
#[cfg(test)]
mod tests;

use std::{ffi::c_int, ptr};

use burn_std::stream::StreamId;
use cubecl::{
    client::Client,
    cuda::CudaRuntime,
    device_handle::DeviceHandle,
    prelude::KernelId,
    server::{ServerError, ServerStorage},
};
use cubecl_server::{
    runtime::Runtime,
    stream::{ExecuteScope, WriteScoped},
};

use super::{View, Write};
use crate::Version;
use gemm::Operand;
use library::{Handle, Library, check};

type Server = <CudaRuntime as Runtime>::Server;

/// `CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION`: the parts of a split sum stay in f32.
const SUMS_IN_F32: c_int = 16;

pub(in crate::gpu) struct Cublas {
    library: &'static Library,
    handle: Handle,
    device: DeviceHandle<Server>,
}

impl Cublas {
    /// `client` must be a CUDA device's.
    pub(super) fn new(client: &Client, driver: Version) -> Result<Self, String> {
        let library = Library::get(driver)?;
        let device = DeviceHandle::<Server>::new(client.service_id().device);
        // A handle belongs to the context that is current when it is made.
        let created = device.submit_blocking(|_| {
            let mut handle = Handle(ptr::null_mut());
            // SAFETY: the first call writes a handle, and the second runs only if it did.
            unsafe {
                check("cublasCreate", (library.create)(&mut handle))?;
                check("cublasSetMathMode", (library.set_math_mode)(handle, SUMS_IN_F32)).map(|()| handle)
            }
        });
        let handle = created.map_err(|error| format!("{error:?}"))??;
        Ok(Self { library, handle, device })
    }

    /// As with a kernel, a failure here or in an input is reported when the result is read.
    pub(super) fn product(&self, views: [&View; 3], write: Write) {
        let (library, handle, stream_id) = (self.library, self.handle, StreamId::current());
        let buffers = views.map(|view| view.matrix.handle().clone().binding());
        let mut operands =
            views.map(|view| Operand { address: 0, dtype: view.matrix.dtype(), window: view.window });
        self.device.submit(move |server| {
            let read = buffers[..if write == Write::Add { 3 } else { 2 }].iter();
            let addresses = buffers.clone().map(|buffer| server.get_resource(buffer, stream_id));
            let written = vec![buffers[2].clone()];
            let scope = ExecuteScope::launching(server, KernelId::new::<Self>(), stream_id, read, written);
            scope.execute(|server| {
                for (operand, address) in operands.iter_mut().zip(addresses) {
                    operand.address = address?.resource().ptr;
                }
                // While this lives, buffers of other streams are held for work that is queued on ours.
                let mut streams = server.write_streams().resolve(stream_id, buffers.iter())?;
                // SAFETY: the pool moves or reuses a buffer only in a later task, in this stream's order.
                let queued = unsafe {
                    check("cublasSetStream", (library.set_stream)(handle, streams.current().sys.cast()))
                        .and_then(|()| gemm::multiply(library.gemm, handle, operands, write))
                };
                queued.map_err(|reason| ServerError::Generic { reason, backtrace: Default::default() })
            });
        });
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        let (library, handle) = (self.library, self.handle);
        // Left in the queue, the call could run while the exiting process tears cuBLAS down.
        let _ = self.device.submit_blocking(move |_| {
            // SAFETY: tasks run in order, so this is the handle's last use. It waits for its products.
            unsafe { (library.destroy)(handle) };
        });
    }
}
