use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tooltune_testkit::repository;
use tooltune_weights::Base;

use super::file::PRESETS;
use super::*;

const MINIMAL: &str = "[model]\nid = 'a/b'\n";

fn load(text: &str, sets: &[&str]) -> Result<Config> {
    Config::new(ConfigFile::parse(text, "my.toml".into(), "my")?, &Values::from_assignments(sets)?)
}

fn refusal(text: &str, sets: &[&str]) -> String {
    format!("{:#}", load(text, sets).unwrap_err())
}

fn changes(before: &[&str], after: &[&str]) -> Vec<String> {
    let values = |sets| load(MINIMAL, sets).unwrap().completed(&Values::default(), None).unwrap().values;
    values(after).changes_from(&values(before)).iter().map(ToString::to_string).collect()
}

#[test]
fn every_file_of_configs_is_a_preset_that_loads() {
    let entries = fs::read_dir(repository().join("configs")).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    let mut presets: Vec<_> = PRESETS.iter().map(|(name, _)| format!("{name}.toml")).collect();
    files.sort();
    presets.sort();
    assert_eq!(files, presets);
    for (name, text) in PRESETS {
        load(text, &[]).unwrap_or_else(|error| panic!("{name}: {error:#}"));
    }
}

#[test]
fn the_gemma_presets_are_the_defaults_with_a_model_and_from_4b_up_the_published_recipe() {
    let published = [
        "model.base=nf4",
        "train.lr=1e-4",
        "train.epochs=1",
        "train.batch_size=1",
        "train.grad_accum=8",
        "train.decision_weight=1",
        "augment.tool_removed=0",
        "augment.value_withheld=0",
        "augment.no_tool=0",
        "export.quant=['Q4_K_M']",
    ];
    for size in ["270m", "1b", "4b", "12b", "27b"] {
        let preset =
            Config::new(ConfigFile::find(Some(Path::new(size))).unwrap(), &Values::default()).unwrap();
        let (model, recipe) = (
            format!("model.id=unsloth/gemma-3-{size}-it"),
            if ["270m", "1b"].contains(&size) { &[][..] } else { &published },
        );
        assert_eq!(preset.values, load(MINIMAL, &[&[model.as_str()], recipe].concat()).unwrap().values);
        assert_eq!(preset.train.out, Path::new("checkpoints").join(size));
    }
}

/// Turns `[text](target)` into `text`.
fn without_links(markdown: &str) -> String {
    let mut parts = markdown.split("](");
    let first = parts.next().into_iter();
    String::from_iter(first.chain(parts.map(|part| part.split_once(')').unwrap().1))).replace('[', "")
}

#[test]
fn the_manual_lists_exactly_the_keys_with_their_defaults_and_help() {
    let manual = fs::read_to_string(repository().join("docs/config.md")).unwrap();
    let keys = manual.split("\n## ").find(|section| section.starts_with("Keys")).unwrap();
    let rows = keys.lines().filter(|line| line.starts_with("| `"));
    let rows: Vec<Vec<_>> = rows.map(|line| line.split('|').map(str::trim).collect()).collect();
    assert_eq!(rows.len(), KEYS.len());
    for (row, key) in rows.iter().zip(KEYS) {
        assert_eq!(row[1].trim_matches('`'), key.name);
        if let Some(default) = key.default {
            assert_eq!(
                key.parse(row[2].trim_matches('`')).unwrap(),
                key.parse(default).unwrap(),
                "{}",
                key.name
            );
        }
        assert_eq!(row[2].contains("chosen"), key.is_chosen, "{}", key.name);
        assert_eq!(row[3] == "yes", !key.is_fixed, "{}", key.name);
        assert!(without_links(row[4]).starts_with(key.help), "{}: {}", key.name, key.help);
    }
}

#[test]
fn keys_with_no_default_reach_their_fields() {
    let text = "[model]\nid = 'a/b'\nformat = 'chatml'\n[data]\neval_sources = ['x', 'y']\nmax_example_len = 9000\n\
                [train]\nmax_steps = 7\nexamples_per_step = 3\nout = 'here'";
    let Config { model, data, train, .. } = load(text, &[]).unwrap();
    assert_eq!((model.format, data.longest_example()), (Some(Format::CHATML), 9000));
    assert_eq!(data.eval_sources, ["x".into(), "y".into()]);
    assert_eq!((train.max_steps, train.examples_per_step, train.out), (Some(7), Some(3), "here".into()));
}

#[test]
fn set_takes_toml_or_a_bare_string() {
    let sets =
        ["train.lr=1", "train.lr = 2e-4", "data.sources=a=b.jsonl", "train.out=2025", "model.base=BF16"];
    let config = load(MINIMAL, &sets).unwrap();
    assert_eq!(
        (config.train.lr, config.model.base, config.train.out),
        (Some(2e-4), Some(Base::Bf16), "2025".into())
    );
    assert_eq!(config.data.sources, ["a=b.jsonl".into()]);
    assert_eq!(load(MINIMAL, &["data.sources=['a', \"b\"]"]).unwrap().data.sources, ["a".into(), "b".into()]);
    assert_eq!(
        load(MINIMAL, &["train.out=~/run"]).unwrap().train.out,
        std::env::home_dir().unwrap().join("run")
    );
}

#[test]
fn set_displaces_the_files_alternative() {
    let text = format!("{MINIMAL}[train]\nmax_steps = 9\nexamples_per_step = 6\ngrad_accum = 2");
    let train = load(&text, &[]).unwrap().train;
    assert_eq!((train.max_steps, train.examples_per_step), (Some(9), Some(6)));
    let train = load(&text, &["train.epochs=2", "train.batch_size=3"]).unwrap().train;
    assert_eq!(
        (train.max_steps, train.examples_per_step, train.epochs, train.grad_accum),
        (None, None, Some(2), Some(2))
    );
}

#[test]
fn a_file_from_a_windows_editor_reads_the_same() {
    let saved = "\u{feff}\r\n[model]\r\nid = 'a/b'\r\nbase = 'NF4'\r\n\r\n[export]\r\nquant = 'Q8_0'";
    assert_eq!(load(saved, &[]).unwrap().values, load(MINIMAL, &["model.base=nf4"]).unwrap().values);
}

#[test]
fn an_unknown_key_names_the_nearest() {
    for (typed, meant) in [
        ("train.epoch", "train.epochs"),
        ("trian.lr", "train.lr"),
        ("Train.LR", "train.lr"),
        ("lr", "train.lr"),
        ("train.learning_rate", "train.lr"),
        ("train.max_len", "data.max_len"),
        ("data.max_length", "data.max_len"),
        ("data.source", "data.sources"),
        ("lora.rank", "lora.r"),
        ("lora.lora_alpha", "lora.alpha"),
        ("train.gradient_accumulation_steps", "train.grad_accum"),
    ] {
        let expected = format!("my.toml: unknown key `{typed}`; the nearest known key is `{meant}`");
        assert_eq!(refusal(&format!("{typed} = 1"), &[]), expected);
    }
}

#[test]
fn a_bad_value_is_told_what_is_wanted() {
    for (set, wanted) in [
        ("train.lr=0", "train.lr must be a number above 0, not 0"),
        ("train.lr=nan", "a number above 0"),
        ("train.lr=1e300", "a number above 0"),
        ("train.lr=0,001", "a number above 0, not \"0,001\""),
        ("train.weight_decay=-1", "0 or more"),
        ("train.warmup=100", "at least 0 and below 1"),
        ("lora.dropout=0.99999999999", "at least 0 and below 1"),
        ("lora.r=0", "a whole number from 1 to 1024"),
        ("train.epochs=1.5", "a whole number"),
        ("train.seed=-1", "a whole number from 0"),
        ("data.dedupe=yes", "true or false"),
        ("data.sources=[]", "one or more"),
        ("data.sources=[a,b]", "quote the list"),
        ("model.id=", "not empty"),
        ("model.base=int8", "one of nf4, bf16"),
        ("train.precision=f16", "one of auto, bf16, f32"),
        ("train.device=cuda:first", "must be one of auto, cpu, cuda, cuda:N"),
        ("export.quant=q6_k,q3", "one or more of f32"),
        ("train.lr", "section.key=value"),
    ] {
        let message = refusal(MINIMAL, &[set]);
        assert!(message.starts_with(&format!("--set {set}: ")) && message.contains(wanted), "{message}");
    }
}

#[test]
fn a_bad_file_is_named() {
    for (text, wanted) in [
        ("", "my.toml names no model"),
        ("model = 'a/b'", "my.toml: `model` must be a section"),
        ("[model]\nid = a/b", "line 2"),
        (&format!("x = {}", "[".repeat(100_000)), "my.toml is not valid TOML"),
        ("[resolved]\nversion = 2\n[train]\nnew_key = 1", "format version 2"),
    ] {
        let message = refusal(text, &[]);
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn only_changes_that_bear_on_the_result_count() {
    let harmless = ["train.device=cpu", "train.save_every=1", "export.quant=f16", "train.precision=bf16"];
    assert_eq!(changes(&["lora.alpha=32.0"], &harmless), [""; 0]);
    assert_eq!(changes(&["train.max_steps=5"], &["train.max_steps=5", "train.epochs=3"]), [""; 0]);
    assert_eq!(
        changes(&["train.epochs=1"], &["lora.r=8", "train.max_steps=5"]),
        ["lora.r: was 16, now 8", "train.epochs: was 1, now not set", "train.max_steps: was not set, now 5"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_accepted_survives_a_runs_record(
        sets in prop::collection::vec((0..KEYS.len(), "[0-9]{1,4}|0\\.[0-9]{1,17}|[1-9]e-[0-9]|true|\\PC{1,12}"), 0..40)
    ) {
        let mut overrides = Values::default();
        for (key, typed) in sets {
            let _ = overrides.set_typed(KEYS[key], &typed);
        }
        let file = |text: &str| ConfigFile::parse(text, String::new(), "my").unwrap();
        let values = Config::new(file(MINIMAL), &overrides).unwrap().values;
        let record = file(&Resolved::default().to_toml(&values).unwrap());
        prop_assert_eq!(Config::new(record, &Values::default()).unwrap().values.in_effect(), values.in_effect());
    }
}

#[test]
fn the_lines_that_init_comments_out_are_the_defaults() {
    let uncommented = TEMPLATE.replace("\n#", "\n").replace("\n ", "\n# ");
    assert!(uncommented.contains("\nwarmup = "));
    assert_eq!(load(&uncommented, &[]).unwrap().values, load(TEMPLATE, &[]).unwrap().values);
}
