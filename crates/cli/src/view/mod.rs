//! What the user sees. Results go to stdout, and everything else to stderr.

pub mod compare;
pub mod data;
pub mod examples;
pub mod export;
pub mod machine;
pub mod plan;
pub mod progress;
pub mod scores;
pub mod terminal;
pub mod tools;
pub mod training;

use tooltune_run::Event;

pub fn observe(event: Event) {
    match event {
        Event::Note(text) => terminal::note(text),
        Event::Warning(text) => terminal::warn(text),
        Event::Progress(task) => progress::show(task),
        Event::Prepared(report) => terminal::note(data::text(report)),
        Event::Stoppable(_) => progress::clear(),
        Event::Started { done, steps } => progress::start_training(done, steps),
        Event::Step(metrics) => progress::show_step(metrics),
    }
}
