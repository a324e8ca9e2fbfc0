//! `tune tools import`, from Python functions, OpenAPI documents and logs.

use std::fs;

use serde_json::{Value, json};
use tooltune_testkit::{openapi_examples, python, python_with, shared_data};

use crate::import::names;
use crate::sandbox::{Sandbox, assert_says};

const FUNCTIONS: &str = include_str!("../inputs/functions.py.txt");

/// The client lists the types of a union in the order of a Python set, which differs from one process to the next.
fn functions(tools: &Value) -> Vec<Value> {
    let mut functions = Vec::from_iter(tools.as_array().unwrap().iter().map(|tool| tool["function"].clone()));
    for function in &mut functions {
        for property in function["parameters"]["properties"].as_object_mut().unwrap().values_mut() {
            let mut kinds = Vec::from_iter(property["type"].as_str().unwrap().split(", "));
            kinds.sort_unstable();
            property["type"] = kinds.join(", ").into();
        }
    }
    functions
}

#[test]
#[ignore = "needs peers"]
fn python_functions_give_the_schemas_that_ollamas_client_sends() {
    let sandbox = Sandbox::new();
    sandbox.write("tools.py", FUNCTIONS);
    let theirs = functions(
        &python_with("ollama-python", "ollama_client.py", [sandbox.path("tools.py")]).parse().unwrap(),
    );
    let ours = sandbox.json("tools import tools.py --out tools.json");
    assert_eq!((functions(&ours).len(), theirs.len()), (9, 9));
    functions(&ours).iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(sandbox.json("tools import tools.json"), ours);
}

#[test]
fn python_is_read_however_it_is_saved_and_what_it_cannot_tell_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("a.py", FUNCTIONS);
    let saved = format!(
        "\u{feff}{}def typed(order: Order): ...",
        FUNCTIONS.replace("    ", "\t").replace('\n', "\r\n")
    );
    sandbox.write("b.txt", saved);
    assert_eq!(sandbox.json("tools import b.txt"), sandbox.json("tools import a.py"));
    assert_says(
        &sandbox.ok("tools import b.txt").stderr,
        &["`typed` is left out: it takes `Order`", "`refund` has a `Literal`"],
    );
    sandbox.write("c.py", "def f(a):\n    'never closed\n");
    assert_says(&sandbox.fails("tools import c.py"), &["c.py: line 2 has a string that never ends"]);
    sandbox.write(
        "d.py",
        format!("A = A\ndef f(a: A): ...\ndef g(a: {}int{}): ...", "list[".repeat(9999), "]".repeat(9999)),
    );
    assert_says(
        &sandbox.fails("tools import d.py"),
        &["it has no tools", "`f` is left out", "`g` is left out"],
    );
}

const OPENAPI: &str = "
# Orders
openapi: 3.0.3
paths:
  /orders/{id}/refunds:
    parameters: [{$ref: '#/components/parameters/Id'}, {name: X-Trace, in: header}]
    post:
      summary: Refund an order.
      tags: [billing]
      requestBody:
        content:
          text/plain: {schema: {type: string}}
          application/json: {schema: {allOf: [{$ref: '#/components/schemas/Refund'}, {required: [note]}]}}
    put:
      operationId: setTags
      requestBody: {required: true, content: {application/json: {schema: {$ref: 'other.yaml#/Tags'}}}}
components:
  parameters:
    Id: {name: id, in: path, description: The order., schema: {type: integer, example: 7}}
  schemas:
    Refund:
      type: object
      required: [amount, made]
      properties:
        made: {type: string, readOnly: true}
        amount: {type: number, minimum: 0, exclusiveMinimum: true}
        note: {type: string, nullable: true}
        parent: {$ref: '#/components/schemas/Refund', description: An earlier one.}
";

#[test]
fn an_operation_takes_the_parameters_of_its_url_and_its_body() {
    let sandbox = Sandbox::new();
    sandbox.write("api.yaml", OPENAPI.replace('\n', "\r\n"));
    let tools = sandbox.json("tools import api.yaml");
    assert_eq!(names(&tools), ["post_orders_id_refunds", "setTags"]);
    let properties = json!({
        "id": {"type": "integer", "description": "The order."}, "amount": {"type": "number", "minimum": 0},
        "note": {"type": ["string", "null"]}, "parent": {"description": "An earlier one."},
    });
    let schema = json!({"type": "object", "properties": properties, "required": ["id", "amount", "note"]});
    assert_eq!(tools[0]["function"]["parameters"], schema);
    assert_eq!(tools[1]["function"]["parameters"]["required"], json!(["id", "body"]));
    assert_says(&sandbox.ok("tools import api.yaml").stderr, &["`setTags` refers to other.yaml#/Tags"]);
    assert_eq!(names(&sandbox.json("tools import api.yaml --category billing")).len(), 1);
    sandbox.write("old.json", r#"{"swagger": "2.0", "paths": {}}"#);
    assert_says(&sandbox.fails("tools import old.json"), &["Swagger 2"]);
}

#[test]
#[ignore = "needs peers"]
fn public_openapi_documents_import_to_a_valid_tool_for_each_operation() {
    let sandbox = Sandbox::new();
    for (version, name) in
        [("3.0", "petstore"), ("3.0", "uspto"), ("3.0", "readme-legacy"), ("3.1", "train-travel")]
    {
        let file = |format| openapi_examples().join(format!("{version}/{format}/{name}.{format}"));
        let document: Value = fs::read_to_string(file("json")).unwrap().parse().unwrap();
        let items = document["paths"].as_object().unwrap().values();
        let operations = items
            .flat_map(|item| item.as_object().unwrap().values())
            .filter(|one| one["responses"].is_object());
        let count = operations.count();
        for format in ["json", "yaml"] {
            let tools = sandbox.json(&format!("tools import {} --out tools.json", file(format).display()));
            assert_eq!(names(&tools).len(), count, "{name}.{format}");
            assert_eq!(python("check_schemas.py", [sandbox.path("tools.json")]).trim(), count.to_string());
        }
    }
}

#[test]
fn a_log_gives_each_tool_once_and_a_built_in_one_is_passed_over_by_name() {
    let sandbox = Sandbox::new();
    let tool = |name, description| json!({"type": "function", "name": name, "description": description});
    let search = json!({"type": "web_search"});
    sandbox.write(
        "list.json",
        json!([tool("a", "A"), search, {"functionDeclarations": [{"name": "b"}]}]).to_string(),
    );
    assert_eq!(names(&sandbox.json("tools import list.json")), ["a", "b"]);
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let rows = [
        json!({"messages": messages, "tools": [tool("a", "Old"), search]}),
        json!({"request": {"messages": messages, "tools": [tool("b", "B"), tool("a", "New")]}, "response": {"content": "Hi."}}),
        json!({"messages": [{"role": "nobody"}], "tools": [tool("c", "C"), tool("b", "B")]}),
        json!({"messages": 5}),
    ];
    sandbox.write("log.jsonl", String::from_iter(rows.iter().map(|row| format!("{row}\n"))));
    sandbox.write("log.json", json!(rows).to_string());
    let tools = sandbox.json("tools import log.jsonl");
    assert_eq!((names(&tools), &tools[0]["function"]["description"]), (vec!["a", "b", "c"], &json!("New")));
    assert_eq!(sandbox.json("tools import log.json"), tools);
    assert_says(
        &sandbox.ok("tools import log.json").stderr,
        &["`web_search` is passed over", "`a` differs", "1 of the rows"],
    );
}

#[test]
#[ignore = "needs TUNE_TEST_DATA"]
fn the_sets_in_shared_data_give_their_tools() {
    let sandbox = Sandbox::new();
    for folder in ["openai", "llamafactory", "xlam", "glaive-v2", "toolace", "mobile-actions"] {
        let files = fs::read_dir(shared_data().join(folder)).unwrap().map(|entry| entry.unwrap().path());
        let mut imports = files.map(|file| {
            sandbox.command(&format!("tools import --json {}", file.display())).output().unwrap()
        });
        let tools = imports.find(|output| output.status.success()).expect(folder);
        let tools: Value = serde_json::from_slice(&tools.stdout).unwrap();
        assert!(
            tools.as_array().unwrap().iter().all(|tool| tool["origin"]["namesake"].is_null()),
            "{folder}"
        );
    }
}
