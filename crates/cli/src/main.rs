//! `tune`: parses the command line, calls `tooltune-run` or `tooltune-agent`, and shows the result.

mod args;
mod commands;
mod host;
mod view;

use std::process::ExitCode;

use args::{Args, Command, ToolsCommand};
use commands::eval::FellShort;
use tooltune_run::Stopped;
use view::terminal::{self, StdoutClosed};

fn main() -> ExitCode {
    let result = run(Args::from_env());
    view::progress::clear();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Stopped>() => host::INTERRUPTED.into(),
        Err(error) if error.is::<StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) if error.is::<FellShort>() => {
            terminal::note(format_args!("failed: {error}"));
            FellShort::EXIT_STATUS.into()
        }
        Err(error) => {
            terminal::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(Args { common, command }: Args) -> anyhow::Result<()> {
    let host = host::install(common.force)?;
    // As a worker itself, this thread need not sleep and be woken for each of a step's many kernels.
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    match command {
        Command::Run(args) => commands::run::main(&common, &args, host),
        Command::Prepare(args) => commands::prepare::main(&common, args, host),
        Command::Inspect(args) => commands::inspect::main(&common, &args, host),
        Command::Plan(args) => commands::plan::main(&common, &args, host),
        Command::Train(args) => commands::train::main(&common, &args, host),
        Command::Export(args) => commands::export::main(&common, args, host),
        Command::Eval(args) => commands::eval::main(&common, &args, host),
        Command::Compare(args) => commands::compare::main(&common, &args, &host),
        Command::Tools(ToolsCommand::Import(args)) => commands::import::main(&common, &args, &host),
        Command::Synth(args) => commands::synth::main(&common, &args, &host),
        Command::Teach(args) => commands::teach::main(&common, &args, host),
        Command::Chat(args) => commands::chat::main(&common, &args, host),
        Command::Init(args) => commands::init::main(&common, &args),
        Command::Completions { shell } => commands::completions::main(shell),
        Command::Doctor(args) => commands::doctor::main(&common, &args, host),
        Command::Bench(args) => commands::bench::main(&common, &args, host),
    }
}
