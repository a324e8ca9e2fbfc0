//! SHA-256 checksums of files and bytes.

use std::io::{self, Read};

use digest_io::IoWrapper;
use sha2::{Digest, Sha256};

/// In lower-case hexadecimal.
pub fn sha256(mut content: impl Read) -> io::Result<String> {
    let mut hash = IoWrapper(Sha256::new());
    io::copy(&mut content, &mut hash).map(|_| hex::encode(hash.0.finalize()))
}
