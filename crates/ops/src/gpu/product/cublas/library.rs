//! The few functions of libcublas that we call, loaded at run time.

use std::{
    env,
    ffi::{c_int, c_void},
    path::PathBuf,
    sync::LazyLock,
};

const NAMES: [&str; 2] = ["libcublas.so.13", "libcublas.so.12"];

/// `cublasStatus_t`, which is zero on success.
pub(super) type Status = c_int;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle(pub *mut c_void);

// SAFETY: a handle is only an address here, and cuBLAS is called with it on the device's thread alone.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

pub(super) type GemmEx = unsafe extern "C" fn(
    handle: Handle,
    transa: c_int,
    transb: c_int,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const f32,
    a: *const c_void,
    a_type: c_int,
    lda: c_int,
    b: *const c_void,
    b_type: c_int,
    ldb: c_int,
    beta: *const f32,
    c: *mut c_void,
    c_type: c_int,
    ldc: c_int,
    compute_type: c_int,
    algorithm: c_int,
) -> Status;

pub(super) struct Library {
    pub create: unsafe extern "C" fn(*mut Handle) -> Status,
    pub destroy: unsafe extern "C" fn(Handle) -> Status,
    pub set_stream: unsafe extern "C" fn(Handle, *mut c_void) -> Status,
    pub set_math_mode: unsafe extern "C" fn(Handle, c_int) -> Status,
    pub gemm: GemmEx,
    _loaded: libloading::Library,
}

impl Library {
    /// Loads cuBLAS from the installation that compiles the kernels, or else from wherever the system finds it.
    pub(super) fn get() -> Result<&'static Self, String> {
        static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
            let root = cubecl::cuda::install::cuda_path();
            let target = format!("targets/{}-linux/lib", env::consts::ARCH);
            let folders = root.iter().flat_map(|root| ["lib64", "lib", &target].map(|lib| root.join(lib)));
            let mut paths = folders.chain([PathBuf::new()]).flat_map(|at| NAMES.map(|name| at.join(name)));
            paths.find_map(|path| Library::load(path).ok())
        });
        LIBRARY.as_ref().ok_or_else(|| format!("neither {} nor {} could be loaded", NAMES[0], NAMES[1]))
    }

    fn load(path: PathBuf) -> Result<Self, libloading::Error> {
        // SAFETY: the signatures are those of cublas_api.h, and the library stays loaded beside them.
        unsafe {
            let library = libloading::Library::new(path)?;
            Ok(Self {
                create: *library.get("cublasCreate_v2")?,
                destroy: *library.get("cublasDestroy_v2")?,
                set_stream: *library.get("cublasSetStream_v2")?,
                set_math_mode: *library.get("cublasSetMathMode")?,
                gemm: *library.get("cublasGemmEx")?,
                _loaded: library,
            })
        }
    }
}

pub(super) fn check(function: &str, status: Status) -> Result<(), String> {
    let name = match status {
        0 => return Ok(()),
        1 => "not initialized",
        3 => "out of memory",
        7 => "invalid value",
        8 => "architecture mismatch",
        13 => "execution failed",
        15 => "not supported",
        _ => "internal error",
    };
    Err(format!("{function} returned {status} ({name})"))
}
