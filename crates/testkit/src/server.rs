//! A peer's HTTP server on a free loopback port, which ends with the test that started it.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// The time-out for a start or a request. It is long enough for a busy machine, and only turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A shell script that execs the server, and leaves a watcher to terminate it once standard input closes. That happens
/// even when the test process is killed, and SIGTERM lets Ollama end its own child processes.
const UNTIL_STDIN_CLOSES: &str = r#"exec 3<&0; (read -r _ <&3; kill $$) & exec "$@" </dev/null 3<&-"#;

pub(crate) struct Server {
    child: Child,
    agent: ureq::Agent,
    pub(crate) address: SocketAddr,
    scratch: TempDir,
}

impl Server {
    /// Starts `program`, which `configure` tells its address and scratch folder, and waits for
    /// `ready_path` to answer.
    pub(crate) fn start(
        program: &Path,
        ready_path: &str,
        configure: impl FnOnce(&mut Command, SocketAddr, &Path),
    ) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let log = File::create(scratch.path().join("log")).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", UNTIL_STDIN_CLOSES, "sh"]).arg(program).env("HOME", scratch.path());
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        configure(&mut command, address, scratch.path());
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .build()
            .into();
        let mut server = Self { child: command.spawn().unwrap(), agent, address, scratch };

        let (url, started) = (server.url(ready_path), Instant::now());
        while !server.agent.get(&url).call().is_ok_and(|response| response.status().is_success()) {
            let hopeful = server.child.try_wait().unwrap().is_none() && started.elapsed() < TIMEOUT;
            assert!(hopeful, "{} did not start:\n{}", program.display(), server.log());
            sleep(Duration::from_millis(50));
        }
        server
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch().join("log")).unwrap()).into_owned()
    }

    pub(crate) fn try_post(&self, path: &str, body: &Value) -> Result<Value, String> {
        let sent = self.agent.post(self.url(path)).send_json(body);
        let mut response = sent.unwrap_or_else(|error| panic!("POST {path}: {error}\n{}", self.log()));
        if response.status().is_success() {
            Ok(response.body_mut().read_json().unwrap())
        } else {
            Err(response.body_mut().read_to_string().unwrap())
        }
    }

    pub(crate) fn post(&self, path: &str, body: &Value) -> Value {
        self.try_post(path, body).unwrap_or_else(|refusal| panic!("POST {path}: {refusal}\n{}", self.log()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
