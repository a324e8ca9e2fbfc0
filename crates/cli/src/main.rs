//! `tune`: the command line over the `tooltune-*` crates.

mod adapter;
mod args;
mod base_model;
mod chat_log;
mod chosen_run;
mod commands;
mod config;
mod data_report;
mod device;
mod export_report;
mod exporting;
mod hyperparameters;
mod interrupt;
mod local_model;
mod local_paths;
mod memory;
mod migration;
mod model_card;
mod ollama_check;
mod output_file;
mod restart;
mod run_data;
mod run_dir;
mod run_report;
mod score_table;
mod scored;
mod server;
mod sharing;
mod suites;
mod terminal;
mod tool_sources;
mod training;
mod ui;
mod verify;

use std::process::ExitCode;

use args::{Args, Command, ToolsCommand};
use commands::eval::FellShort;

fn main() -> ExitCode {
    match run(Args::from_env()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<interrupt::Interrupted>() => interrupt::EXIT_STATUS.into(),
        Err(error) if error.is::<ui::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) if error.is::<FellShort>() => {
            ui::note(format_args!("failed: {error}"));
            FellShort::EXIT_STATUS.into()
        }
        Err(error) => {
            ui::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(Args { common, command }: Args) -> anyhow::Result<()> {
    interrupt::install()?;
    // As a worker itself, this thread need not sleep and be woken for each of a step's many kernels.
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    match command {
        Command::Run(args) => commands::run::main(&common, &args),
        Command::Prepare(args) => commands::prepare::main(&common, &args),
        Command::Inspect(args) => commands::inspect::main(&common, &args),
        Command::Plan(args) => commands::plan::main(&common, &args),
        Command::Train(args) => commands::train::main(&common, &args),
        Command::Export(args) => commands::export::main(&common, &args),
        Command::Eval(args) => commands::eval::main(&common, &args),
        Command::Tools(ToolsCommand::Import(args)) => commands::import::main(&common, &args),
        Command::Synth(args) => commands::synth::main(&common, &args),
        Command::Chat(args) => commands::chat::main(&common, &args),
        Command::Init(args) => commands::init::main(&common, &args),
        Command::Completions { shell } => commands::completions::main(shell),
        Command::Doctor(args) => commands::doctor::main(&common, &args),
        Command::Bench(args) => commands::bench::main(&common, &args),
    }
}
