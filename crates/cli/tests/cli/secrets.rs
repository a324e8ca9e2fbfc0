//! What tools, cards, reports and errors get to know of the user's machine.

use serde_json::json;
use tooltune_testkit::{ScriptedServer, nushell};

use crate::sandbox::{Sandbox, assert_says, finish};

#[test]
fn what_is_passed_on_holds_no_url_and_no_absolute_path() {
    let (sandbox, server) = (Sandbox::with_small_run(), ScriptedServer::parrot());
    sandbox.write_model("private/base");
    sandbox.write("private/system.md", "Be brief.");
    sandbox.write("private/data/rows.jsonl", sandbox.text("rows.jsonl") + "{}\n");
    let private = sandbox.path("private").display().to_string();
    let run = format!("--set train.out={private}/run");
    sandbox.ok(&format!(
        "run {run} --set model.id={private}/base --set data.sources={private}/data/ --set train.epochs=1"
    ));
    sandbox.write(
        "private/suite.jsonl",
        json!({"request": "Go", "tool": "f", "tools": [{"name": "f"}]}).to_string(),
    );
    let eval = format!("eval {run} --suite {private}/suite.jsonl --system {private}/system.md");
    let served = format!("{eval} --openai {private}/model.gguf --url {}/private-key", server.url());
    for line in [
        &eval,
        &served,
        &format!("{served} --report private/run/alone.html"),
        &format!("export {run} --gguf --safetensors"),
    ] {
        sandbox.ok(line);
    }
    let exports = ["Modelfile", "README.md", "merged/README.md", "merged/LICENSE", "merged/config.json"]
        .map(|name| format!("export/{name}"));
    for file in exports.iter().map(String::as_str).chain(["report.html", "report.json", "alone.html"]) {
        let text = sandbox.text(&format!("private/run/{file}"));
        assert!(!text.contains("private") && !text.contains("127.0.0.1"), "{file}: {text}");
    }
}

#[test]
fn an_error_holds_no_credential_url_or_absolute_path() {
    let sandbox = Sandbox::with_small_run();
    let server = ScriptedServer::start(|_, _| (404, "there is no /SECRET-in-path/v1".into()));
    let url = server.url().replace("://", "://user:SECRET@") + "/SECRET-in-path";
    for line in [
        format!("eval --suite quickstart --openai m --url {url}/v1?api-key=SECRET"),
        format!("eval --suite quickstart --openai m --url {url}/v1"),
        format!("export --base --ollama m --url {url}"),
        format!("tools import --mcp {url}?key=SECRET"),
        "prepare --set model.id=acme/tiny".into(),
        format!("prepare --set data.sources={}", sandbox.path("absent.jsonl").display()),
    ] {
        let said = finish(sandbox.command(&line).env("HF_ENDPOINT", &url), 1).stderr;
        assert!(
            !["SECRET", "http://1", &sandbox.path("").display().to_string()]
                .iter()
                .any(|part| said.contains(part)),
            "{said}"
        );
    }
}

#[test]
fn a_server_gets_the_harmless_variables_and_those_that_are_named() {
    let sandbox = Sandbox::new();
    let import = |flags: &str| {
        let mut command = sandbox.command(&format!("tools import {flags} --mcp"));
        command.arg("/bin/sh -c 'export -p > seen; echo $GITHUB_TOKEN is wrong >&2'");
        let said = finish(
            command.envs([("AWS_SECRET_ACCESS_KEY", "secret-aws"), ("GITHUB_TOKEN", "secret-github")]),
            1,
        )
        .stderr;
        (sandbox.text("seen"), said)
    };
    let (seen, _) = import("");
    assert!(seen.contains("HOME=") && !seen.contains("secret-") && !seen.contains("HF_"), "{seen}");
    let (seen, said) = import("--env GITHUB_TOKEN");
    assert!(seen.contains("secret-github") && !seen.contains("secret-aws"), "{seen}");
    assert_says(&said, &["$GITHUB_TOKEN is wrong"]);
    assert_says(&import("--env UNSET").1, &["UNSET, which is not set"]);
}

#[test]
#[ignore = "needs peers"]
fn nushell_gets_no_other_variables_either() {
    let (sandbox, model) = (Sandbox::new(), ScriptedServer::parrot());
    let mut command = sandbox.command(&format!(
        "chat --ollama m --url {} --nushell={} --allow run-external --json",
        model.url(),
        nushell().display()
    ));
    let printed = finish(
        command
            .arg(r#"CALL run-external {"command": ["/usr/bin/env"], "input": ""}"#)
            .env("KEY", "secret-key"),
        0,
    );
    assert!(printed.stdout.contains("HOME=") && !printed.stdout.contains("secret-key"), "{}", printed.stdout);
}
