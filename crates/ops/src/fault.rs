//! A device that fails or fills up in mid-run, as an error.
//!
//! A GPU works asynchronously, so CubeCL reports a failure where a result that depends on it is read, and
//! burn panics there. The panic carries only the error's text, so that text is what tells a device's fault from
//! a bug. burn's version is pinned, and the tests on the emulated card hold it to these texts.

use std::{
    any::Any,
    panic::{self, AssertUnwindSafe},
    sync::{
        Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use crate::Engine;

/// Starts the panic of the CPU engine's pool when the system refuses it memory.
pub(crate) const HOST_IS_FULL: &str = "out of memory";
/// How CubeCL and cudarc begin to describe an error of the device.
const DEVICE_ERRORS: [&str; 5] = [
    "The device is poisoned",
    "An error happened during execution",
    "An IO error happened",
    "A launch error happened",
    "DriverError(CUDA_ERROR",
];
/// How CubeCL's pool, a launch, the driver and cuBLAS say that the device is full.
const DEVICE_IS_FULL: [&str; 5] = [
    "out of device memory",
    "can't allocate buffer",
    "An out-of-memory error",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "(out of memory)",
];

/// The guards that are running. Not counted by thread, since an engine works on threads of its own.
static GUARDS: AtomicUsize = AtomicUsize::new(0);

/// Why a device could not finish its work, and what to do about it. Its tensors are no longer to be trusted.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceFault {
    #[error(
        "{device} ran out of memory. End other programs that use it, or set train.memory_limit to less than \
         is free, so that the plan leaves more room."
    )]
    OutOfMemory { device: String },
    #[error(
        "{device} failed: {cause}. Try again; if it fails again, check the card and its driver, and please \
         report the output of `tune doctor`."
    )]
    Failed { device: String, cause: String },
}

impl DeviceFault {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. })
    }
}

impl Engine {
    /// Runs `work`, and returns a fault of the device in it as an error, with nothing printed. Any other panic
    /// goes on as it would have.
    ///
    /// A fault shows where a result is read, so `work` should end with the reads of what it computes.
    ///
    /// The first call wraps the process's panic hook, which from then on passes over such faults within a guard.
    pub fn guard<T>(&self, work: impl FnOnce() -> T) -> Result<T, DeviceFault> {
        silence_faults();
        GUARDS.fetch_add(1, SeqCst);
        let result = panic::catch_unwind(AssertUnwindSafe(work));
        GUARDS.fetch_sub(1, SeqCst);
        result.map_err(|payload| match panic_message(&*payload).filter(|message| is_fault(message)) {
            Some(message) if is_full(message) => DeviceFault::OutOfMemory { device: self.name() },
            Some(message) => DeviceFault::Failed { device: self.name(), cause: root_cause(message) },
            None => panic::resume_unwind(payload),
        })
    }
}

fn silence_faults() {
    static WRAPPED: Once = Once::new();
    WRAPPED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if GUARDS.load(SeqCst) == 0 || !panic_message(panic.payload()).is_some_and(is_fault) {
                report(panic);
            }
        }));
    });
}

pub(crate) fn panic_message(payload: &dyn Any) -> Option<&str> {
    payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied())
}

fn is_fault(message: &str) -> bool {
    message.starts_with(HOST_IS_FULL) || DEVICE_ERRORS.iter().any(|error| message.contains(error))
}

fn is_full(fault: &str) -> bool {
    fault.starts_with(HOST_IS_FULL) || DEVICE_IS_FULL.iter().any(|error| fault.contains(error))
}

/// CubeCL wraps a cause in several others, and follows it with the kernel's source and backtraces.
pub(crate) fn root_cause(message: &str) -> String {
    // The error of a lazy read arrives as a quoted string.
    let message = message.replace("\\n", "\n");
    let innermost = message.rsplit("Caused by:").next().unwrap_or(&message);
    let is_appendix =
        |line: &&str| ["[Source]", "Backtrace", "Asked at"].iter().any(|it| line.starts_with(it));
    let lines: Vec<_> = innermost.lines().map(str::trim).take_while(|line| !is_appendix(line)).collect();
    lines.join(" ").trim().trim_end_matches('.').to_owned()
}
