//! What MCP servers and Nushell have in common: they are other programs, and may never answer.

use std::env;
use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

/// What MCP's own SDKs pass on, and the locale, the time zone and the folder for temporary files.
const HARMLESS: &[&str] = if cfg!(windows) {
    &[
        "APPDATA",
        "HOMEDRIVE",
        "HOMEPATH",
        "LOCALAPPDATA",
        "PATH",
        "PATHEXT",
        "PROCESSOR_ARCHITECTURE",
        "SYSTEMDRIVE",
        "SYSTEMROOT",
        "TEMP",
        "USERNAME",
        "USERPROFILE",
    ]
} else {
    &["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"]
};

/// The variables that the user hands to tools, beyond the harmless ones.
#[derive(Clone, Default)]
pub struct Environment(pub Vec<(String, OsString)>);

impl Environment {
    /// With pipes for all three streams. The program is killed when its handle is dropped.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let harmless = HARMLESS.iter().filter_map(|&name| Some((name, env::var_os(name)?)));
        command.env_clear().envs(harmless).envs(self.0.clone());
        command
    }

    /// A program that fails may print the key that it was given. A short value is no key, and may be part of any word.
    pub(crate) fn hidden_in(&self, text: String) -> String {
        let secrets = self
            .0
            .iter()
            .filter_map(|(name, value)| Some((name, value.to_str().filter(|value| value.len() >= 8)?)));
        secrets.fold(text, |text, (name, value)| text.replace(value, &format!("${name}")))
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let late = |_| Err(format!("it did not answer within {} seconds", limit.as_secs_f32()));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}
