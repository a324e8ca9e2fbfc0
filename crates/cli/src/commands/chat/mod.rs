mod log;
mod operator;

use std::env;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tooltune_agent::{ChatModel, Filter, Session, Toolbox};
use tooltune_chat::{Dialect, Message};
use tooltune_client::{Served, Settings};
use tooltune_data::read_text;
use tooltune_run::config::ChatSection;
use tooltune_run::text::counted;
use tooltune_run::{Host, Run, Selection, last_part};

use super::tool_sources::{check, limits};
use crate::args::{ChatArgs, Common};
use crate::view::terminal::{self, StdoutClosed};
use log::ChatLog;
use operator::{Terminal, read_line};

/// The line that marks the last exchange as bad.
const BAD: &str = "/bad";

pub fn main(common: &Common, args: &ChatArgs, host: Host) -> Result<()> {
    let toolbox = args.sources.toolbox(args.tools.as_deref(), &args.glob)?;
    if !args.sources.sources.is_empty() {
        check(&toolbox.catalog)?;
    }
    if let Some(name) = args.openai.as_ref().or(args.ollama.as_ref()) {
        let keys = common.source()?.chat_section(&host)?;
        let served = Served::connect(name, &settings(args, &keys)?)?;
        return converse(common, args, &keys, toolbox, speaker(&served, name, args, &keys)?, &[]);
    }
    let run =
        Run::find(&common.source()?, &Selection { dir: args.run.clone(), ..Selection::default() }, host)?;
    let (local, adapter) = run.load_for_chat(args.step)?;
    let first = ChatModel { model: &local.with(Some(&adapter))?, has_tools: true, may_use_tags: false };
    converse(common, args, &run.config().chat, toolbox, first, local.control_tokens())
}

fn settings(args: &ChatArgs, keys: &ChatSection) -> Result<Settings> {
    Ok(args.connection.endpoint(args.openai.is_some())?.settings(keys.max_tokens))
}

fn speaker<'a>(served: &'a Served, name: &str, args: &ChatArgs, keys: &ChatSection) -> Result<ChatModel<'a>> {
    let may_use_tags = !args.no_tagged && Filter::matches(&keys.tagged_models, name);
    Ok(ChatModel { model: served, has_tools: served.has_tools()?, may_use_tags })
}

fn connect_fallback(name: &str, args: &ChatArgs, keys: &ChatSection) -> Result<Served> {
    let mut settings = settings(args, keys)?;
    if let Some(url) = args.fallback_url.clone() {
        settings = Settings {
            dialect: Dialect::OpenAi,
            url,
            api_key: env::var("TUNE_FALLBACK_API_KEY").ok(),
            ..settings
        };
    }
    Ok(Served::connect(name, &settings)?)
}

fn converse(
    common: &Common,
    args: &ChatArgs,
    keys: &ChatSection,
    toolbox: Toolbox,
    first: ChatModel,
    control_tokens: &[String],
) -> Result<()> {
    let fallback = args.fallback.as_ref().or(keys.fallback.as_ref());
    ensure!(fallback.is_some() || args.fallback_url.is_none(), "--fallback-url needs --fallback NAME");
    let fallback =
        fallback.map(|name| connect_fallback(name, args, keys).map(|served| (name, served))).transpose()?;
    let mut log = args.log.as_deref().map(ChatLog::open).transpose()?;

    terminal::note(format_args!(
        "Model: {}, with {}",
        first.model.name(),
        counted(toolbox.catalog.entries.len(), "tool")
    ));
    let mut session = Session::new(toolbox, first, limits(keys), keys.max_rounds);
    session.fallback =
        fallback.as_ref().map(|(name, served)| speaker(served, name, args, keys)).transpose()?;
    session.control_tokens = control_tokens.to_vec();
    let system = args.system.as_deref().map(read_text).transpose().context("--system")?;
    session.conversation.messages.extend(system.map(|text| Message::System(text.trim().to_owned())));

    let mut operator = Terminal { allowed: [&keys.allow[..], &args.allow].concat() };
    let mut has_exchange = false;
    let mut answer = |request: &str| {
        if request.eq_ignore_ascii_case(BAD) {
            let log = log.as_mut().context("/bad marks a turn of the log, and there is no --log")?;
            if has_exchange {
                session.mask_last_exchange();
            }
            log.flag_last(&session.conversation)?;
            terminal::note("Marked as bad: it will not be learned.");
            return Ok(());
        }
        log.iter_mut().for_each(ChatLog::settle);
        let earlier = session.conversation.messages.len();
        let exchange = session.ask(request, &mut operator);
        has_exchange = session.conversation.messages.len() > earlier;
        let exchange = exchange?;
        if exchange.answer.trim().is_empty() {
            terminal::warn("the model's reply is empty");
        }
        // A row is logged after every request, so that Ctrl-C loses nothing. `prepare` drops a row that another goes on from.
        if let Some(log) = log.as_mut().filter(|_| has_exchange) {
            log.append(&session.conversation, last_part(&exchange.model))?;
        }
        terminal::note(format_args!("[{}] answers", exchange.tier));
        if common.json {
            terminal::print(json!(exchange))
        } else {
            terminal::print(terminal::printable(exchange.answer.trim()))
        }
    };
    if let Some(request) = &args.request {
        return answer(request);
    }
    while let Some(line) = read_line("> ")? {
        let request = line.trim_start_matches('\u{feff}').trim();
        if request.is_empty() {
            continue;
        }
        match answer(request) {
            Err(error) if io::stdin().is_terminal() && !error.is::<StdoutClosed>() => terminal::error(&error),
            ending => ending?,
        }
    }
    Ok(())
}
