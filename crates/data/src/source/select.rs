//! Which files of a data set make up a config and a split.

use glob::Pattern;
use yaml_rust2::{Yaml, YamlLoader};

use crate::types::example::is_evaluation_split;
use crate::{Source, Split};

/// The limit on YAML aliases. They can make a short text a huge tree, and a card's configs need none.
const MOST_ALIASES: usize = 4;

/// A file, and the split that the card gives it.
type Listed = (String, Option<String>);

/// Chooses the files to read among `names`. Unless a split is named, a set's evaluation splits are never trained on,
/// and are what `eval_sources` takes from it. A folder has splits only if one is `train`: else `dev` may be any file's
/// name.
pub(super) fn select(
    names: Vec<String>,
    card: &str,
    source: &Source,
    purpose: Split,
    is_published: bool,
) -> Result<Vec<String>, String> {
    let files = of_config(names, &configs(card), source.config.as_deref(), is_published)?;
    let is_in = |(name, split): &Listed, wanted: &dyn Fn(&str) -> bool| match split {
        Some(split) => wanted(split),
        None => name.split(|c: char| !c.is_ascii_alphabetic()).chain(name.split(['/', '.', '-'])).any(wanted),
    };
    let names = |files: Vec<Listed>| Vec::from_iter(files.into_iter().map(|(name, _)| name));
    let (evaluation, training): (Vec<_>, Vec<_>) =
        files.iter().cloned().partition(|file| is_in(file, &is_evaluation_split));
    let Some(split) = &source.split else {
        let is_training = |word: &str| word.eq_ignore_ascii_case("train");
        let has_splits = is_published || training.iter().any(|file| is_in(file, &is_training));
        return Ok(names(match purpose {
            _ if !has_splits => files,
            Split::Holdout if !evaluation.is_empty() => evaluation,
            _ => training,
        }));
    };
    let (chosen, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| is_in(file, &|word| word.eq_ignore_ascii_case(split)));
    if !chosen.is_empty() {
        Ok(names(chosen))
    } else if split.eq_ignore_ascii_case("train") && !training.is_empty() {
        // As in the `datasets` library, files that name no split are for training.
        Ok(names(training))
    } else {
        let known = others.into_iter().map(|(name, split)| split.unwrap_or(name));
        Err(format!("has no split `{split}`; it has {}", some_of(known.collect())))
    }
}

fn of_config(
    names: Vec<String>,
    configs: &[Yaml],
    wanted: Option<&str>,
    is_published: bool,
) -> Result<Vec<Listed>, String> {
    let name_of = |config: &Yaml| config["config_name"].as_str().unwrap_or("default").to_owned();
    let config = match wanted {
        Some(wanted) => configs.iter().find(|config| name_of(config).eq_ignore_ascii_case(wanted)),
        None if !is_published => None,
        None => configs.iter().find(|config| {
            configs.len() == 1 || config["default"].as_bool() == Some(true) || name_of(config) == "default"
        }),
    };
    if let Some(config) = config {
        let patterns = patterns(config);
        let listed = |name: String| {
            let (_, split) = patterns.iter().find(|(pattern, _)| pattern.matches(&name))?;
            Some((name, split.clone()))
        };
        return Ok(names.into_iter().filter_map(listed).collect());
    }
    let is_wanted = |name: &&String| {
        wanted.is_none_or(|wanted| name.split(['/', '.']).any(|part| part.eq_ignore_ascii_case(wanted)))
    };
    let files: Vec<_> = names.iter().filter(is_wanted).map(|name| (name.clone(), None)).collect();
    match wanted {
        Some(wanted) if files.is_empty() => {
            let known = if configs.is_empty() { names } else { configs.iter().map(name_of).collect() };
            Err(format!("has no config `{wanted}`; it has {}", some_of(known)))
        }
        _ => Ok(files),
    }
}

fn some_of(mut names: Vec<String>) -> String {
    names.dedup();
    let more = if names.len() > 12 { " and more" } else { "" };
    names.truncate(12);
    names.join(", ") + more
}

/// The `configs` in the front matter of a data set's README.
fn configs(card: &str) -> Vec<Yaml> {
    let front =
        card.strip_prefix("---").and_then(|rest| rest.split_once("\n---")).map_or("", |(front, _)| front);
    let Some(start) = front.find("\nconfigs:") else { return Vec::new() };
    let mut lines = front[start + 1..].split_inclusive('\n');
    let section: String = lines
        .next()
        .into_iter()
        .chain(lines.take_while(|line| !line.starts_with(char::is_alphabetic)))
        .collect();
    if section.matches('&').count() > MOST_ALIASES {
        return Vec::new();
    }
    let documents = YamlLoader::load_from_str(&section).unwrap_or_default();
    documents.first().and_then(|document| document["configs"].as_vec().cloned()).unwrap_or_default()
}

/// A config's files, each pattern with its split.
fn patterns(config: &Yaml) -> Vec<(Pattern, Option<String>)> {
    let items = |value: &Yaml| value.as_vec().cloned().unwrap_or_else(|| vec![value.clone()]);
    let folder =
        config["data_dir"].as_str().map_or(String::new(), |dir| format!("{}/", dir.trim_end_matches('/')));
    let mut patterns = Vec::new();
    for item in items(&config["data_files"]) {
        let split = item["split"].as_str().map(str::to_owned);
        for path in items(if split.is_some() { &item["path"] } else { &item }) {
            let pattern =
                Pattern::new(&format!("{folder}{}", path.as_str().unwrap_or("*").trim_start_matches("./")));
            patterns.extend(pattern.ok().map(|pattern| (pattern, split.clone())));
        }
    }
    patterns
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARD: &str = "---\nlicense: mit\nconfigs:\n- config_name: calls\n  default: true\n  data_files:\n  \
        - split: train\n    path: a/part-*\n  - split: dev\n    path: [a/rest.json]\n\
        - config_name: json_mode\n  data_files: \"b-rows.json\"\ntags: [x]\n---\n# Rows";

    fn chosen(
        names: &[&str],
        card: &str,
        [config, split]: [Option<&str>; 2],
        purpose: Split,
    ) -> Result<String, String> {
        let source =
            Source { config: config.map(Into::into), split: split.map(Into::into), ..Source::default() };
        select(names.iter().map(|&name| name.into()).collect(), card, &source, purpose, true)
            .map(|names| names.join(" "))
    }

    #[test]
    fn a_card_says_which_files_make_a_config_and_a_split() {
        let of =
            |choice, purpose| chosen(&["a/part-0.json", "a/rest.json", "b-rows.json"], CARD, choice, purpose);
        assert_eq!(of([None, None], Split::Train).unwrap(), "a/part-0.json");
        assert_eq!(of([None, None], Split::Holdout).unwrap(), "a/rest.json");
        assert_eq!(of([Some("calls"), Some("dev")], Split::Train).unwrap(), "a/rest.json");
        assert_eq!(of([Some("json_mode"), Some("train")], Split::Train).unwrap(), "b-rows.json");
        assert_eq!(
            of([Some("cals"), None], Split::Train).unwrap_err(),
            "has no config `cals`; it has calls, json_mode"
        );
        assert_eq!(
            of([None, Some("test")], Split::Train).unwrap_err(),
            "has no split `test`; it has train, dev"
        );
    }

    #[test]
    fn without_a_card_the_paths_say_it() {
        let names = ["en/test-00000-of-00001.parquet", "en/train_sft-0.parquet", "contest.jsonl"];
        let of = |choice, purpose| chosen(&names, "", choice, purpose).unwrap();
        assert_eq!(of([None, None], Split::Train), names[1..].join(" "));
        assert_eq!(of([None, None], Split::Holdout), names[0]);
        assert_eq!(of([Some("en"), None], Split::Train), names[1]);
        assert_eq!(of([None, Some("train_sft")], Split::Train), names[1]);
        assert_eq!(chosen(&names[1..], "", [None, None], Split::Holdout).unwrap(), names[1..].join(" "));
    }
}
