//! `tune tools import`.

use std::collections::HashSet;
use std::fs::{self, File};

use serde_json::{Value, json};
use tooltune_testkit::{ScriptedServer, mcp_filesystem_server, nushell, python, shared_data};

use crate::sandbox::{Sandbox, assert_says, finish};

pub fn names(tools: &Value) -> Vec<&str> {
    tools.as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

#[test]
fn every_wrapping_of_a_list_gives_the_same_tools() {
    let (sandbox, schema) =
        (Sandbox::new(), json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}));
    let mcp = ["a.b", "a_b"].map(|name| json!({"name": name, "description": "D", "inputSchema": schema}));
    let openai = ["a.b", "a_b"].map(|name| json!({"type": "function", "function": {"name": name, "description": "D", "parameters": schema}}));
    sandbox.write("in", json!(mcp).to_string());
    let printed = sandbox.ok("tools import in --out tools.json --set model.id=builtin:tiny-gemma3");
    assert_says(&printed.stderr, &["Ollama drops `minimum`", "a_b_2: properties.n.minimum"]);
    let cost = r#"{"name":"a_b","description":"D","parameters":{"type":"object","properties":{"n":{"type":"integer"}}}}"#.len() + 1;
    assert_says(&printed.stdout, &[&format!("{cost}  a_b\n")]);

    let tools = sandbox.json("tools import tools.json");
    assert_eq!((names(&tools), &tools[0]["origin"]["name"]), (vec!["a_b_2", "a_b"], &json!("a.b")));
    for saved in [
        json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": mcp}}).to_string(),
        format!("{}\n\n{}\n", json!({"tools": [mcp[0]], "nextCursor": "2"}), json!({"tools": [mcp[1]]})),
        format!("\u{feff}{:#}", json!(openai)).replace('\n', "\r\n"),
        format!("{}\n{}", openai[0], openai[1]),
    ] {
        sandbox.write("in", saved);
        let piped =
            finish(sandbox.command("tools import --json").stdin(File::open(sandbox.path("in")).unwrap()), 0);
        assert_eq!(piped.stdout.parse::<Value>().unwrap(), tools);
    }
    assert_eq!(names(&sandbox.json("tools import in --name A.* --exclude x")), ["a_b_2"]);
    assert_says(&sandbox.fails("tools import in --name x"), &["no tool is left"]);
    sandbox.write("in", "[{\"name\": \"a\"},\n{\"description\": 1}]");
    assert_says(&sandbox.fails("tools import in"), &["in, tool 2: it has no `name`"]);
}

#[test]
fn the_pages_of_an_http_server_are_followed_and_only_it_gets_its_token() {
    let tools = ["a", "b", "c"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
    let (sandbox, server) = (Sandbox::new(), ScriptedServer::mcp(tools.into(), |_| String::new()));
    let line = format!("tools import --json --mcp {}", server.url());
    let printed = finish(sandbox.command(&line).env("TUNE_MCP_TOKEN", "secret"), 0);
    assert_eq!(names(&printed.stdout.parse().unwrap()), ["a", "b", "c"]);
    assert!(server.posts().iter().all(|post| post.authorization.as_deref() == Some("Bearer secret")));
    finish(
        sandbox.command(&format!("{line} --mcp {}/other", server.url())).env("TUNE_MCP_TOKEN", "secret"),
        1,
    );
    assert_says(
        &sandbox.fails("tools import --mcp ./absent"),
        &["`./absent` gave no tools", "cannot be started"],
    );
}

#[test]
#[ignore = "needs peers"]
fn a_server_may_end_by_itself_before_it_is_killed() {
    let sandbox = Sandbox::new();
    let server =
        format!("sh -c 'node {} .; touch ended; exec tail -f /dev/null'", mcp_filesystem_server().display());
    let mut command = sandbox.command("tools import --json --mcp");
    let printed = finish(command.arg(server).env("PATH", std::env::var_os("PATH").unwrap()), 0);
    assert!(names(&printed.stdout.parse().unwrap()).contains(&"read_text_file"));
    assert!(sandbox.path("ended").exists());
}

#[test]
#[ignore = "needs peers"]
fn the_listings_in_shared_data_import_whole_with_valid_schemas() {
    let sandbox = Sandbox::new();
    let import = |file: &str| {
        sandbox.json(&format!("tools import --out tools.json {}", shared_data().join(file).display()))
    };
    for (file, count) in [("mcp/github_tools_list.json", 117), ("nushell/scope_commands.raw.json", 460)] {
        assert_eq!(HashSet::<&str>::from_iter(names(&import(file))).len(), count);
        assert_eq!(python("check_schemas.py", [sandbox.path("tools.json")]).trim(), count.to_string());
    }
    let whole = import("nushell/scope_commands.valid.json");
    assert_eq!(whole, import("nushell/scope_commands.raw.json"));

    let mut listing: Value =
        fs::read_to_string(shared_data().join("nushell/scope_commands.valid.json")).unwrap().parse().unwrap();
    for command in listing.as_array_mut().unwrap() {
        command
            .as_object_mut()
            .unwrap()
            .retain(|key, _| ["name", "description", "category", "signatures"].contains(&&**key));
    }
    sandbox.write("selected.json", listing.to_string());
    assert_eq!(sandbox.json("tools import selected.json"), whole);
    let filter = "--category filesystem --exclude watch --flags all";
    let saved = sandbox.json(&format!("tools import selected.json {filter}"));
    assert_eq!(sandbox.json(&format!("tools import --nushell={} {filter}", nushell().display())), saved);
    assert!(names(&saved).contains(&"ls") && names(&saved).len() == 14);
}

#[test]
fn what_ollama_would_hide_is_inlined_so_that_it_reaches_the_prompt() {
    let sandbox = Sandbox::new();
    let (reason, node) = (json!({"$ref": "#/$defs/Reason"}), json!({"$ref": "#/$defs/Node"}));
    let definitions = json!({"Reason": {"type": "string", "enum": ["late", "broken"]}, "Node": {"type": "object", "properties": {"next": node}}});
    let branch = |op: &str| json!({"properties": {"op": {"const": op}, "why": reason}, "required": ["op"]});
    let schemas = [
        json!({"type": "object", "$defs": definitions, "properties": {"why": {"allOf": [reason], "description": "D"}, "speed": {"oneOf": [{"const": 1}, {"const": 2}]}}}),
        json!({"$defs": definitions, "oneOf": [branch("open"), branch("shut")]}),
        json!({"$defs": definitions, "$ref": "#/$defs/Node"}),
    ];
    let tools = Vec::from_iter(
        ["a", "b", "c"].iter().zip(schemas).map(|(name, schema)| json!({"name": name, "parameters": schema})),
    );
    sandbox.write("in.json", json!(tools).to_string());
    sandbox
        .write("rows.jsonl", json!({"request": "Go", "tool": "b", "arguments": {"op": "shut"}}).to_string());
    let inspect = "inspect --config smoke --set data.sources=rows.jsonl --set data.tools";
    let imported = sandbox.json("tools import in.json --out tools.json");
    assert_eq!(sandbox.json("tools import tools.json"), imported);
    assert_says(
        &sandbox.ok(&format!("{inspect}=tools.json")).stdout,
        &[
            r#""properties":{"speed":{"enum":[1,2]},"why":{"type":"string","description":"D","enum":["late","broken"]}}"#,
            r#""required":["op"],"properties":{"op":{"enum":["open","shut"]},"why":{"type":"string","enum":["late","broken"]}}"#,
            r#""properties":{"next":{}}"#,
        ],
    );
}
