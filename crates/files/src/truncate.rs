use std::fs::File;
use std::io;
use std::path::Path;

/// Cuts a file that was opened at `path` for appending to its first `len` bytes.
pub fn truncate_appended(file: &File, path: &Path, len: u64) -> io::Result<()> {
    // Windows refuses through a handle that appends. Elsewhere the path may name another file by now.
    if cfg!(windows) { File::options().write(true).open(path)?.set_len(len) } else { file.set_len(len) }
}
