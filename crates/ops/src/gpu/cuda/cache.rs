//! CubeCL's settings, chiefly its cache of compiled kernels.

use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig, streaming::StreamPolicy},
    records::RecordLevel,
};

use super::Version;

/// Takes the place of any `cubecl.toml` around the working directory. Only a process's first call counts.
pub(super) fn configure(nvrtc: Version) {
    let mut config = CubeClRuntimeConfig::default();
    let folder = tooltune_files::cache_dir().ok().map(|folder| folder.join("kernels"));
    // CubeCL keys a kernel by its name, the architecture and the binary's build id. A linker need not write
    // that id, and then a new build would be served the old one's kernels.
    config.compilation.cache = folder.is_some() && buildid::build_id().is_some();
    config.environment.path = folder.map_or(CacheConfig::Global, CacheConfig::Directory);
    // The key leaves out the compiler, whose output an older driver may be unable to load.
    config.environment.name = format!("nvrtc-{nvrtc}");
    config.environment.records.level = RecordLevel::Off;
    // By default each thread gets a stream, and with it a pool of memory that no other can use.
    config.streaming.policy = StreamPolicy::Single;
    CubeClRuntimeConfig::try_set(config.override_from_env());
}
