//! Where `scripts/install-peers` puts things, and the Python that it installs.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

const PYTHON: &str = "python/bin/python";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate lies in crates/")
}

pub fn peers_root() -> PathBuf {
    env::var_os("TUNE_PEERS").map(PathBuf::from).unwrap_or_else(|| {
        env::home_dir().expect("neither TUNE_PEERS nor HOME is set").join(".cache/tooltune-peers")
    })
}

/// An installed file or folder, such as `llama.cpp/bin/llama-quantize`.
pub(crate) fn peer(relative: &str) -> PathBuf {
    let path = peers_root().join(relative);
    assert!(path.exists(), "{} is missing: run scripts/install-peers", path.display());
    path
}

/// The folder of HuggingFaceTB/SmolLM2-135M-Instruct.
pub fn smollm2() -> PathBuf {
    peer("smollm2")
}

/// The path of Gemma 3's real `tokenizer.json`.
pub fn gemma_tokenizer() -> PathBuf {
    peer("gemma-tokenizer/tokenizer.json")
}

/// The path of Llama 3.1's real `tokenizer.json`.
pub fn llama3_tokenizer() -> PathBuf {
    peer("llama3-tokenizer/tokenizer.json")
}

/// The path of Qwen 3's real `tokenizer.json`.
pub fn qwen_tokenizer() -> PathBuf {
    peer("qwen-tokenizer/tokenizer.json")
}

/// The Nushell executable.
pub fn nushell() -> PathBuf {
    peer("nushell/bin/nu")
}

/// The script of MCP's reference filesystem server, for `node`.
pub fn mcp_filesystem_server() -> PathBuf {
    peer("mcp/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js")
}

/// A folder of other people's OpenAPI documents, by version and format.
pub fn openapi_examples() -> PathBuf {
    peer("openapi/node_modules/@readme/oas-examples")
}

/// NVIDIA's pip packages of NVRTC and the headers.
pub fn cuda_packages() -> PathBuf {
    peer("cuda")
}

pub fn nvdisasm() -> PathBuf {
    peer("nvdisasm/nvidia/cu13/bin/nvdisasm")
}

/// NVRTC 13 with only the headers that PyTorch installs.
pub fn cuda_13_packages() -> PathBuf {
    peer("cuda-13")
}

/// The folder of real tool-calling data that `TUNE_TEST_DATA` names.
pub fn shared_data() -> PathBuf {
    let folder =
        PathBuf::from(env::var_os("TUNE_TEST_DATA").expect("set TUNE_TEST_DATA: see docs/testing.md"));
    assert!(folder.is_dir(), "TUNE_TEST_DATA names {}, which is not a folder", folder.display());
    folder
}

/// The command line of a stdio server with a tool `add`, on this version of MCP's Python SDK.
pub fn mcp_python_server(version: &str, seconds_to_start: u32) -> String {
    let (sdk, python) = (peer(&format!("mcp-python-{version}")), peer(PYTHON));
    let script = script("mcp_server.py");
    format!(
        "/usr/bin/env PYTHONPATH='{}' '{}' '{}' {seconds_to_start}",
        sdk.display(),
        python.display(),
        script.display()
    )
}

/// Runs `scripts/peers/SCRIPT` in the peers' Python, offline, and returns its standard output.
pub fn python(script: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    stdout_of(python_command(script).args(args))
}

/// As [`python`], with the packages of a peer's own folder, such as `transformers-4`, before the main ones.
pub fn python_with(
    packages: &str,
    script: &str,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> String {
    stdout_of(python_command(script).args(args).env("PYTHONPATH", peer(packages)))
}

fn python_command(name: &str) -> Command {
    let mut command = Command::new(peer(PYTHON));
    command.arg(script(name)).env("HF_HUB_OFFLINE", "1").env("PYTHONUTF8", "1");
    // Tests run side by side, and OpenMP's threads spin when they outnumber the cores.
    command.env("OMP_NUM_THREADS", "1").env("MKL_NUM_THREADS", "1");
    command
}

/// The prompts that `@huggingface/jinja`, LM Studio's engine, makes of these requests.
pub fn render_in_javascript(template: &str, requests: &[Value]) -> Vec<String> {
    let job = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&job, json!({"template": template, "requests": requests}).to_string()).unwrap();
    let mut node = Command::new("node");
    node.arg(script("render_jinja.cjs")).arg(job.path()).env("NODE_PATH", peer("jinja/node_modules"));
    serde_json::from_str(&stdout_of(&mut node)).unwrap()
}

fn script(name: &str) -> PathBuf {
    repository().join("scripts/peers").join(name)
}

/// Runs a command to its end and returns its standard output. Panics with all that it printed if it fails.
pub(crate) fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}\n{stderr}", output.status);
    stdout.into_owned()
}
