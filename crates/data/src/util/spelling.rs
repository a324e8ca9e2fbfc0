//! Matches the names of keys and columns despite case, punctuation and typos.

/// Whether someone who wrote `found` most likely meant `wanted`.
pub(crate) fn resembles(found: &str, wanted: &str) -> bool {
    let stems: &[&str] = match wanted {
        "arguments" | "parameters" => &["argument", "param", "args"],
        "calls" => &["toolcall"],
        _ => &[],
    };
    let found = bare(found);
    let wanted = bare(wanted);
    stems.iter().any(|stem| found.contains(stem))
        || found.len().abs_diff(wanted.len()) < 2 && strsim::osa_distance(&found, &wanted) < 2
}

/// `name` in lower case, with only its letters and digits.
pub(crate) fn bare(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// The words of a name in snake case, in camel case or with spaces, in lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        spaced.extend((after_lower && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
        after_lower = c.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Whether `word` is one of the words of `list`.
pub(crate) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(crate) fn misspelled(found: &str, meant: &str) -> String {
    format!("`{found}` is not read; if it means `{meant}`, spell it so")
}
