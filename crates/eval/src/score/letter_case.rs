//! Where letter case matters: in text that a program looks up or runs, and not in text that names a city or a song.

use serde_json::Value;

/// Singular words that mark a parameter as case-sensitive, in its name or description.
const PLACES: &str =
    "path filepath pathname file filename folder directory dir glob regex regexp url uri sensitive";
/// Words that mark a parameter as case-sensitive only in its name: descriptions use them loosely.
const NAMES: &str =
    "pattern command cmd script sql code content branch ref id key token password hash old new";

/// A value's position in a call, which decides whether its case matters.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    schema: &'a Value,
    is_exact: bool,
}

impl<'a> Slot<'a> {
    pub fn parameter(name: &str, schema: &'a Value) -> Self {
        let description = schema["description"].as_str().unwrap_or_default();
        let is_exact = has_word(name, PLACES) || has_word(name, NAMES) || has_word(description, PLACES);
        Self { schema, is_exact }
    }

    pub fn item(self) -> Self {
        Self { schema: &self.schema["items"], ..self }
    }

    pub fn property(self, name: &str) -> Self {
        Self::parameter(name, &self.schema["properties"][name])
    }

    pub fn minds_case(self, expected: &str) -> bool {
        self.is_exact || !is_prose(expected)
    }
}

/// Whether `text`, in snake case, camel case or a sentence, has one of `words`.
fn has_word(text: &str, words: &str) -> bool {
    let mut spaced = String::new();
    for (before, c) in " ".chars().chain(text.chars()).zip(text.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
    }
    let is_listed = |word: &str| {
        words.split(' ').any(|listed| [Some(word), word.strip_suffix('s')].contains(&Some(listed)))
    };
    spaced.split(|c: char| !c.is_alphabetic()).any(is_listed)
}

/// Whether no word looks like a path, a file name, a flag or an identifier. An e-mail address counts as prose.
fn is_prose(text: &str) -> bool {
    let is_code = |word: &str| {
        let extension = word.rsplit_once('.').map_or("", |(_, ending)| ending);
        word.contains(['/', '\\', '_', '=', '*', '$', '|', '{', '`'])
            || word.starts_with('-') && word.contains(char::is_alphabetic)
            || extension.starts_with(char::is_lowercase) && !word.contains('@')
    };
    !text.split_whitespace().any(is_code)
}
