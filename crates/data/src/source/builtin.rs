//! The data sets that are compiled into the program, named `builtin:NAME`.

pub(crate) const QUICKSTART: &str = include_str!("../../../../datasets/quickstart.jsonl");

pub(super) const BUILTIN: [(&str, &str); 3] = [
    ("quickstart", QUICKSTART),
    ("smoke", include_str!("../../../../datasets/smoke.jsonl")),
    ("agent", include_str!("../../../../datasets/agent.jsonl")),
];

/// Pipelines before this one had only the first rows of [`QUICKSTART`].
const MORE_QUICKSTART_SINCE: u32 = 5;
const FIRST_QUICKSTART_ROWS: usize = 149;

/// A built-in set as version `pipeline` had it, so that to a run of that version its data has not changed.
pub(crate) fn as_of(pipeline: u32, set: &[u8]) -> &[u8] {
    if pipeline >= MORE_QUICKSTART_SINCE || set != QUICKSTART.as_bytes() {
        return set;
    }
    &set[..QUICKSTART.split_inclusive('\n').take(FIRST_QUICKSTART_ROWS).map(str::len).sum()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickstart_still_begins_with_the_rows_of_version_0_1() {
        let hash = tooltune_files::sha256(as_of(3, QUICKSTART.as_bytes())).unwrap();
        assert_eq!(hash, "f4d238f2fa9c3ebb3c2395f6bc8248438a46ab0d881b7761128e1af62484ccd2");
    }
}
