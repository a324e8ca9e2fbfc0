//! Putting CUDA's headers where CubeCL looks for them, which is only `$CUDA_PATH/include`.

#[cfg(unix)]
use std::os::unix::fs::symlink as link;
use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::PathBuf,
};

use cubecl::cuda::install::cuda_path;

use super::{GpuError, search::Installation};

/// The only header that our kernels include.
pub(super) const BF16: &str = "cuda_bf16.h";
/// burn's matmul needs this too. It is in a package that PyTorch does not install.
pub(super) const WMMA: &str = "crt/mma.h";

pub(super) fn expose(installation: &Installation) -> Result<(), GpuError> {
    let whole = match [BF16, WMMA].map(|header| installation.part_with(header)) {
        [Some(part), wmma] if wmma.is_none_or(|other| other == part) => part.to_owned(),
        _ => link_together(&installation.parts).map_err(|error| {
            GpuError::new(
                format!("CUDA's headers cannot be gathered in the cache folder: {error}."),
                "Set XDG_CACHE_HOME to a folder that can be written.",
            )
        })?,
    };
    if Some(&whole) != cuda_path().as_ref() {
        // SAFETY: Rust's own readers take a lock. For C's, libc either swaps one pointer or, as this is the first
        // variable that the process adds, copies the list. It frees nothing.
        unsafe { env::set_var("CUDA_PATH", whole) };
    }
    Ok(())
}

/// Whether [`expose`] has put `header` within the compiler's reach.
pub(super) fn is_exposed(header: &str) -> bool {
    cuda_path().is_some_and(|root| root.join("include").join(header).is_file())
}

fn link_together(parts: &[PathBuf]) -> io::Result<PathBuf> {
    let folders = Vec::from_iter(parts.iter().filter_map(|part| part.join("include").canonicalize().ok()));
    let mut name = DefaultHasher::new();
    folders.hash(&mut name);
    let cache = tooltune_files::cache_dir().map_err(io::Error::other)?;
    let whole = cache.join(format!("cuda-{:016x}", name.finish()));
    let include = whole.join("include");
    fs::create_dir_all(&include)?;
    for folder in folders {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match link(entry.path(), include.join(entry.file_name())) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
    }
    Ok(whole)
}

/// A copy, since on Windows a symbolic link takes a privilege.
#[cfg(windows)]
fn link(from: PathBuf, to: PathBuf) -> io::Result<()> {
    if from.is_dir() {
        return fs::read_dir(&from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            link(from.join(&name), to.join(&name))
        });
    }
    let header = fs::read(from)?;
    // The package may have been upgraded in place.
    if fs::read(&to).is_ok_and(|copy| copy == header) {
        return Ok(());
    }
    tooltune_files::write_file(&to, &header).map_err(io::Error::other)
}
