//! Keeps this machine's paths out of what users pass on: model cards and reports.

use std::path::{MAIN_SEPARATOR, Path};

use serde_json::Value;

use crate::config::Config;

/// The absolute paths that a config names, longest first.
pub struct LocalPaths(Vec<String>);

impl LocalPaths {
    pub fn of(config: &Config) -> Self {
        let mut paths = [config.eval.suites.clone(), vec![config.train.out.display().to_string()]].concat();
        let mut values = vec![toml::Value::from(config.values.fixed().to_table())];
        while let Some(value) = values.pop() {
            match value {
                toml::Value::String(text) => paths.push(text),
                toml::Value::Array(items) => values.extend(items),
                toml::Value::Table(entries) => values.extend(entries.into_iter().map(|(_, value)| value)),
                _ => {}
            }
        }
        let trimmed = paths.iter().map(|path| path.trim_end_matches(MAIN_SEPARATOR).to_owned());
        let mut paths = Vec::from_iter(trimmed.filter(|path| Path::new(path).is_absolute()));
        paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
        Self(paths)
    }

    /// Replaces each of the paths in `text` with its last part.
    pub fn shorten(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, path| text.replace(path, &last_part(path)))
    }

    /// Shortens every string but those that quote a question or an answer.
    pub fn shorten_in_report(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.shorten(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.shorten_in_report(item)),
            Value::Object(entries) => {
                let is_quoted = |key: &str| ["messages", "expected", "answers", "contexts"].contains(&key);
                entries
                    .iter_mut()
                    .filter(|(key, _)| !is_quoted(key))
                    .for_each(|(_, item)| self.shorten_in_report(item));
                // vLLM and llama-server call a model by its path.
                if let Some(Value::String(model)) = entries.get_mut("model") {
                    *model = last_part(model);
                }
            }
            _ => {}
        }
    }
}

/// The last part of an absolute path. Any other name stays as it is.
pub fn last_part(name: &str) -> String {
    let last = Path::new(name).file_name().filter(|_| Path::new(name).is_absolute());
    last.map_or(name.to_owned(), |last| last.to_string_lossy().into_owned())
}
