//! A second name for a shared library, within this process.
//!
//! cudarc opens NVRTC by bare names, which reach only the loader's path and do not include NVRTC 13's. But
//! the loader first looks for a name among the libraries that it has loaded, and for a symbol in what a
//! library depends on. So an empty library of that name, which depends on the real one, stands for it.

use std::{error::Error, io::Write, mem, path::Path};

use libloading::Library;

pub(super) fn load(name: &str, library: &Path) -> Result<(), Box<dyn Error>> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&empty_elf(name.as_bytes(), library.as_os_str().as_encoded_bytes()))?;
    // SAFETY: it has no code, and what it depends on is loaded already.
    mem::forget(unsafe { Library::new(file.path()) }?);
    Ok(())
}

/// A 64-bit little-endian shared object: its header, three segments, the dynamic table, one blank symbol
/// and the strings.
fn empty_elf(soname: &[u8], needed: &[u8]) -> Vec<u8> {
    const SEGMENTS: u64 = 64;
    const DYNAMIC: u64 = SEGMENTS + 3 * 56;
    const SYMBOL: u64 = DYNAMIC + 7 * 16;
    const STRINGS: u64 = SYMBOL + 24;
    const READ_WRITE: u64 = 6 << 32;
    let strings = [b"\0", soname, b"\0", needed, b"\0"].concat();
    let size = STRINGS + strings.len() as u64;
    let machine: u64 = if cfg!(target_arch = "aarch64") { 183 } else { 62 };

    // Fields that are narrower than a word share one, the first in its lowest bits.
    let words: [&[u64]; 14] = [
        &[u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0],
        &[3 | machine << 16 | 1 << 32, 0, SEGMENTS, 0], // ET_DYN, version 1, no entry point or sections
        &[64 << 32 | 56 << 48, 3],                      // the sizes of the headers, and three segments
        &[1 | READ_WRITE, 0, 0, 0, size, size, 1 << 16], // PT_LOAD
        &[2 | READ_WRITE, DYNAMIC, DYNAMIC, DYNAMIC, SYMBOL - DYNAMIC, SYMBOL - DYNAMIC, 8], // PT_DYNAMIC
        &[0x6474_e551 | READ_WRITE, 0, 0, 0, 0, 0, 16], // PT_GNU_STACK: no executable stack
        &[14, 1],                                       // DT_SONAME
        &[1, soname.len() as u64 + 2],                  // DT_NEEDED
        &[5, STRINGS],                                  // DT_STRTAB
        &[10, strings.len() as u64],                    // DT_STRSZ
        &[6, SYMBOL],                                   // DT_SYMTAB
        &[11, 24],                                      // DT_SYMENT
        &[0, 0],                                        // DT_NULL
        &[0; 3],
    ];
    words.concat().into_iter().flat_map(u64::to_le_bytes).chain(strings).collect()
}
