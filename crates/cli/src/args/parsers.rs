//! Parsers for the values that several commands take.

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};

pub fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Takes one of `all` by its name.
pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |typed: String| {
        all.into_iter().find(|&value| name(value) == typed).expect("clap has checked it")
    };
    PossibleValuesParser::new(all.map(name)).map(named)
}

pub fn temperature(typed: &str) -> Result<f32, &'static str> {
    typed
        .parse()
        .ok()
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or("it must be a number from 0 to 100")
}

/// A number over 1 can only be a percentage.
pub fn share(typed: &str) -> Result<f64, &'static str> {
    let number = typed.trim_end_matches('%').parse::<f64>().ok();
    let share =
        number.map(|number| if typed.ends_with('%') || number > 1.0 { number / 100.0 } else { number });
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("it must be a share such as 0.8, or a percentage such as 80%")
}
