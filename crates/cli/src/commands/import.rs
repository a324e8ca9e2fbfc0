use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use tooltune_agent::{Catalog, read_catalog, read_listing};
use tooltune_data::decode;
use tooltune_run::{Host, OutputFile};

use super::tool_sources::check;
use crate::args::{Client, Common, ImportArgs};
use crate::view::terminal;
use crate::view::tools::{costs, warn_of_serving};

const MAX_INPUT_BYTES: u64 = 64 << 20;

pub fn main(common: &Common, args: &ImportArgs, host: &Host) -> Result<()> {
    let out = args.out.as_ref().map(|path| OutputFile::claim(path, common.force, [])).transpose()?;
    let model = common.source()?.named_model(host)?;
    let mut catalog = read(args)?;
    check(&catalog)?;
    if let Some(Client::OllamaPython) = args.client {
        catalog.pass_through_python_client();
    }
    let tools = catalog.tools();
    warn_of_serving(&tools);
    let costs = costs(&tools, model.as_ref())?;
    out.map_or(Ok(()), |file| file.write(format!("{:#}\n", catalog.to_json())))?;
    if common.json {
        terminal::note(costs);
        return terminal::print(catalog.to_json());
    }
    let end = args
        .out
        .as_ref()
        .map_or("Add --out tools.json to keep them.".into(), |path| format!("Wrote {}", path.display()));
    terminal::print(format_args!("{costs}\n{end}"))
}

fn read(ImportArgs { file, tools, .. }: &ImportArgs) -> Result<Catalog> {
    if let Some(path) = file.as_ref().filter(|path| *path != "-") {
        return Ok(read_catalog(path, &tools.filter())?);
    }
    if !tools.sources.is_empty() {
        return Ok(std::mem::take(&mut tools.toolbox(None, &[])?.catalog));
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
