//! The base model's terms, which a tuned model must carry with it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use tooltune_weights::WeightsError;

use crate::{Options, Result};

/// The files of a model's folder that the notice is made from; none is required. The last is the model card.
pub const LICENCE_FILES: [&str; 8] =
    ["LICENSE", "LICENSE.txt", "LICENSE.md", "LICENCE", "NOTICE", "NOTICE.txt", "USE_POLICY.md", MODEL_CARD];
const MODEL_CARD: &str = "README.md";

const MAX_BYTES: u64 = 1 << 20;

/// A `required` notice takes the place of the licence that the model card names.
pub(crate) fn notice(options: &Options, required: Option<&str>) -> Result<String> {
    let read = |name: &str| read_optional(&options.model_dir.join(name));
    let mut terms = Vec::new();
    if let Some(notice) = required {
        terms.push(notice.to_owned());
    } else if let Some(licence) = read(MODEL_CARD)?.as_deref().and_then(licence_in_card) {
        terms.push(format!("The base model's licence: {licence}"));
    }
    for name in LICENCE_FILES.into_iter().filter(|&name| name != MODEL_CARD) {
        terms.extend(read(name)?.map(|text| text.trim_end().to_owned()).filter(|text| !text.is_empty()));
    }
    if terms.is_empty() {
        terms.push(
            "The base model's files at hand name no licence. Find its terms before sharing this model."
                .into(),
        );
    }
    let change = if options.tuning.is_some() { "modified by fine-tuning" } else { "converted for serving" };
    let id = Path::new(options.model_id);
    let name = id.file_name().filter(|_| id.is_absolute()).unwrap_or(id.as_os_str());
    Ok(format!("This model is {}, {change}.\n\n{}", name.display(), terms.join("\n\n")))
}

/// Lenient, since a Latin-1 `©` or a card full of images must not cost a finished run its export.
fn read_optional(path: &Path) -> Result<Option<String>> {
    if !path.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| WeightsError::Read { path: path.to_owned(), cause })?;
    // A card's licence stands at its top. Terms must be whole.
    if bytes.len() as u64 > MAX_BYTES && !path.ends_with(MODEL_CARD) {
        let problem = format!("it is over the limit of {} MiB", MAX_BYTES >> 20);
        return Err(WeightsError::Invalid { path: path.to_owned(), problem }.into());
    }
    Ok(Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()))
}

/// What the card's YAML front matter gives as `license`, `license_name` and `license_link`.
fn licence_in_card(card: &str) -> Option<String> {
    let mut lines = card.trim_start().split(['\r', '\n']).map(str::trim_end);
    lines.next().filter(|&first| first == "---")?;
    let mut found = Vec::new();
    let mut wanted = false;
    for line in lines.take_while(|&line| line != "---") {
        // A value stands after its key, or in the list or block below it.
        let value = match line.split_once(':') {
            Some((key, value)) if !line.starts_with([' ', '-']) => {
                wanted = ["license", "license_name", "license_link"].contains(&key.trim_end());
                value
            }
            _ => line.trim_start_matches([' ', '-']),
        };
        let value = value.split(" #").next().unwrap_or(value).trim_matches([' ', '"', '\'', '[', ']']);
        if wanted && !line.trim_start().starts_with('#') && !["", "other", ">-", ">", "|"].contains(&value) {
            found.push(value);
        }
    }
    (!found.is_empty()).then(|| found.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_licence_is_read_from_front_matter_as_people_write_it() {
        for front_matter in [
            "license: mit",
            "tags:\n- a\nlicense: \"mit\"  # permissive\r\nlanguage:\n- en",
            "license:\n- mit\n# a comment\ntags:\n- a",
            "license: [mit]\rlanguage: en",
            "license: other\nlicense_name: >-\n  mit",
        ] {
            let card = format!("\n---\n{front_matter}\n---\nlicense: not this one");
            assert_eq!(licence_in_card(&card).as_deref(), Some("mit"), "{front_matter}");
        }
        let linked = "---\nlicense_name: own\nlicense_link: https://example.com/terms#use\n---";
        assert_eq!(licence_in_card(linked).unwrap(), "own, https://example.com/terms#use");
        assert_eq!(licence_in_card("# Title\nlicense: mit"), None);
        assert_eq!(licence_in_card("---\nmodel:\n  license: mit\n---"), None);
    }
}
