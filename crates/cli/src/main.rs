//! `tune`: the command line over the `tooltune-*` crates.

mod args;
mod base_model;
mod cache;
mod commands;
mod config;
mod device;
mod interrupt;
mod memory;
mod run_dir;
mod training;
mod ui;

use std::process::ExitCode;

use args::{Args, Command};

fn main() -> ExitCode {
    match run(Args::from_env()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<interrupt::Interrupted>() => interrupt::EXIT_STATUS.into(),
        Err(error) if error.is::<ui::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            ui::note(format_args!("error: {error:#}"));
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
        Command::Prepare => commands::prepare::main(&common),
        Command::Inspect(args) => commands::inspect::main(&common, &args),
        Command::Plan(args) => commands::plan::main(&common, &args),
        Command::Train(args) => commands::train::main(&common, &args),
        Command::Export(args) => commands::export::main(&common, &args),
        Command::Doctor(args) => commands::doctor::main(&common, &args),
        Command::Bench(args) => commands::bench::main(&common, &args),
    }
}
