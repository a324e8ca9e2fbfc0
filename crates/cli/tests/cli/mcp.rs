//! Servers of each generation of MCP.

use serde_json::{Value, json};
use tooltune_testkit::{ScriptedServer, mcp_python_server};

use crate::sandbox::{Sandbox, finish};

#[test]
#[ignore = "needs peers"]
fn servers_on_each_python_sdk_are_listed_and_called_quietly() {
    let (sandbox, model) = (Sandbox::new(), ScriptedServer::parrot());
    for (version, seconds_to_start) in [("1.6.0", 0), ("1.30.0", 0), ("2.4.1", 11)] {
        let mut command =
            sandbox.command(&format!("chat --ollama m --url {} --allow add --json --mcp", model.url()));
        let printed = finish(
            command.arg(mcp_python_server(version, seconds_to_start)).arg(r#"CALL add {"a": 2, "b": 3}"#),
            0,
        );
        assert_eq!(printed.stdout.parse::<Value>().unwrap()["calls"][0]["result"], "5", "{version}");
        assert_eq!(
            printed.stderr,
            "Model: m, with 1 tool\n[native] add {\"a\":2,\"b\":3}\n  5\n[native] answers\n"
        );
    }
}

#[test]
fn a_server_that_knows_only_the_newest_handshake_is_listed() {
    let server = ScriptedServer::start(|_, request| {
        let mut reply = json!({"jsonrpc": "2.0", "id": request["id"]});
        let mut result = json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"});
        match request["method"].as_str() {
            Some("server/discover") => {
                (result["supportedVersions"], result["capabilities"]) =
                    (json!(["2026-07-28"]), json!({"tools": {}}))
            }
            Some("tools/list") => result["tools"] = json!([{"name": "a", "inputSchema": {"type": "object"}}]),
            _ => reply["error"] = json!({"code": -32601, "message": "Method not found"}),
        }
        if reply["error"].is_null() {
            reply["result"] = result;
        }
        (200, reply.to_string())
    });
    assert_eq!(
        Sandbox::new().json(&format!("tools import --mcp {}", server.url()))[0]["function"]["name"],
        "a"
    );
}
