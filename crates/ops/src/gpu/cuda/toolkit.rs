//! Choosing NVRTC, and the headers that go with it.

use std::{
    env, mem,
    path::{Path, PathBuf},
    sync::Mutex,
};

use cudarc::nvrtc::sys;
use libloading::Library;

use super::{
    GpuError, Version, alias,
    driver::{Found, OLDEST_CUDA},
    headers, load_failure,
    search::{Installation, PLACES, installations},
};

/// On Windows only CUDA 12's, which cudarc finds by its name once it is loaded. There, a library can have no alias.
const NVRTC_NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11"]
};

/// Leaves NVRTC and the headers where CubeCL will look for them, and gives NVRTC's version.
pub(super) fn load(card: &Found) -> Result<Version, GpuError> {
    static LOADED: Mutex<bool> = Mutex::new(false);
    let mut loaded = LOADED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !*loaded {
        let (nvrtc, own_headers) = choose(card)?;
        let found = own_headers.or_else(|| installations().find(has_headers));
        headers::expose(found.ok_or_else(|| {
            GpuError::new(format!("CUDA's header {} was not found {PLACES}.", headers::BF16), advice(card))
        })?)?;
        if !cfg!(windows) {
            name_for_cudarc(&nvrtc)?;
        }
        *loaded = true;
    }
    // SAFETY: it only loads NVRTC, whose initializers ask nothing of us.
    check(unsafe { sys::culib() }, card)
}

fn has_headers(installation: &&Installation) -> bool {
    installation.part_with(headers::BF16).is_some()
}

fn name_for_cudarc(nvrtc: &Path) -> Result<(), GpuError> {
    let Err(error) = alias::load("libnvrtc.so", nvrtc) else { return Ok(()) };
    // SAFETY: as in `load`. cudarc may yet find a library by its own names.
    if unsafe { sys::is_culib_present() } {
        return Ok(());
    }
    let (nvrtc, folder) = (nvrtc.display(), env::temp_dir());
    Err(GpuError::new(
        format!("To load {nvrtc}, a small library must be written to {} and run: {error}.", folder.display()),
        "Set TMPDIR to a folder that can be written, and is not mounted noexec.",
    ))
}

/// NVRTC's version. It may be asked only once [`load`] has succeeded.
pub(super) fn nvrtc_version() -> Option<Version> {
    // SAFETY: as in `load`.
    version_of(unsafe { sys::culib() })
}

/// The first NVRTC that suits the card, and its installation if that has headers. Those that do come first.
fn choose(card: &Found) -> Result<(PathBuf, Option<&'static Installation>), GpuError> {
    let whole = installations().filter(has_headers).flat_map(|installation| {
        installation.libraries(NVRTC_NAMES).map(move |path| (path, Some(installation)))
    });
    let others = installations().filter(|installation| !has_headers(installation));
    let alone = others.flat_map(|installation| installation.libraries(NVRTC_NAMES));
    let alone = NVRTC_NAMES.iter().map(PathBuf::from).chain(alone).map(|path| (path, None));

    let mut first_refusal = None;
    for (path, installation) in whole.chain(alone) {
        match open(&path, card) {
            Ok(true) => return Ok((path, installation)),
            Ok(false) => {}
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    Err(first_refusal.unwrap_or_else(|| {
        GpuError::new(format!("NVRTC, which compiles the kernels, was not found {PLACES}."), advice(card))
    }))
}

/// Gives `false` for a bare name that the loader does not know.
fn open(path: &Path, card: &Found) -> Result<bool, GpuError> {
    // SAFETY: NVRTC's initializers ask nothing of us.
    let library = match unsafe { Library::new(path) } {
        Ok(library) => library,
        Err(_) if path.is_relative() => return Ok(false),
        Err(error) => {
            return Err(GpuError::new(format!("{}.", load_failure(path, &error)), advice(card)));
        }
    };
    let verdict = check(&library, card);
    // It is not made to be unloaded.
    mem::forget(library);
    // NVRTC asks for this by name alone, and might not find it outside the loader's path.
    let builtins = path.with_file_name(match verdict? {
        Version(major, minor) if cfg!(windows) => format!("nvrtc-builtins64_{major}{minor}.dll"),
        version => format!("libnvrtc-builtins.so.{version}"),
    });
    // SAFETY: it holds only data.
    mem::forget(unsafe { Library::new(&builtins) });
    Ok(true)
}

fn check(nvrtc: &Library, card: &Found) -> Result<Version, GpuError> {
    let version =
        version_of(nvrtc).ok_or_else(|| GpuError::new("NVRTC does not tell its version.", advice(card)))?;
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

/// Names packages that this driver can run.
pub(super) fn advice(card: &Found) -> String {
    // CUDA 12 has no release 7, and ends at 9.
    let version = match card.driver.min(Version(12, 9)) {
        Version(12, 7) => Version(12, 6),
        version => version,
    };
    let parts: &[&str] =
        if cfg!(windows) { &["nvrtc", "runtime", "nvcc", "cccl"] } else { &["{nvrtc,runtime,nvcc,cccl}"] };
    let packages =
        String::from_iter(parts.iter().map(|part| format!("nvidia-cuda-{part}-cu12~={version}.0 ")));
    format!(
        "Install the CUDA toolkit {version}, or only the parts needed: `pip install {packages}\
         nvidia-cublas-cu12~={version}.0`. If they lie elsewhere, name the folder in CUDA_PATH."
    )
}
