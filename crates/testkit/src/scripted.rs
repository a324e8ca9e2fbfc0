//! A server on loopback that answers as a test says.

use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

/// A POST that the server got.
#[derive(Clone, Debug)]
pub struct Posted {
    pub path: String,
    pub authorization: Option<String>,
    pub body: Value,
}

/// A mock server that serves until it is dropped.
pub struct ScriptedServer {
    server: Arc<Server>,
    posts: Arc<Mutex<Vec<Posted>>>,
}

impl ScriptedServer {
    /// `answer` gets each POST's number, from 0, and its body, and returns a status and a body. With the
    /// status 0 the request is left waiting. Any other method gets 404.
    pub fn start(answer: impl Fn(usize, &Value) -> (u16, String) + Send + 'static) -> Self {
        Self::with_get((404, ""), answer)
    }

    /// An Ollama whose models answer the request `CALL name {arguments}` with that call, and all else with text.
    pub fn parrot() -> Self {
        Self::with_get((200, r#"{"version": "0.30.0"}"#), |_, request| {
            let last = request["messages"].as_array().and_then(|messages| messages.last());
            let call = last.and_then(|last| last["content"].as_str()?.strip_prefix("CALL ")?.split_once(' '));
            let message = call.map_or(json!({"content": "Fine."}), |(name, arguments)| {
                json!({"tool_calls": [{"function": {"name": name, "arguments": arguments.parse::<Value>().unwrap()}}]})
            });
            (200, json!({"message": message, "done": true, "choices": [{"message": message, "finish_reason": "stop"}]}).to_string())
        })
    }

    fn with_get(
        to_get: (u16, &'static str),
        answer: impl Fn(usize, &Value) -> (u16, String) + Send + 'static,
    ) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").expect("a free port on loopback"));
        let posts = Arc::new(Mutex::new(Vec::new()));
        let (listener, seen) = (Arc::clone(&server), Arc::clone(&posts));
        thread::spawn(move || {
            let (mut waiting, json) =
                (Vec::new(), Header::from_bytes("Content-Type", "application/json").unwrap());
            for mut request in listener.incoming_requests() {
                let (status, text) = serde_json::from_reader(request.as_reader()).map_or(
                    (to_get.0, to_get.1.to_owned()),
                    |body| {
                        let header =
                            request.headers().iter().find(|header| header.field.equiv("Authorization"));
                        let (mut seen, authorization) =
                            (seen.lock().unwrap(), header.map(|header| header.value.to_string()));
                        let answer = answer(seen.len(), &body);
                        seen.push(Posted { path: request.url().to_owned(), authorization, body });
                        answer
                    },
                );
                match status {
                    0 => waiting.push(request),
                    _ => drop(request.respond(
                        Response::from_data(text).with_status_code(status).with_header(json.clone()),
                    )),
                }
            }
        });
        Self { server, posts }
    }

    /// An MCP server that lists one of its `tools` a page, and answers each call with the text of `result`.
    pub fn mcp(tools: Vec<Value>, result: impl Fn(&Value) -> String + Send + 'static) -> Self {
        Self::start(move |_, request| {
            let (mut reply, params) = (json!({"jsonrpc": "2.0", "id": request["id"]}), &request["params"]);
            match request["method"].as_str() {
                _ if request["id"].is_null() => return (202, String::new()),
                Some("initialize") => {
                    let info = json!({"name": "scripted", "version": "1"});
                    reply["result"] = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info});
                }
                Some("tools/list") => {
                    let page: usize = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                    reply["result"] = json!({"tools": [tools[page]], "nextCursor": (page + 1 < tools.len()).then(|| (page + 1).to_string())});
                }
                Some("tools/call") => {
                    reply["result"] = json!({"content": [{"type": "text", "text": result(params)}]})
                }
                _ => reply["error"] = json!({"code": -32601, "message": "Method not found"}),
            }
            (200, reply.to_string())
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    pub fn posts(&self) -> Vec<Posted> {
        self.posts.lock().unwrap().clone()
    }
}

impl Drop for ScriptedServer {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
