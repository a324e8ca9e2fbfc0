//! Where CUDA's libraries and headers may be: toolkits, conda environments, and NVIDIA's pip packages.

use std::{
    env, fs, iter,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use cubecl::cuda::install::cuda_path;

/// For messages.
pub(in crate::gpu) const PLACES: &str =
    "under CUDA_PATH, in a toolkit, in the active conda or Python environment, or on the loader's path";
const PIP_12_PARTS: [&str; 5] = ["cuda_nvrtc", "cuda_runtime", "cuda_nvcc", "cuda_cccl", "cublas"];
const LIBRARY_FOLDERS: &[&str] = if cfg!(windows) { &["bin"] } else { &["lib64", "lib"] };

/// Folders that belong together, each with its own libraries and `include`.
pub(in crate::gpu) struct Installation {
    pub parts: Vec<PathBuf>,
}

impl Installation {
    /// The files that it has of these names.
    pub fn libraries<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = PathBuf> + 'a {
        let folders = self.parts.iter().flat_map(|part| LIBRARY_FOLDERS.iter().map(|name| part.join(name)));
        folders
            .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
            .filter(|path| path.exists())
    }

    /// The part whose `include` has `header`.
    pub fn part_with(&self, header: &str) -> Option<&Path> {
        self.parts.iter().map(PathBuf::as_path).find(|part| part.join("include").join(header).is_file())
    }
}

/// In the order of preference. Python is started only if the iterator is taken that far.
pub(in crate::gpu) fn installations() -> impl Iterator<Item = &'static Installation> {
    // Read once, since `CUDA_PATH` is later pointed at the headers that were chosen.
    static NAMED: LazyLock<Vec<Installation>> = LazyLock::new(|| under(named_roots()));
    static PYTHONS: LazyLock<Vec<Installation>> = LazyLock::new(|| under(python_roots()));
    NAMED.iter().chain(iter::once_with(|| PYTHONS.iter()).flatten())
}

/// `CUDA_PATH` or else the system's toolkit, the active environments, and the one that the binary lies in.
fn named_roots() -> Vec<PathBuf> {
    let variables = ["CUDA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let own = env::current_exe().ok().and_then(|binary| Some(binary.parent()?.parent()?.to_owned()));
    let prefixes = cuda_path().into_iter().chain(variables.map(PathBuf::from)).chain(own);
    // An empty variable must not stand for the working directory.
    let prefixes = prefixes.filter_map(|prefix| std::path::absolute(prefix).ok());
    prefixes.flat_map(|prefix| iter::once(prefix.clone()).chain(site_packages(&prefix))).collect()
}

/// Where the Python on `PATH` imports from, and the user site of any Python.
fn python_roots() -> Vec<PathBuf> {
    let mut python = Command::new(if cfg!(windows) { "python" } else { "python3" });
    python.args(["-c", r"import sys; print(*sys.path, sep='\n')"]).stdin(Stdio::null());
    let listed = python.output().map(|output| output.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let user = env::home_dir().map(|home| site_packages(&home.join(".local"))).unwrap_or_default();
    listed.lines().map(PathBuf::from).chain(user).filter(|folder| folder.is_absolute()).collect()
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    if cfg!(windows) {
        return vec![prefix.join("Lib").join("site-packages")];
    }
    let entries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    let mut folders = Vec::from_iter(pythons.map(|python| python.path().join("site-packages")));
    folders.sort();
    folders
}

/// A root may be a toolkit, a conda environment, or a folder of pip's packages or the `nvidia` in it.
fn under(roots: Vec<PathBuf>) -> Vec<Installation> {
    let conda_folder = match (env::consts::OS, env::consts::ARCH) {
        ("windows", _) => "Library",
        (_, "aarch64") => "targets/sbsa-linux",
        _ => "targets/x86_64-linux",
    };
    let mut layouts = Vec::new();
    for root in roots {
        layouts.push(vec![root.clone(), root.join(conda_folder)]);
        for nvidia in [root.join("nvidia"), root] {
            layouts.push(vec![nvidia.join("cu13")]);
            layouts.push(PIP_12_PARTS.map(|part| nvidia.join(part)).into());
        }
    }
    layouts.retain(|parts| parts.iter().any(|part| part.is_dir()));
    layouts.into_iter().map(|parts| Installation { parts }).collect()
}
