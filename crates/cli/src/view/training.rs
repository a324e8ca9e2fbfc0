//! Training as it goes, and how it ended.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar};
use tooltune_run::reports::TrainReport;
use tooltune_train::Metrics;

use super::terminal;

/// Where there is no bar, the least time between two lines of progress.
const LINE_EVERY: Duration = Duration::from_secs(5);

pub fn text(report: &TrainReport) -> String {
    let mut text =
        String::from(if report.already_finished { "This run has already finished" } else { "Finished" });
    text.extend(
        report.steps.zip(report.loss).map(|(steps, loss)| format!(" at step {steps}, with loss {loss:.4}")),
    );
    text.extend(report.eval_loss.map(|loss| format!(" and held-out loss {loss:.4}")));
    let earlier = report.adapter_step.filter(|_| report.adapter_step != report.steps);
    text.extend(report.eval_accuracy.map(|share| match earlier {
        Some(step) => {
            format!(". Step {step} did best on the holdout, with {:.1}% right, and is kept", 100.0 * share)
        }
        None => format!("; {:.1}% of the held-out questions are right", 100.0 * share),
    }));
    format!("{text}. The adapter is in {}", report.adapter.display())
}

/// Shows the loss, the speed and the time left.
pub struct Meter {
    bar: ProgressBar,
    steps: usize,
    resumed_after: usize,
    started: Instant,
    last_line: Option<Instant>,
}

impl Meter {
    pub fn start(done: usize, steps: usize) -> Self {
        let bar = terminal::bar("Training", "{wide_msg}");
        bar.set_length(steps as u64);
        bar.set_position(done as u64);
        bar.set_message(format!("step {done}/{steps}"));
        Self { bar, steps, resumed_after: done, started: Instant::now(), last_line: None }
    }

    pub fn show(&mut self, &Metrics { step, loss, tokens, seconds, eval_loss, eval_accuracy, .. }: &Metrics) {
        // The time left goes by the clock, so that saving and the held-out loss count too.
        let left =
            self.started.elapsed().mul_f64((self.steps - step) as f64 / (step - self.resumed_after) as f64);
        let (steps, speed) = (self.steps, tokens as f64 / seconds);
        let line = format!(
            "step {step}/{steps}  loss {loss:.4}  {speed:.0} tokens/s  {:#} left",
            HumanDuration(left)
        );
        let line_is_due = step == steps || self.last_line.is_none_or(|last| last.elapsed() >= LINE_EVERY);
        if !terminal::shows_bars() && line_is_due {
            terminal::note(&line);
            self.last_line = Some(Instant::now());
        }
        if let Some(loss) = eval_loss {
            let accuracy = eval_accuracy.map(|share| format!(", accuracy {:.1}%", 100.0 * share));
            terminal::note(format_args!(
                "step {step}/{steps}  held-out loss {loss:.4}{}",
                accuracy.unwrap_or_default()
            ));
        }
        self.bar.set_message(line);
        self.bar.set_position(step as u64);
    }
}
