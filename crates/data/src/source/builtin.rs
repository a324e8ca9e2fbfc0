//! The data sets that are compiled into the program, named `builtin:NAME`.

pub(crate) const QUICKSTART: &str = include_str!("../../../../datasets/quickstart.jsonl");

pub(super) const BUILTIN: [(&str, &str); 3] = [
    ("quickstart", QUICKSTART),
    ("smoke", include_str!("../../../../datasets/smoke.jsonl")),
    ("agent", include_str!("../../../../datasets/agent.jsonl")),
];
