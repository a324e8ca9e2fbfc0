//! An answer that Ollama ends because the model repeats one token, and how to tell that from a server's failure.
//!
//! Releases up to 0.33 just stop, and do not mark the answer as done. Later ones report an error.

use tooltune_chat::{Answer, Call, Flaw};

use crate::ClientError;

/// How many repeats of a token end an answer, in the releases that just stop.
const REPEATS: usize = 30;
const LONGEST_TOKEN: usize = 32;
const BROKE_OFF: &str = "its answer broke off";

/// Reads an answer that has no finish reason, as a loop or a failure. A loop inside a call leaves no text to find it
/// by, hence `is_known_loop`.
pub(crate) fn read(text: String, calls: Vec<Call>, is_known_loop: bool) -> Result<Answer, String> {
    let ends_in_repeats = |size: usize| {
        let tail = text.len().checked_sub(REPEATS * size).map(|start| &text.as_bytes()[start..]);
        tail.is_some_and(|tail| tail[size..] == tail[..tail.len() - size])
    };
    if is_known_loop || (1..=LONGEST_TOKEN).any(ends_in_repeats) {
        Ok(looped(text, calls))
    } else {
        Err(BROKE_OFF.into())
    }
}

pub(crate) fn broke_off(error: &ClientError) -> bool {
    matches!(error, ClientError::Failed { problem, .. } if problem == BROKE_OFF)
}

pub(crate) fn is_about_repeats(problem: &str) -> bool {
    problem.contains("token repeat limit reached")
}

/// Turns an error that reports a loop into the model's answer. Any other stays an error.
pub(crate) fn reported_loop(error: ClientError) -> Result<Answer, ClientError> {
    match error {
        ClientError::Failed { problem, .. } if is_about_repeats(&problem) => {
            Ok(looped(String::new(), Vec::new()))
        }
        other => Err(other),
    }
}

fn looped(text: String, calls: Vec<Call>) -> Answer {
    Answer::new(text, calls, Some(Flaw::Loop), true)
}
