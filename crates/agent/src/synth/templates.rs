//! Examples from phrasings with slots, and values for them.

use std::collections::HashSet;
use std::path::Path;

use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tooltune_chat::{Call, Conversation, Message};
use tooltune_data::{conversation_problem, read_text};

use super::slots::{Filling, Lists};
use super::{Draft, SynthData, SynthOptions};
use crate::{AgentError, Result};

/// The shortest list to hold values out of. A shorter one is a closed set, such as weekdays, and is trained whole.
const FEWEST_TO_HOLD_OUT: usize = 10;
/// Draws for each row that is wanted, since some are repeats.
const TRIES: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    system: String,
    #[serde(default)]
    values: Lists,
    #[serde(rename = "example")]
    examples: Vec<Template>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Template {
    say: Vec<String>,
    tool: Option<String>,
    #[serde(default)]
    arguments: Map<String, Value>,
    result: Option<String>,
    /// Further calls of the same turn.
    #[serde(default)]
    then: Vec<Step>,
    answer: Option<String>,
    category: Option<String>,
    weight: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    tool: String,
    #[serde(default)]
    arguments: Map<String, Value>,
    result: Option<String>,
}

/// Makes examples from a template file. Test rows get held-out phrasings, and held-out values from the longer lists. A
/// template whose calls break their schemas is an error.
pub fn from_templates(path: &Path, options: &SynthOptions) -> Result<SynthData> {
    let file = File::read(path)?;
    let mut lists = [Lists::new(), Lists::new()];
    for (name, values) in file.values {
        let share = if values.len() < FEWEST_TO_HOLD_OUT { 0.0 } else { options.test_share };
        let [train, test] = split(&values, share, 3, &mut options.random(0));
        lists[1].insert(name.clone(), if test.is_empty() { train.clone() } else { test });
        lists[0].insert(name, train);
    }

    let (mut drafts, weights) = (Vec::new(), file.examples.iter().map(Template::weight).sum::<f64>());
    for (number, template) in (1..).zip(&file.examples) {
        let invalid = |problem: String| invalid_example(path, number, &problem);
        let mut random = options.random(number);
        let phrasings = split(&template.say, options.test_share, 1, &mut random);
        for (side, share) in [1.0 - options.test_share, options.test_share].into_iter().enumerate() {
            let wanted = (options.count as f64 * share * template.weight() / weights).ceil() as usize;
            let mut seen = HashSet::new();
            for phrasing in phrasings[side].iter().cycle().take(TRIES * wanted) {
                let mut conversation = template
                    .fill(phrasing, Filling::new(&lists[side], &mut random), side == 1)
                    .map_err(|problem| invalid(format!("{problem} (in {phrasing:?})")))?;
                conversation.tools =
                    options.offer(&Vec::from_iter(template.then.iter().map(|step| &*step.tool)), &mut random);
                conversation.prepend_system(&file.system);
                if seen.len() < wanted && seen.insert(String::from_iter(conversation.requests())) {
                    conversation_problem(&conversation)
                        .map_or(Ok(()), |(_, problem)| Err(invalid(problem)))?;
                    let origin = json!({"made_by": "template", "phrasing": phrasing});
                    drafts.push(Draft {
                        conversation,
                        phrasing: phrasing.clone(),
                        is_test: side == 1,
                        category: template.category(),
                        origin,
                    });
                }
            }
        }
    }
    let mut data = SynthData::default();
    data.add(drafts);
    Ok(data)
}

/// Splits `items` into train and test. Train keeps at least half.
fn split<T: Clone>(items: &[T], share: f64, fewest: usize, random: &mut ChaCha8Rng) -> [Vec<T>; 2] {
    let mut train = items.to_vec();
    train.shuffle(random);
    let held = if share > 0.0 { ((items.len() as f64 * share).round() as usize).max(fewest) } else { 0 };
    let test = train.split_off(items.len() - held.min(items.len() / 2));
    [train, test]
}

fn invalid_example(path: &Path, number: usize, problem: &str) -> AgentError {
    AgentError::invalid(format!("{}, example {number}", path.display()), problem)
}

/// The first bare TOML date. JSON has no dates, so it would become a table with a key private to the TOML reader.
fn first_date(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::Datetime(date) => Some(date.to_string()),
        toml::Value::Array(items) => items.iter().find_map(first_date),
        toml::Value::Table(entries) => entries.values().find_map(first_date),
        _ => None,
    }
}

impl File {
    /// Reads and checks all templates before any is filled, since each one's share depends on all the weights.
    fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        if let Some(date) = toml::from_str::<toml::Value>(&text).ok().as_ref().and_then(first_date) {
            return Err(AgentError::invalid(
                path.display(),
                format!("put the date or time {date} in quotes"),
            ));
        }
        let mut file: Self =
            toml::from_str(&text).map_err(|error| AgentError::invalid(path.display(), error))?;
        for (number, template) in (1..).zip(&mut file.examples) {
            template.normalize().map_err(|problem| invalid_example(path, number, problem))?;
        }
        Ok(file)
    }
}

impl Template {
    /// Moves the first call into `then`, and checks the rules that the types cannot express.
    fn normalize(&mut self) -> Result<(), &'static str> {
        match self.tool.take() {
            Some(tool) => self.then.insert(
                0,
                Step { tool, arguments: std::mem::take(&mut self.arguments), result: self.result.take() },
            ),
            None if !self.arguments.is_empty() || self.result.is_some() || !self.then.is_empty() => {
                return Err("it needs a `tool`");
            }
            None if self.answer.is_none() => return Err("it needs a `tool` to call, or an `answer`"),
            None => {}
        }
        if self.say.is_empty() || !(self.weight() > 0.0 && self.weight() <= 1000.0) {
            return Err("it needs something to `say`, and a `weight` must be above 0 and at most 1000");
        }
        let is_whole = self.then.iter().all(|step| step.result.is_some() == self.answer.is_some());
        if is_whole { Ok(()) } else { Err("give an `answer` and a `result` for each call, or neither") }
    }

    fn weight(&self) -> f64 {
        self.weight.unwrap_or(1.0)
    }

    fn category(&self) -> String {
        let tools = Vec::from_iter(self.then.iter().map(|step| &*step.tool)).join(", ");
        self.category.clone().unwrap_or(if tools.is_empty() { "no tool".into() } else { tools })
    }

    /// Makes one conversation. A test row ends at its calls, since any text would pass as the reply to a result.
    fn fill(&self, phrasing: &str, mut filling: Filling, is_test: bool) -> Result<Conversation, String> {
        let mut messages = vec![Message::User(filling.said(phrasing)?)];
        let (mut calls, mut results) = (Vec::new(), Vec::new());
        for Step { tool, arguments, result } in &self.then {
            let arguments = arguments.iter().map(|(key, value)| Ok((key.clone(), filling.argument(value)?)));
            calls.push(Call { name: tool.clone(), arguments: arguments.collect::<Result<_, String>>()? });
            let content = result.as_deref().map(|result| filling.meant(result)).transpose()?;
            results.extend(content.map(|content| Message::ToolResult { name: Some(tool.clone()), content }));
        }
        let goes_on = calls.is_empty() || !is_test;
        messages.extend((!calls.is_empty()).then(|| Message::assistant("", calls)));
        if let Some(answer) = self.answer.as_ref().filter(|_| goes_on) {
            messages
                .extend(results.into_iter().chain([Message::assistant(filling.meant(answer)?, Vec::new())]));
        }
        Ok(Conversation { tools: Vec::new(), messages })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_dates_weights_that_cancel_out_and_unsaid_arguments_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("templates.toml");
        let options = SynthOptions { tools: Vec::new(), count: 10, test_share: 0.1, max_tools: 1, seed: 0 };
        let example = "[[example]]\nsay = ['Hi']\nanswer = 'Hi.'\n";
        for (text, problem) in [
            (format!("[values]\nday = [2026-01-31]\n{example}"), "2026-01-31 in quotes"),
            (format!("{example}{example}weight = -1.0"), "example 2"),
            (
                "values.n = [1]\n[[example]]\nsay = ['Add { n }']\ntool = 'add'\narguments.n = ['{n}']"
                    .into(),
                "use {n}, so each phrasing must say it",
            ),
        ] {
            std::fs::write(&path, text).unwrap();
            let message = from_templates(&path, &options).err().unwrap().to_string();
            assert!(message.contains(problem), "{message}");
        }
    }
}
