//! Child processes for MCP servers and Nushell: their environment, and time-outs.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

/// The variables that every child inherits: those that MCP's SDKs pass on, the locale, time zone and temp folder.
const INHERITED: &[&str] = if cfg!(windows) {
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

/// The variables that the user passes to tools, beyond those that every child inherits.
#[derive(Clone, Default)]
pub struct Environment(pub Vec<(String, OsString)>);

impl Environment {
    /// A command with all three streams piped. The program is killed when its handle is dropped.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(executable(program));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let inherited = INHERITED.iter().filter_map(|&name| Some((name, env::var_os(name)?)));
        command.env_clear().envs(inherited).envs(self.0.clone());
        command
    }

    /// Redacts the variables' values from a program's output. Short values stay: they may be part of any word.
    pub(crate) fn redact(&self, text: String) -> String {
        let secrets = self
            .0
            .iter()
            .filter_map(|(name, value)| Some((name, value.to_str().filter(|value| value.len() >= 8)?)));
        secrets.fold(text, |text, (name, value)| text.replace(value, &format!("${name}")))
    }
}

/// Windows looks only for `.exe` files, while `npx` and its like are `.cmd` files.
pub(crate) fn executable(program: &str) -> PathBuf {
    #[cfg(windows)]
    if let Ok(path) = which::which(program) {
        return path;
    }
    program.into()
}

pub(crate) async fn with_timeout<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let late = |_| Err(format!("it did not answer within {} seconds", limit.as_secs_f32()));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}
