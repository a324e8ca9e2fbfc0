//! What imported tools cost in a prompt, and what servers and clients would do to them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use tooltune_chat::{Conversation, Format, Server, Tool};
use tooltune_data::{Encoder, python_client_advice, serving_problem};
use tooltune_run::BaseModel;

use super::terminal;

/// Bytes for each token of a tool list in the default format.
const BYTES_A_TOKEN: f64 = 4.4;

pub fn warn_of_serving(tools: &[Tool]) {
    warn_of_dropped_keys(tools);
    let changed = tools.iter().filter(|tool| tool.is_changed_by_python_client());
    python_client_advice(changed.map(Tool::name)).into_iter().for_each(terminal::warn);
    for tool in tools {
        if let Some(pattern) = serving_problem(tool, Server::LlamaServer) {
            terminal::warn(format_args!(
                "llama-server refuses `{}`: {pattern} must start with ^ and end with $",
                tool.name()
            ));
        }
    }
}

fn warn_of_dropped_keys(tools: &[Tool]) {
    let mut places = BTreeMap::<String, Vec<String>>::new();
    for tool in tools {
        for path in tool.dropped_by_ollama() {
            let key = path.rsplit('.').next().unwrap_or_default();
            places.entry(key.to_owned()).or_default().push(format!("{}: {path}", tool.name()));
        }
    }
    for (key, places) in places {
        terminal::warn(format_args!(
            "Ollama drops `{key}`, so say in a description what matters of it ({} in all, as in {})",
            places.len(),
            places[0]
        ));
    }
}

/// A table of each tool's tokens. Without a model, the tokens are estimated from the bytes.
pub fn costs(tools: &[Tool], model: Option<&BaseModel>) -> Result<String> {
    let encoder =
        model.map(|model| Encoder::load(&model.tokenizer, model.format, Server::Ollama)).transpose()?;
    let tokens = |tools: Vec<Tool>| {
        let prompt = Conversation { tools, messages: Vec::new() };
        match &encoder {
            Some(encoder) => encoder.prompt(&prompt).map(|ids| ids.len()).map_err(anyhow::Error::msg),
            None => Ok((Format::default().render(&prompt).text.len() as f64 / BYTES_A_TOKEN) as usize),
        }
    };
    let mut table = String::from("tokens  tool\n");
    for tool in tools {
        // A second copy of the tool comes without the words that introduce the list.
        let cost = tokens(vec![tool.clone(); 2]).with_context(|| tool.name().to_owned())?
            - tokens(vec![tool.clone()])?;
        table += &format!("{cost:6}  {}\n", tool.name());
    }
    let counted = model.map_or("estimated; --set model.id=ID counts them".into(), |model| {
        format!("for {}", terminal::printable(&model.name))
    });
    Ok(format!(
        "{table}{:6}  in every prompt with these {} ({counted})",
        tokens(tools.to_vec())?,
        tools.len()
    ))
}
