//! Finding NVRTC and CUDA's headers: in a toolkit, a conda environment, or NVIDIA's pip packages.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    io, mem,
    path::{Path, PathBuf},
    sync::Mutex,
};

use cubecl::cuda::install::cuda_path;
use cudarc::nvrtc::sys;
use libloading::Library;

use super::{
    GpuError, Version, alias,
    driver::{Found, OLDEST_CUDA},
};

const NVRTC_NAMES: [&str; 3] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11"];
/// One header from each package that our kernels' headers come from.
const HEADERS: [&str; 2] = ["cuda_bf16.h", "crt/mma.h"];
const PIP_12_PARTS: [&str; 5] = ["cuda_nvrtc", "cuda_runtime", "cuda_nvcc", "cuda_cccl", "cublas"];

/// Folders that together are one installation, each with its own `lib` and `include`.
type Parts = Vec<PathBuf>;

/// Leaves NVRTC and the headers where CubeCL will look for them, and gives NVRTC's version.
pub(super) fn load(card: &Found) -> Result<Version, GpuError> {
    static LOADED: Mutex<bool> = Mutex::new(false);
    let mut loaded = LOADED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !*loaded {
        let root = cuda_path();
        let (nvrtc, parts) = choose(root.as_deref(), card)?;
        gather_headers(root.as_deref(), &parts, card)?;
        // If this fails, cudarc may yet find a library by its own names, which is checked below.
        let _ = alias::load("libnvrtc.so", &nvrtc);
        *loaded = true;
    }
    // SAFETY: it only loads NVRTC, whose initializers ask nothing of us.
    let nvrtc = unsafe { sys::is_culib_present().then(|| sys::culib()) };
    check(nvrtc.ok_or_else(|| no_nvrtc(card))?, card)
}

/// NVRTC's version. It may be asked only once [`load`] has succeeded.
pub(super) fn nvrtc_version() -> Option<Version> {
    // SAFETY: as in `load`.
    version_of(unsafe { sys::culib() })
}

/// The first NVRTC that suits the card, and the installation whose headers go with it.
fn choose(root: Option<&Path>, card: &Found) -> Result<(PathBuf, Parts), GpuError> {
    let installations = root.map(installations).unwrap_or_default();
    let under_root = installations.iter().flat_map(|parts| {
        let folders = parts.iter().flat_map(|part| [part.join("lib64"), part.join("lib")]);
        folders.flat_map(|folder| NVRTC_NAMES.map(|name| folder.join(name))).map(|path| (path, parts.clone()))
    });
    let system = NVRTC_NAMES.map(|name| (name.into(), installations.first().cloned().unwrap_or_default()));

    let mut first_refusal = None;
    for (path, parts) in under_root.chain(system) {
        // SAFETY: NVRTC's initializers ask nothing of us.
        let Ok(library) = (unsafe { Library::new(&path) }) else { continue };
        let verdict = check(&library, card);
        // It is not made to be unloaded.
        mem::forget(library);
        match verdict {
            Ok(version) => {
                // NVRTC 13 asks for this by name alone, and would not find it outside the loader's path.
                let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{version}"));
                // SAFETY: it holds only data.
                mem::forget(unsafe { Library::new(&builtins) });
                return Ok((path, parts));
            }
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    Err(first_refusal.unwrap_or_else(|| no_nvrtc(card)))
}

/// `root` may be a toolkit, a conda environment, or pip's target folder or the `nvidia` in it.
fn installations(root: &Path) -> Vec<Parts> {
    let target = if cfg!(target_arch = "aarch64") { "targets/sbsa-linux" } else { "targets/x86_64-linux" };
    let mut found = vec![vec![root.to_owned(), root.join(target)]];
    for nvidia in [root.to_owned(), root.join("nvidia")] {
        found.push(vec![nvidia.join("cu13")]);
        found.push(PIP_12_PARTS.map(|part| nvidia.join(part)).into());
    }
    found
}

fn check(nvrtc: &Library, card: &Found) -> Result<Version, GpuError> {
    let version = version_of(nvrtc).ok_or_else(|| no_nvrtc(card))?;
    let Found { name, capability, driver, .. } = card;
    if version > *driver {
        return Err(GpuError::new(
            format!("NVIDIA's driver runs CUDA up to {driver}, which is too old for NVRTC {version}."),
            format!("Update the driver, or take an older NVRTC. {}", advice(card)),
        ));
    }
    let architecture = (capability.0 * 10 + capability.1) as i32;
    if version < OLDEST_CUDA || !architectures(nvrtc).is_some_and(|known| known.contains(&architecture)) {
        return Err(GpuError::new(
            format!("NVRTC {version} is too old for {name}, of compute capability {capability}."),
            advice(card),
        ));
    }
    Ok(version)
}

fn version_of(nvrtc: &Library) -> Option<Version> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this is the function's signature in nvrtc.h.
    let status = unsafe {
        nvrtc.get::<unsafe extern "C" fn(&mut u32, &mut u32) -> i32>("nvrtcVersion").ok()?(
            &mut major, &mut minor,
        )
    };
    (status == 0).then_some(Version(major, minor))
}

fn architectures(nvrtc: &Library) -> Option<Vec<i32>> {
    type Query = unsafe extern "C" fn(*mut i32) -> i32;
    let mut count = 0;
    // SAFETY: these are the functions' signatures in nvrtc.h. The second writes as many as the first counts.
    unsafe {
        nvrtc.get::<Query>("nvrtcGetNumSupportedArchs").ok()?(&mut count);
        let mut known = vec![0; count as usize];
        (nvrtc.get::<Query>("nvrtcGetSupportedArchs").ok()?(known.as_mut_ptr()) == 0).then_some(known)
    }
}

/// CubeCL reads only `$CUDA_PATH/include`, so `CUDA_PATH` is pointed at a folder where that has them all.
fn gather_headers(root: Option<&Path>, parts: &Parts, card: &Found) -> Result<(), GpuError> {
    let has = |part: &Path, header: &str| part.join("include").join(header).is_file();
    if let Some(missing) = HEADERS.iter().find(|header| !parts.iter().any(|part| has(part, header))) {
        return Err(GpuError::new(
            format!("CUDA's header {missing} was not found{}.", place()),
            advice(card),
        ));
    }
    let whole = match parts.iter().find(|part| HEADERS.iter().all(|header| has(part, header))) {
        Some(part) => part.clone(),
        None => link_together(parts).map_err(|error| {
            GpuError::new(
                format!("CUDA's headers cannot be gathered in the cache folder: {error}."),
                "Set XDG_CACHE_HOME to a folder that can be written.",
            )
        })?,
    };
    if Some(whole.as_path()) != root {
        // SAFETY: Rust's own readers take a lock. For C's, the variable is set already wherever the headers
        // can be in a subfolder, so libc only swaps one pointer, and it frees no old value.
        unsafe { env::set_var("CUDA_PATH", whole) };
    }
    Ok(())
}

fn link_together(parts: &Parts) -> io::Result<PathBuf> {
    let parts: Parts = parts.iter().filter_map(|part| part.canonicalize().ok()).collect();
    let mut name = DefaultHasher::new();
    parts.hash(&mut name);
    let cache = tooltune_files::cache_dir().map_err(io::Error::other)?;
    let whole = cache.join(format!("cuda-{:016x}", name.finish()));
    for kind in ["include", "lib"] {
        fs::create_dir_all(whole.join(kind))?;
        for entry in parts.iter().filter_map(|part| fs::read_dir(part.join(kind)).ok()).flatten() {
            let entry = entry?;
            match std::os::unix::fs::symlink(entry.path(), whole.join(kind).join(entry.file_name())) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
    }
    Ok(whole)
}

fn no_nvrtc(card: &Found) -> GpuError {
    GpuError::new(format!("NVRTC, which compiles the kernels, was not found{}.", place()), advice(card))
}

fn place() -> String {
    cuda_path().map(|root| format!(" under {}", root.display())).unwrap_or_default()
}

/// Names packages that this driver can run.
fn advice(card: &Found) -> String {
    // CUDA 12 has no release 7, and ends at 9.
    let version = match card.driver.min(Version(12, 9)) {
        Version(12, 7) => Version(12, 6),
        version => version,
    };
    format!(
        "Install the CUDA toolkit {version}, or only the parts needed: \
         `pip install --target ~/cuda nvidia-cuda-{{nvrtc,runtime,nvcc,cccl}}-cu12~={version}.0 \
         nvidia-cublas-cu12~={version}.0`, then `export CUDA_PATH=~/cuda`."
    )
}
