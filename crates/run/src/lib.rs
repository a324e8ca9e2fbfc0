//! A fine-tuning run, from its config to a scored GGUF file. The `tune` binary is a skin on this library.
//!
//! Get a [`Run`] from a config with [`Run::open`], or an earlier one with [`Run::find`], and call its stages:
//! [`prepare`](Run::prepare), [`plan`](Run::plan), [`train`](Run::train), [`export`](Run::export),
//! [`verify`](Run::verify) and [`evaluate`](Run::evaluate). Each returns one of the [`reports`]. Nothing is printed: a
//! [`Host`] observes the [`Event`]s, and holds the flag that stops the run.
//!
//! ```no_run
//! use tooltune_run::{ConfigSource, Event, ExportOptions, Host, Run, TrainOptions};
//!
//! let host = Host::new(|event| {
//!     if let Event::Step(metrics) = event {
//!         println!("step {}: loss {:.3}", metrics.step, metrics.loss);
//!     }
//! });
//! let source = ConfigSource::new("quickstart", &["train.lr=5e-4"])?;
//! let mut run = Run::open(&source, host)?;
//! run.train(TrainOptions::default())?;
//! let exported = run.export(&ExportOptions::default())?;
//! println!("{:?}", exported.gguf.and_then(|gguf| gguf.ollama_create));
//! # anyhow::Ok(())
//! ```
//!
//! Paths are relative to the working directory, where prepared data goes under `datasets/prepared`. The CPU engine runs on
//! rayon's global pool.

#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod config;
mod data;
mod endpoint;
mod event;
mod folder;
mod host;
mod hyperparameters;
mod model;
mod output_file;
pub mod reports;
mod run;
mod select;
mod source;
mod stages;
pub mod text;

pub use endpoint::Endpoint;
pub use event::{Event, Progress, Unit};
pub use folder::local_paths::last_part;
pub use host::{Host, Stopped};
pub use model::base::BaseModel;
pub use model::local::LocalModel;
pub use output_file::OutputFile;
pub use run::Run;
pub use select::Selection;
pub use source::ConfigSource;
pub use stages::compare::compare;
pub use stages::evaluate::{EvalOptions, Models, NotSaved, NothingHeldOut, ServedModels};
pub use stages::export::{ExportOptions, HubRepo, OllamaModel};
pub use stages::prepare::PrepareOptions;
pub use stages::train::TrainOptions;
pub use tooltune_eval::Role;
pub use tooltune_export::Variant;
