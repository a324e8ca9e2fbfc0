//! Reads JSON as a chat model gives it: in a Markdown code block, with prose around it.

use std::io::{self, BufRead, Read};

use super::MAX_ROW_BYTES;

const FENCE: &[u8] = b"```";

fn opens_json(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start().first(), Some(b'{' | b'['))
}

/// The content of the first code block, if its fence comes before any JSON.
pub(super) fn first_block(head: &str) -> Option<&str> {
    let mut offset = 0;
    for line in head.split_inclusive('\n').take_while(|line| !opens_json(line.as_bytes())) {
        offset += line.len();
        if line.trim_start().as_bytes().starts_with(FENCE) {
            return head[offset..].split("```").next();
        }
    }
    None
}

/// Blanks the fences and the prose outside them, so that lines keep their numbers.
pub(super) struct Unfenced<R> {
    text: R,
    is_inside: bool,
    line: io::Cursor<Vec<u8>>,
}

impl<R> Unfenced<R> {
    pub fn new(text: R) -> Self {
        Self { text, is_inside: false, line: io::Cursor::default() }
    }
}

impl<R: BufRead> Read for Unfenced<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            self.text.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut line)?;
            let is_fence = line.trim_ascii_start().starts_with(FENCE);
            self.is_inside ^= is_fence;
            let is_prose = !line.is_empty() && !self.is_inside && !opens_json(&line);
            self.line = io::Cursor::new(if is_fence || is_prose { b"\n".into() } else { line });
        }
        self.line.read(bytes)
    }
}
