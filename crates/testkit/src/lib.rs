//! What the tests of all crates share: the peers that `scripts/install-peers` installs, tiny models saved by
//! transformers, and servers on loopback. Everything here panics, saying what to do, when something is missing.

mod hub;
mod llama_server;
mod ollama;
mod peers;
mod scripted;
mod server;
mod tiny;
mod uploads;
mod xet;

pub use hub::{HubFault, StandInHub};
pub use llama_server::LlamaServer;
pub use ollama::Ollama;
pub use peers::{
    cuda_13_packages, cuda_packages, gemma_tokenizer, llama3_tokenizer, mcp_filesystem_server,
    mcp_python_server, nushell, nvdisasm, openapi_examples, peers_root, python, python_with, qwen_tokenizer,
    render_in_javascript, repository, shared_data, smollm2,
};
pub use scripted::{Posted, ScriptedServer};
pub use tiny::{Tiny, add_token, gemma4_tokenizer, tiny_model};
pub use uploads::WRITE_TOKEN;
