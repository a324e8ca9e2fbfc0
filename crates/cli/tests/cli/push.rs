//! `tune export --push`, to the stand-in hub.

use serde_json::{Value, json};
use tooltune_testkit::{HubFault, WRITE_TOKEN, python};

use crate::sandbox::{Printed, RUN, Sandbox, assert_says, finish};

const GGUF: &str = "model-q8_0.gguf";

#[track_caller]
fn push(sandbox: &Sandbox, token: &str, flags: &str, status: i32) -> Printed {
    finish(sandbox.command(&format!("export --push {flags}")).env("HF_TOKEN", token), status)
}

fn uploads(sandbox: &Sandbox) -> usize {
    sandbox.hub.take_requests().iter().filter(|request| request.starts_with("PUT")).count()
}

#[test]
fn a_push_is_private_and_has_what_ollama_needs_and_nothing_stale() {
    let sandbox = Sandbox::with_trained_run();
    sandbox.write(&format!("{RUN}/export/README.md"), "My own notes.");
    sandbox.hub.fail("PUT", 2, HubFault::Status(503));
    let printed = push(&sandbox, WRITE_TOKEN, "me/tuned --json --set export.system=Hello.", 0);
    let report = &printed.stdout.parse::<Value>().unwrap()["push"];
    assert_eq!(report["private"], true);
    assert_eq!(report["ollama_run"], format!("ollama run hf.co/me/tuned:{GGUF}"));
    assert!(uploads(&sandbox) > 3, "it goes in parts");

    let files = sandbox.hub.files("me/tuned");
    assert!(files.keys().eq(["Modelfile", "README.md", GGUF, "params", "system", "template"]));
    let text = |name: &str| String::from_utf8(files[name].clone()).unwrap();
    assert!(files[GGUF] == sandbox.read(&format!("{RUN}/export/{GGUF}")));
    assert_eq!(text("Modelfile"), sandbox.text(&format!("{RUN}/export/Modelfile")));
    assert_says(&text("Modelfile"), &[&format!("TEMPLATE \"\"\"{}\"\"\"", text("template"))]);
    assert_says(&text("README.md"), &["LoRA adapters merged into"]);
    let params: Value = text("params").parse().unwrap();
    assert_eq!(
        (text("system"), &params["top_k"], &params["repeat_penalty"]),
        ("Hello.".into(), &json!(1), &json!(1))
    );

    push(&sandbox, WRITE_TOKEN, "me/tuned --set export.system=Hello.", 0);
    assert_eq!(uploads(&sandbox), 0, "the hub has the file");
    push(&sandbox, WRITE_TOKEN, "me/tuned", 0);
    assert!(!sandbox.hub.files("me/tuned").contains_key("system"));
}

#[test]
fn an_adapter_goes_alone_and_to_a_public_repository_only_when_asked() {
    let sandbox = Sandbox::with_small_run();
    let model = sandbox.write_model("model").display().to_string();
    sandbox.write("tune.toml", sandbox.text("tune.toml").replace("builtin:tiny-gemma3", &model));
    sandbox.ok("train");
    assert_says(
        &push(&sandbox, WRITE_TOKEN, "me/open --adapter-only --public", 0).stdout,
        &["which is public"],
    );
    let files = sandbox.hub.files("me/open");
    assert!(files.keys().eq(["README.md", "adapter_config.json", "adapter_model.safetensors"]));
    assert!(
        files["adapter_model.safetensors"]
            == sandbox.read(&format!("{RUN}/adapter/adapter_model.safetensors"))
    );
    assert!(files.values().all(|file| !String::from_utf8_lossy(file).contains(&model)));

    for (token, repo, message) in [
        (WRITE_TOKEN, "me/open", "add --public"),
        (WRITE_TOKEN, "../open", "owner/name"),
        ("", "me/new", "set HF_TOKEN"),
        ("reader", "me/new", "may write"),
        ("expired", "me/open --public", "401 (OAuth token has [the token])"),
    ] {
        assert_says(&push(&sandbox, token, repo, 1).stderr, &["nothing was pushed", message]);
    }
    assert!(sandbox.list(&format!("{RUN}/export")).is_empty(), "it is refused before any work");
    sandbox.hub.fail("PUT", 99, HubFault::Status(400));
    assert_says(&push(&sandbox, WRITE_TOKEN, "me/open --public", 1).stderr, &["nothing was pushed", "400"]);
    assert!(sandbox.hub.files("me/open") == files);
}

#[test]
#[ignore = "needs peers"]
fn huggingface_hub_reads_a_push_and_makes_the_same_requests_for_its_own() {
    let sandbox = Sandbox::with_trained_run();
    let routes = || {
        let requests = sandbox.hub.take_requests().into_iter().filter(|request| request.starts_with('P'));
        // Without the file's hash, or the repository's name.
        let route = |request: String| {
            Vec::from_iter(request.split('/').filter(|part| part.len() != 64))
                .join("/")
                .replace("copy", "tuned")
        };
        Vec::from_iter(requests.filter(|request| !request.ends_with("validate-yaml")).map(route))
    };
    push(&sandbox, WRITE_TOKEN, "me/tuned", 0);
    let (ours, home) = (routes(), sandbox.path("python").display().to_string());
    python("copy_repo.py", [&sandbox.hub.url(), WRITE_TOKEN, "me/tuned", "me/copy", &home]);
    assert_eq!(ours, routes());
    let mut files = sandbox.hub.files("me/tuned");
    files.get_mut(GGUF).unwrap().push(0);
    assert!(sandbox.hub.files("me/copy") == files);
}
