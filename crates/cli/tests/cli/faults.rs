//! A disk that fills, a kill in the middle of a write, and a hub that fails.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use tooltune_testkit::{HubFault, ScriptedServer};

use crate::sandbox::{RUN, Sandbox, TUNE, assert_says, finish};

const COMMANDS: [&str; 3] = ["prepare", "train", "export --gguf --safetensors"];
const RESULTS: [&str; 4] = [
    "adapter/adapter_model.safetensors",
    "export/model-q8_0.gguf",
    "export/Modelfile",
    "export/merged/model.safetensors",
];

fn with_own_model() -> Sandbox {
    let sandbox = Sandbox::with_small_run();
    sandbox.write_model("model");
    sandbox.write(
        "tune.toml",
        sandbox.text("tune.toml").replace("builtin:tiny-gemma3", "model").replace("epochs = 3", "epochs = 1"),
    );
    sandbox
}

/// A write past `blocks` of 512 bytes fails, as on a full disk, or else kills the process there.
pub fn with_file_limit(sandbox: &Sandbox, line: &str, blocks: usize, kills: bool) -> Output {
    let mut shell = Command::new("sh");
    let trap = if kills { "" } else { "trap '' XFSZ;" };
    shell.args(["-c", &format!("{trap} ulimit -c 0; ulimit -f {blocks}; exec \"$@\""), "sh", TUNE]);
    sandbox.confine(shell, line).output().unwrap()
}

/// The text of every file below `dir`, after its path.
fn contents(dir: &Path) -> String {
    let of = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => contents(&path),
        path => format!("{}\n{}", path.display(), String::from_utf8_lossy(&fs::read(&path).unwrap())),
    };
    fs::read_dir(dir).unwrap().map(of).collect()
}

#[test]
fn after_a_full_disk_or_a_kill_at_any_size_the_same_commands_end_as_if_unbroken() {
    let results = |sandbox: &Sandbox| RESULTS.map(|name| sandbox.read(&format!("{RUN}/{name}")));
    let unbroken = with_own_model();
    COMMANDS.iter().for_each(|line| drop(unbroken.ok(line)));
    for kills in [false, true] {
        let sandbox = with_own_model();
        for line in COMMANDS {
            let sizes = std::iter::successors(Some(0), |blocks| Some(2 * blocks + 1));
            let attempts = sizes.take(20).map(|blocks| with_file_limit(&sandbox, line, blocks, kills));
            let failures = Vec::from_iter(attempts.take_while(|output| !output.status.success()));
            assert!((3..20).contains(&failures.len()), "{line} failed {} times", failures.len());
            for Output { status, stderr, .. } in failures {
                let said = String::from_utf8(stderr).unwrap();
                assert_eq!(status.code(), (!kills).then_some(1), "{line}: {said}");
                assert!(
                    kills || said.matches("error: ").count() == 1 && said.contains("too large"),
                    "{line}: {said}"
                );
            }
        }
        assert!(!with_file_limit(&sandbox, COMMANDS[2], 100, kills).status.success());
        assert!(results(&sandbox) == results(&unbroken));
        sandbox.ok(COMMANDS[2]);
        assert_eq!(sandbox.list(&format!("{RUN}/export")), unbroken.list(&format!("{RUN}/export")));
        assert_eq!(sandbox.list("datasets/prepared"), unbroken.list("datasets/prepared"));
    }
}

#[test]
fn a_failing_hub_is_waited_out_or_named_and_spoils_nothing() {
    use HubFault::*;
    let (listing, file, size) = ("GET /api", "GET /acme", "HEAD /acme");
    for (request, times, fault, words) in [
        (listing, 2, Status(429), ""),
        (size, 2, Status(500), ""),
        (file, 2, Status(500), ""),
        (file, 2, BreakOff, ""),
        (listing, 99, Status(401), "set HF_TOKEN"),
        (listing, 99, Status(404), "check the spelling"),
        (listing, 99, Status(429), "wait five minutes"),
        (listing, 99, Status(500), "could not supply it"),
        (file, 99, BreakOff, "broke off"),
        (listing, 1, Stall, "sent nothing"),
        (size, 1, Stall, "sent nothing"),
        (file, 1, Stall, "sent nothing"),
    ] {
        let (sandbox, line) = (Sandbox::with_small_run(), "prepare --set model.id=acme/tiny");
        sandbox.hub.add_model("acme/tiny", &sandbox.write_model("upload"));
        sandbox.hub.fail(request, times, fault);
        let seconds = if matches!(fault, Stall) { "2" } else { "60" };
        let printed = finish(
            sandbox.command(line).env("HF_HUB_DOWNLOAD_TIMEOUT", seconds),
            i32::from(!words.is_empty()),
        );
        assert_says(&printed.stderr, &[words]);
        sandbox.hub.fail(request, 0, fault);
        sandbox.ok(line);
    }
}

#[test]
fn tokens_and_keys_reach_only_their_hosts_and_are_never_written() {
    let sandbox = Sandbox::with_small_run();
    sandbox.hub.add_model("acme/tiny", &sandbox.write_model("upload"));
    sandbox.hub.gate("acme/tiny", "secret-hub");
    let answer = r#"{"choices": [{"message": {"content": "la"}, "finish_reason": "stop"}], "done": true}"#;
    let server = ScriptedServer::start(move |number, _| {
        if number < 4 { (200, answer.into()) } else { (401, "secret-api is wrong".into()) }
    });
    let (openai, ollama) = (
        format!("eval --openai m --url {}", server.url()),
        format!("eval --ollama m --url {}", server.url()),
    );

    let mut printed = String::new();
    for (line, status) in
        [("run --set model.id=acme/tiny", 0), (&openai, 0), (&ollama, 0), (&openai, 1), ("doctor --quick", 0)]
    {
        let output = finish(
            sandbox.command(line).env("HF_TOKEN", "secret-hub").env("OPENAI_API_KEY", "secret-api"),
            status,
        );
        printed.extend([output.stdout, output.stderr]);
    }
    let sent = Vec::from_iter(server.posts().into_iter().map(|post| post.authorization.unwrap_or_default()));
    assert_eq!(sent, ["Bearer secret-api", "Bearer secret-api", "", "", "Bearer secret-api"]);
    assert!(!(printed + &contents(&sandbox.path(""))).contains("secret-"));
}
