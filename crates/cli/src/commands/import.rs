use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use tooltune_agent::{Catalog, Toolbox, read_listing};
use tooltune_chat::{Conversation, Format, Server, Tool};
use tooltune_data::{Encoder, decode, python_client_advice, serving_problem};

use crate::args::{Client, Common, ImportArgs};
use crate::base_model::BaseModel;
use crate::output_file::OutputFile;
use crate::tool_sources::{check, read_catalog};
use crate::ui;

const MAX_INPUT_BYTES: u64 = 64 << 20;
/// Of tools as Ollama spells them, in Gemma's tokenizer.
const BYTES_A_TOKEN: f64 = 4.4;

pub fn main(common: &Common, args: &ImportArgs) -> Result<()> {
    let out = args.out.as_ref().map(|path| OutputFile::claim(path, common.force, [])).transpose()?;
    let model = common.values()?.text("model.id").map(|id| BaseModel::open(id, None)).transpose()?;
    let mut catalog = read(args)?;
    check(&catalog)?;
    if let Some(Client::OllamaPython) = args.client {
        catalog.pass_through_python_client();
    }
    let tools = catalog.tools();
    warn_of_dropped_keys(&tools);
    let changed = tools.iter().filter(|tool| tool.is_changed_by_python_client());
    python_client_advice(changed.map(Tool::name)).into_iter().for_each(ui::warn);
    for tool in &tools {
        if let Some(pattern) = serving_problem(tool, Server::LlamaServer) {
            ui::warn(format_args!(
                "llama-server refuses `{}`: {pattern} must start with ^ and end with $",
                tool.name()
            ));
        }
    }
    let costs = costs(&tools, model.as_ref())?;
    out.map_or(Ok(()), |file| file.write(format!("{:#}\n", catalog.to_json())))?;
    if common.json {
        ui::note(costs);
        return ui::print(catalog.to_json());
    }
    let end = args
        .out
        .as_ref()
        .map_or("Add --out tools.json to keep them.".into(), |path| format!("Wrote {}", path.display()));
    ui::print(format_args!("{costs}\n{end}"))
}

fn read(ImportArgs { file, tools, .. }: &ImportArgs) -> Result<Catalog> {
    if let Some(path) = file.as_ref().filter(|path| *path != "-") {
        return read_catalog(path, &tools.filter());
    }
    if !tools.mcp.is_empty() || tools.nushell.is_some() {
        return Ok(std::mem::take(&mut Toolbox::open(&tools.sources()?, &tools.filter())?.catalog));
    }
    ensure!(!io::stdin().is_terminal(), "name a file, --mcp or --nushell, or pipe a listing in");
    let text = io::read_to_string(decode(io::stdin()).take(MAX_INPUT_BYTES))
        .context("cannot read standard input")?;
    ensure!(
        (text.len() as u64) < MAX_INPUT_BYTES,
        "standard input is over the limit of {} MiB",
        MAX_INPUT_BYTES >> 20
    );
    Ok(read_listing(&text, "standard input", &tools.filter())?)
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
        ui::warn(format_args!(
            "Ollama drops `{key}`, so say in a description what matters of it ({} in all, as in {})",
            places.len(),
            places[0]
        ));
    }
}

/// A table. Without a model, the tokens are estimated from the bytes.
fn costs(tools: &[Tool], model: Option<&BaseModel>) -> Result<String> {
    let encoder =
        model.map(|model| Encoder::load(&model.tokenizer, model.format, Server::Ollama)).transpose()?;
    let tokens = |tools: Vec<Tool>| {
        let prompt = Conversation { tools, messages: Vec::new() };
        match &encoder {
            Some(encoder) => encoder.prompt(&prompt).map(|ids| ids.len()).map_err(anyhow::Error::msg),
            None => Ok((Format::Gemma.render(&prompt).text.len() as f64 / BYTES_A_TOKEN) as usize),
        }
    };
    let mut table = String::from("tokens  tool\n");
    for tool in tools {
        // The second time, it comes without the words that introduce the list.
        let cost = tokens(vec![tool.clone(); 2]).with_context(|| tool.name().to_owned())?
            - tokens(vec![tool.clone()])?;
        table += &format!("{cost:6}  {}\n", tool.name());
    }
    let counted = model.map_or("estimated; --set model.id=ID counts them".into(), |model| {
        format!("for {}", ui::printable(&model.name))
    });
    Ok(format!(
        "{table}{:6}  in every prompt with these {} ({counted})",
        tokens(tools.to_vec())?,
        tools.len()
    ))
}
