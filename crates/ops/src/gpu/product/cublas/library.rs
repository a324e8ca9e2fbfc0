//! The few functions of libcublas that we call, loaded at run time.

use std::{
    ffi::{c_int, c_void},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use crate::{
    Version,
    gpu::cuda::{
        load_failure,
        search::{PLACES, installations},
    },
};

const NAMES: [&str; 2] = if cfg!(windows) {
    ["cublas64_13.dll", "cublas64_12.dll"]
} else {
    ["libcublas.so.13", "libcublas.so.12"]
};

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
    _loaded: (libloading::Library, Option<libloading::Library>),
}

impl Library {
    /// The first cuBLAS that loads, of those that a driver for this CUDA can run.
    pub(super) fn get(driver: Version) -> Result<&'static Self, String> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        let names = if driver.0 >= 13 { &NAMES[..] } else { &NAMES[1..] };
        LIBRARY.get_or_init(|| Self::find(names)).as_ref().map_err(String::clone)
    }

    fn find(names: &[&str]) -> Result<Self, String> {
        let installed = installations().flat_map(|installation| installation.libraries(names));
        let mut first_failure = None;
        for path in installed.chain(names.iter().map(PathBuf::from)) {
            match Self::load(&path) {
                Ok(library) => return Ok(library),
                Err(_) if path.is_relative() => {}
                Err(error) => first_failure = first_failure.or(Some(load_failure(&path, &error))),
            }
        }
        Err(first_failure.unwrap_or_else(|| format!("{} was not found {PLACES}", names.join(" or "))))
    }

    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // The loader would prefer any cuBLASLt on LD_LIBRARY_PATH to the one beside cuBLAS, unless that is loaded.
        let name = path.file_name().unwrap_or_default().to_string_lossy().replace("cublas", "cublasLt");
        let sibling = Some(path.with_file_name(name)).filter(|path| path.is_absolute() && path.exists());
        // SAFETY: the signatures are those of cublas_api.h, and the libraries stay loaded beside them.
        unsafe {
            let sibling = sibling.map(|path| libloading::Library::new(path)).transpose()?;
            let library = libloading::Library::new(path)?;
            Ok(Self {
                create: *library.get("cublasCreate_v2")?,
                destroy: *library.get("cublasDestroy_v2")?,
                set_stream: *library.get("cublasSetStream_v2")?,
                set_math_mode: *library.get("cublasSetMathMode")?,
                gemm: *library.get("cublasGemmEx")?,
                _loaded: (library, sibling),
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
