//! Python source as logical lines of tokens. Nothing is run, and only as much is parsed as signatures need.

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A name, a keyword or a number.
    Word(&'a str),
    Text(String),
    Sign(char),
}

pub(super) struct Line<'a> {
    pub is_indented: bool,
    pub tokens: Vec<Token<'a>>,
}

pub(super) fn lines(source: &str) -> Result<Vec<Line<'_>>, String> {
    let (mut lines, mut tokens, mut rest) = (Vec::new(), Vec::new(), source);
    let (mut depth, mut is_indented) = (0usize, source.starts_with([' ', '\t']));
    let problem = |rest: &str, what: &str| {
        format!("line {} has {what}", source[..source.len() - rest.len()].split('\n').count())
    };
    while let Some(first) = rest.chars().next() {
        let word =
            &rest[..rest.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).unwrap_or(rest.len())];
        let is_prefix = word.len() <= 2 && word.chars().all(|c| "rRbBuUfFtT".contains(c));
        if is_prefix && rest[word.len()..].starts_with(['"', '\'']) {
            let (text, after) = string(&rest[word.len()..], word.contains(['r', 'R']))
                .ok_or_else(|| problem(rest, "a string that never ends"))?;
            tokens.push(Token::Text(text));
            rest = after;
            continue;
        }
        let mut len = first.len_utf8();
        match first {
            '#' => len = rest.find('\n').unwrap_or(rest.len()),
            '\\' => len = rest.find('\n').map_or(len, |end| end + 1),
            '\n' if depth == 0 => {
                lines.extend(
                    (!tokens.is_empty()).then(|| Line { is_indented, tokens: std::mem::take(&mut tokens) }),
                );
                is_indented = rest[1..].starts_with([' ', '\t']);
            }
            _ if first.is_whitespace() => {}
            _ if !word.is_empty() => {
                len = word.len();
                tokens.push(Token::Word(word));
            }
            _ => {
                depth = depth
                    .checked_add_signed(nesting(&Token::Sign(first)))
                    .ok_or_else(|| problem(rest, "a bracket that closes nothing"))?;
                tokens.push(Token::Sign(first));
            }
        }
        rest = &rest[len..];
    }
    lines.extend((!tokens.is_empty()).then_some(Line { is_indented, tokens }));
    if depth == 0 { Ok(lines) } else { Err("a bracket is never closed".into()) }
}

/// The string literal that `source` opens with, and what follows it.
fn string(source: &str, is_raw: bool) -> Option<(String, &str)> {
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| source.starts_with(quote))?;
    let (mut text, mut rest) = (String::new(), source[quote.len()..].chars());
    while !rest.as_str().starts_with(quote) {
        match rest.next()? {
            '\n' if quote.len() == 1 => return None,
            '\\' => match rest.next()? {
                escaped if is_raw => text.extend(['\\', escaped]),
                '\n' => {}
                'n' => text.push('\n'),
                't' => text.push('\t'),
                escaped @ ('\\' | '"' | '\'') => text.push(escaped),
                escaped => {
                    let digits = [('x', 2), ('u', 4), ('U', 8)].iter().find(|(letter, _)| *letter == escaped);
                    let code = digits.and_then(|&(_, len)| {
                        let (hex, after) = rest.as_str().split_at_checked(len)?;
                        Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, after))
                    });
                    match code {
                        Some((character, after)) => {
                            text.push(character);
                            rest = after.chars();
                        }
                        None => text.extend(['\\', escaped]),
                    }
                }
            },
            character => text.push(character),
        }
    }
    Some((text, &rest.as_str()[quote.len()..]))
}

fn nesting(token: &Token) -> isize {
    match token {
        Token::Sign('(' | '[' | '{') => 1,
        Token::Sign(')' | ']' | '}') => -1,
        _ => 0,
    }
}

/// Splits at each `sign` that stands outside brackets. A closing bracket stands outside its pair.
pub(super) fn split<'t, 'a>(tokens: &'t [Token<'a>], sign: char) -> Vec<&'t [Token<'a>]> {
    let mut depth = 0;
    let is_separator = |token: &Token| {
        depth += nesting(token);
        depth == 0 && *token == Token::Sign(sign)
    };
    tokens.split(is_separator).collect()
}

/// The text of a statement that is only string literals.
pub(super) fn only_text(tokens: &[Token]) -> Option<String> {
    let texts =
        tokens.iter().map(|token| if let Token::Text(text) = token { Some(text.as_str()) } else { None });
    texts.collect::<Option<String>>().filter(|_| !tokens.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_source_is_read_or_refused_by_name(source in r#"(def f|class |[\[\](),:=|'"\\#\n uxé]|int|""")*"#) {
            if let Err(problem) = super::super::read(&source) {
                prop_assert!(problem.contains("string") || problem.contains("bracket"), "{}", problem);
            }
        }
    }
}
