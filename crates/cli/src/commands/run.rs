use anyhow::Result;
use serde_json::json;
use tooltune_run::{EvalOptions, ExportOptions, Host, NothingHeldOut, Run, TrainOptions};

use super::eval::scores_even_if_unsaved;
use crate::args::{Common, TrainArgs};
use crate::view::{export, scores, terminal, training};

pub fn main(common: &Common, args: &TrainArgs, host: Host) -> Result<()> {
    let mut run = Run::open(&common.source()?, host)?;
    let trained = run.train(TrainOptions { restart: args.restart, claims_later_files: true })?;
    terminal::note(training::text(&trained));

    let exported = run.export(&ExportOptions::default())?;
    // Errors of stdout wait for the end: a reader that has closed it must not cost the run its evaluation.
    let printed_export = if common.json { Ok(()) } else { terminal::print(export::text(&exported)) };

    let (scored, saved) = match run.evaluate(&EvalOptions::default()) {
        Err(error) if error.is::<NothingHeldOut>() => {
            terminal::note(
                "Nothing is held out to evaluate on; `tune eval --suite reliability` needs nothing.",
            );
            (None, Ok(()))
        }
        evaluated => scores_even_if_unsaved(evaluated).map(|(report, saved)| (Some(report), saved))?,
    };
    let regression = scored.as_ref().and_then(|report| scores::regression(&report.results));
    let printed_scores = if common.json {
        terminal::print(
            json!({ "prepare": trained.data, "train": trained, "export": exported, "eval": scored }),
        )
    } else {
        scored.map_or(Ok(()), |report| terminal::print(format_args!("\n{}", scores::text(&report))))
    };
    regression.into_iter().for_each(terminal::warn);
    saved?;
    run.refresh_model_card()?;
    printed_export.and(printed_scores)
}
