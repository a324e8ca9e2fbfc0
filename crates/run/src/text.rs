//! Numbers and names as messages spell them.

use std::path::Path;

use unit_prefix::NumberPrefix;

/// "512 B", or "1.50 GiB".
pub fn bytes(bytes: u64) -> String {
    match NumberPrefix::binary(bytes as f64) {
        NumberPrefix::Standalone(number) => format!("{number} B"),
        NumberPrefix::Prefixed(prefix, number) => format!("{number:.2} {prefix}B"),
    }
}

/// "1,200".
pub fn count(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// "1 step", or "1,200 steps".
pub fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Quoted so that a POSIX shell, or on Windows PowerShell, reads it back as one word.
pub(crate) fn shell_word(word: &str) -> String {
    if cfg!(windows) {
        return powershell_word(word);
    }
    shlex::Quoter::new().allow_nul(true).quote(word).expect("only a NUL is refused").into_owned()
}

fn powershell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || r"\/:._-".contains(c)) {
        return word.to_owned();
    }
    // PowerShell takes typographic quotes for plain ones.
    let escaped =
        "'‘’‚‛".chars().fold(word.to_owned(), |word, quote| word.replace(quote, &format!("{quote}{quote}")));
    format!("'{escaped}'")
}

pub(crate) fn shell_path(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn powershell_gets_paths_as_they_are_and_other_text_in_quotes() {
        let quoted = [r"C:\runs\a-1", r"my runs\$a", "<|end|>", "it's ’", ""].map(powershell_word);
        assert_eq!(quoted, [r"C:\runs\a-1", r"'my runs\$a'", "'<|end|>'", "'it''s ’’'", "''"]);
    }

    #[test]
    fn numbers_get_separators_and_units() {
        assert_eq!([0, 999, 1000, 1_002_030].map(count), ["0", "999", "1,000", "1,002,030"]);
        assert_eq!([1023, 1024, 3 << 29].map(bytes), ["1023 B", "1.00 KiB", "1.50 GiB"]);
    }
}
