//! From the names of suites to their questions.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use tooltune_data::{Overlap, Prepared};
use tooltune_eval::{HOLDOUT, Question, Suite, holdout_questions, read_suite};

use crate::config::Config;

fn is_holdout(name: &str) -> bool {
    name.eq_ignore_ascii_case(HOLDOUT)
}

/// The first `eval.limit` questions of each suite. `tools` takes the place of `data.tools`, and `prepared` is asked for
/// only if the holdout is among the suites.
pub fn gather(
    config: &Config,
    tools: Option<&str>,
    prepared: impl Fn() -> Result<Prepared>,
) -> Result<Suite> {
    let mut all = Suite::default();
    for name in &config.eval.suites {
        let Suite { questions, left_out } =
            if is_holdout(name) { holdout_questions(&prepared()?)? } else { read(name, config, tools)? };
        all.questions.extend(questions.into_iter().take(config.eval.limit.unwrap_or(usize::MAX)));
        left_out.into_iter().for_each(|(reason, rows)| *all.left_out.entry(reason).or_default() += rows);
    }
    Ok(all)
}

fn read(name: &str, Config { data, .. }: &Config, tools: Option<&str>) -> Result<Suite> {
    Ok(read_suite(name, tools.or(data.tools.as_deref()).map(Path::new), &data.ignore_keys)?)
}

/// For each of the config's suites, its requests that are in the training data. The holdout's never are.
pub fn overlap(config: &Config, prepared: &Prepared) -> Result<BTreeMap<String, Vec<Overlap>>> {
    let of_suite = |name: &String| {
        let questions = read(name, config, None)?.questions;
        let mut requests: Vec<_> = questions.iter().filter_map(Question::request).collect();
        requests.dedup();
        Ok((name.clone(), prepared.overlap(&requests)?))
    };
    config.eval.suites.iter().filter(|name| !is_holdout(name)).map(of_suite).collect()
}
