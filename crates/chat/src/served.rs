//! Judges an answer that came through a server, whose prompt format is not known.

use crate::{Answer, Call, Flaw, Format, Tool};

impl Answer {
    /// An answer in which a server has already looked for calls.
    pub fn served(text: String, calls: Vec<Call>, cut_off: bool, tools: &[Tool]) -> Self {
        let is_spelled = |format: &Format| format.call_markers().iter().any(|marker| text.contains(marker));
        let read = match Format::ALL.into_iter().find(is_spelled) {
            Some(format) => format.parse(&text, cut_off, tools),
            None => Self::from_tagged_text(&text, cut_off, tools),
        };
        let flaw = match read.flaw {
            None if !read.calls.is_empty() => Some(Flaw::UnparsedCall),
            _ if calls.iter().any(|call| call.name.is_empty()) => Some(Flaw::BadCall),
            flaw => flaw.filter(|_| calls.is_empty()),
        };
        Self::new(text, calls, flaw, cut_off)
    }
}
