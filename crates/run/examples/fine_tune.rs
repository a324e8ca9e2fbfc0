//! Trains, exports and evaluates a config: `cargo run --release --example fine_tune -- quickstart`.

use tooltune_run::{ConfigSource, EvalOptions, Event, ExportOptions, Host, Run, TrainOptions};

fn main() -> anyhow::Result<()> {
    let config = std::env::args().nth(1).unwrap_or("smoke".into());
    let host = Host::new(|event| match event {
        Event::Note(text) | Event::Warning(text) => eprintln!("{text}"),
        Event::Step(metrics) => eprintln!("step {}: loss {:.4}", metrics.step, metrics.loss),
        _ => {}
    });
    let mut run = Run::open(&ConfigSource::new(config, &[])?, host)?;

    let trained = run.train(TrainOptions::default())?;
    println!("The adapter is in {}", trained.adapter.display());

    if let Some(gguf) = run.export(&ExportOptions::default())?.gguf {
        println!("The model is {}", gguf.first.gguf.display());
    }

    let results = run.evaluate(&EvalOptions::default())?.results;
    for scores in results.base.iter().chain(&results.tuned) {
        println!("{} gets {} of {} right", scores.model, scores.all.correct, scores.all.total);
    }
    Ok(())
}
