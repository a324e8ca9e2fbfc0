//! The tool catalog: names that every server accepts, each mapped back to its source's name.

use std::collections::{HashMap, HashSet};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tooltune_chat::Tool;
use tooltune_data::{inline_schema, read_tools, schema_problem};

/// OpenAI's limit on the length of a tool's name.
const LONGEST_NAME: usize = 64;

/// A tool as its source lists it.
#[derive(Clone)]
pub(crate) struct ListedTool {
    /// The tool's `name`, `description` and `parameters`.
    pub definition: Value,
    pub origin: Origin,
    pub warning: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// What the source calls the tool.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// The tool's index among the source's tools of the same name, from 0.
    #[serde(default, skip_serializing_if = "is_first")]
    pub namesake: usize,
    /// Whether a client sends the schema just so, which rules out respelling it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub verbatim: bool,
}

fn is_first(namesake: &usize) -> bool {
    *namesake == 0
}

pub struct Entry {
    pub tool: Tool,
    pub(crate) origin: Origin,
}

/// Case-insensitive glob patterns that select tools. An empty list lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub names: Vec<String>,
    pub categories: Vec<String>,
    pub excluded: Vec<String>,
    /// Patterns for the Nushell flags to offer. `input` counts as a flag.
    pub flags: Vec<String>,
}

impl Filter {
    /// Whether any of the patterns matches.
    pub fn matches(patterns: &[String], name: &str) -> bool {
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        patterns.iter().any(|pattern| {
            Pattern::new(pattern.trim()).is_ok_and(|pattern| pattern.matches_with(name, options))
        })
    }

    fn admits(&self, Entry { tool, origin }: &Entry) -> bool {
        let is_named =
            |patterns| [tool.name(), &origin.name].iter().any(|name| Self::matches(patterns, name));
        (self.names.is_empty() || is_named(&self.names))
            && (self.categories.is_empty()
                || origin.category.iter().any(|category| Self::matches(&self.categories, category)))
            && !is_named(&self.excluded)
    }
}

#[derive(Default)]
pub struct Catalog {
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
}

impl Catalog {
    /// Assigns names before filtering, so that a tool's name does not depend on the filter.
    pub(crate) fn new(listed: Vec<ListedTool>, filter: &Filter) -> Self {
        let names =
            unique_names(listed.iter().map(|tool| tool.definition["name"].as_str().unwrap_or_default()));
        let mut catalog = Self::default();
        for (ListedTool { mut definition, origin, warning }, name) in listed.into_iter().zip(names) {
            definition["name"] = name.as_str().into();
            if !origin.verbatim {
                definition["parameters"] = inline_schema(&definition["parameters"]);
            }
            match read_tools(&definition).map(|mut tools| Entry { tool: tools.remove(0), origin }) {
                Ok(entry) if filter.admits(&entry) => {
                    let invalid = schema_problem(&entry.tool)
                        .map(|problem| format!("has an invalid schema, which checks nothing: {problem}"));
                    catalog.warnings.extend(
                        warning.into_iter().chain(invalid).map(|warning| format!("`{name}` {warning}")),
                    );
                    catalog.entries.push(entry);
                }
                Ok(_) => {}
                Err(problem) => catalog
                    .warnings
                    .push(format!("`{name}` is left out, since Ollama would refuse it: {problem}")),
            }
        }
        for pattern in &filter.names {
            let alone = Filter { names: vec![pattern.clone()], ..Filter::default() };
            if !catalog.entries.iter().any(|entry| alone.admits(entry)) {
                catalog.warnings.push(format!("no tool that is kept is named `{pattern}`"));
            }
        }
        for pattern in &filter.excluded {
            if let Err(error) = Pattern::new(pattern.trim()) {
                catalog
                    .warnings
                    .push(format!("`{pattern}` excludes nothing, since it is no pattern: {}", error.msg));
            }
        }
        catalog
    }

    pub fn tools(&self) -> Vec<Tool> {
        self.entries.iter().map(|entry| entry.tool.clone()).collect()
    }

    /// Respells each tool as Ollama's Python client sends it.
    pub fn pass_through_python_client(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.tool = entry.tool.through_python_client());
    }

    /// The tools in OpenAI's form, with `origin` beside `function` where it adds anything.
    pub fn to_json(&self) -> Value {
        let listed = |Entry { tool, origin }: &Entry| {
            let mut listed = json!({"type": "function", "function": tool.definition()});
            if *origin != (Origin { name: tool.name().to_owned(), ..Origin::default() }) {
                listed["origin"] = json!(origin);
            }
            listed
        };
        self.entries.iter().map(listed).collect()
    }
}

/// Numbers the tools that share a name.
pub(crate) fn count_namesakes(listed: &mut [ListedTool]) {
    let mut seen = HashMap::<String, usize>::new();
    for ListedTool { origin, .. } in listed {
        let earlier = seen.entry(origin.name.clone()).or_default();
        (origin.namesake, *earlier) = (*earlier, *earlier + 1);
    }
}

/// Makes names unique, and of letters, digits, `_` and `-` only. A name that is already legal has priority.
pub(crate) fn unique_names<'a>(wanted: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let (wanted, mut taken) = (Vec::from_iter(wanted), HashSet::new());
    let kept =
        Vec::from_iter(wanted.iter().map(|&name| legal(name) == name && taken.insert(name.to_owned())));
    let settle = |(&name, is_kept): (&&str, bool)| {
        let stem = legal(name);
        let numbered = (2..).map(|number| format!("{stem:.room$}_{number}", room = LONGEST_NAME - 8));
        let mut choices = [stem.clone()].into_iter().chain(numbered);
        choices.find(|choice| is_kept || taken.insert(choice.clone())).expect("numbers do not run out")
    };
    wanted.iter().zip(kept).map(settle).collect()
}

fn legal(name: &str) -> String {
    let letters = name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
    Some(String::from_iter(letters.take(LONGEST_NAME)))
        .filter(|name| !name.is_empty())
        .unwrap_or("tool".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn names_come_out_legal_and_unique_and_legal_ones_unchanged(wanted in prop::collection::vec("(x{63})?[a_ .2é]{0,3}", 0..20)) {
            let names = unique_names(wanted.iter().map(String::as_str));
            prop_assert_eq!(HashSet::<&String>::from_iter(&names).len(), wanted.len());
            prop_assert!(names.iter().all(|name| legal(name) == *name));
            prop_assert!(wanted.iter().all(|name| legal(name) != *name || names.contains(name)));
        }
    }
}
