//! What augmentation adds, and what it must leave alone.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tooltune_chat::{Conversation, Tool};
use tooltune_data::{Augment, Augmentation, Example, Share, Split};

use crate::{Bench, Loaded, jsonl, say};

pub fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "parameters": {"type": "object", "required": ["place"],
        "properties": {"place": {"type": "string", "description": "Where"}}}})
}

pub fn row(request: &str, name: &str, description: &str) -> Value {
    let call = json!({"role": "assistant", "tool_calls": [{"name": name, "arguments": {"place": "Oslo"}}]});
    json!({"tools": [tool(name, description)], "messages": [say("user", request), call]})
}

/// Rows of which the first asks about the weather, and each other has a tool that could answer that too.
pub fn rivals() -> Vec<Value> {
    vec![
        row("Is it cold in Oslo?", "get_weather", "Get the weather."),
        row("One.", "fetchForecast", "Says what the days ahead will bring."),
        row("Two.", "outlook", "The temperature of a place."),
        row("Three.", "web_search", "Looks for anything."),
    ]
}

pub fn with(augment: Augment) -> Bench {
    let mut bench = Bench::new();
    bench.options.augment = augment;
    bench
}

fn names(conversation: &Conversation) -> Vec<&str> {
    conversation.tools.iter().map(Tool::name).collect()
}

pub fn of_kind(loaded: &Loaded, kind: Augmentation) -> Vec<&Example> {
    loaded.examples.iter().filter(|example| example.augmented.contains(&kind)).collect()
}

/// The conversations that the first of [`rivals`] becomes, under many seeds.
fn draws(mut bench: Bench, kind: Augmentation) -> Vec<Conversation> {
    let draw = |seed| {
        bench.options.seed = seed;
        let loaded = bench.rows(&rivals()).unwrap();
        of_kind(&loaded, kind).iter().find(|example| example.row == 0).unwrap().conversation()
    };
    (0..30).map(draw).collect()
}

#[test]
fn distractors_come_in_any_number_and_order_and_none_could_answer() {
    let conversations = draws(
        with(Augment { distractors: 1.0, max_tools: 30, ..Augment::default() }),
        Augmentation::Distractors,
    );
    let mut counts = BTreeSet::new();
    let mut places = BTreeSet::new();
    for names in conversations.iter().map(names) {
        assert!(
            ["fetchForecast", "outlook", "web_search"].iter().all(|rival| !names.contains(rival)),
            "{names:?}"
        );
        assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
        counts.insert(names.len());
        places.insert(names.iter().position(|&name| name == "get_weather").unwrap());
    }
    assert!(
        (23..=30).contains(counts.last().unwrap()) && counts.len() > 10 && places.len() > 8,
        "{counts:?} {places:?}"
    );
}

#[test]
fn renaming_reaches_the_calls_and_spares_a_name_that_the_user_says() {
    let rows = [
        row("Is it cold?", "get_weather", "Says how warm it is."),
        row("Use get_weather.", "get_weather", "Says how warm it is."),
    ];
    let loaded = with(Augment { rename: 1.0, ..Augment::default() }).rows(&rows).unwrap();
    let renamed = &loaded.examples[0].text;
    let conversation = loaded.examples[0].conversation();
    assert!(
        !renamed.contains("get_weather") && !renamed.contains("\"place\"") && renamed.contains("how warm"),
        "{renamed}"
    );
    let tool = &conversation.tools[0];
    let call = conversation.calls().next().unwrap();
    assert_eq!(
        (tool.name(), &call.arguments[tool.required().next().unwrap()]),
        (call.name.as_str(), &json!("Oslo"))
    );
    assert_eq!(loaded.examples[1].augmented, []);
}

#[test]
fn a_text_that_only_names_its_tools_has_the_same_labels_and_conversation() {
    let rows =
        Vec::from_iter((0..40).map(|n| row(&format!("Is it {n} degrees?"), "get_weather", "Says how warm.")));
    let examples =
        |names_only| with(Augment { names_only, ..Augment::default() }).rows(&rows).unwrap().examples;
    let labels = |example: &Example| {
        Vec::from_iter(example.reply_ranges().into_iter().map(|ids| example.ids[ids].to_vec()))
    };
    let (whole, mixed) = (examples(0.0), examples(0.75));
    let abridged = |example: &Example| example.augmented == [Augmentation::NamesOnly];
    assert!((24..=36).contains(&mixed.iter().filter(|example| abridged(example)).count()));
    for (whole, example) in whole.iter().zip(&mixed) {
        assert_eq!((&example.json, labels(example)), (&whole.json, labels(whole)));
        assert_eq!(example.text.contains("Tools: get_weather"), abridged(example), "{}", example.text);
        assert_eq!(example.text.contains("how warm"), !abridged(example), "{}", example.text);
    }
}

#[test]
fn augmentation_follows_the_seed_and_never_touches_the_holdout() {
    let loaded = |augment: Augment, seed| {
        let mut bench = with(augment);
        (bench.options.holdout, bench.options.seed) = (0.25, seed);
        bench.source("builtin:smoke").unwrap().examples
    };
    let all = Augment {
        distractors: 0.5,
        max_tools: 9,
        no_tool: Share::Given(0.5),
        tool_removed: Share::Given(0.5),
        value_withheld: Share::Given(0.5),
        rename: 0.5,
        names_only: 0.5,
        ..Augment::default()
    };
    assert!(
        loaded(all.clone(), 1) == loaded(all.clone(), 1) && loaded(all.clone(), 1) != loaded(all.clone(), 2)
    );
    let held_out = |augment| {
        Vec::from_iter(loaded(augment, 1).into_iter().filter(|example| example.split == Split::Holdout))
    };
    let prompted = Augment { prompt: Some("builtin:agent".into()), ..all.clone() };
    assert!([all, prompted].into_iter().all(|augment| held_out(augment) == held_out(Augment::default())));
    assert!(loaded(Augment::default(), 1).iter().all(|example| example.augmented.is_empty()));
}

#[test]
fn a_captured_prompt_goes_before_its_sources_rows_alone() {
    let mut bench = Bench::new();
    let system = "Mind the rules. ".repeat(1500);
    let request = json!({"model": "any", "messages": [say("system", &system), say("user", "Private.")],
        "tools": [tool("Other", "Something else."), tool("Get_Weather", "The captured one.")]});
    // The `@` starts no revision.
    let own = bench.write("me@home/own.jsonl", jsonl(&rivals()[..2]));
    let others = bench.write("me@home/others.jsonl", jsonl(&rivals()[2..]));
    bench.options.augment = Augment {
        prompt: Some(bench.write("request.json", request.to_string())),
        prompt_sources: vec![own.clone()],
        ..Augment::default()
    };
    let sources = vec![own.as_str().into(), others.as_str().into()];
    let loaded = bench.mix(sources.clone()).unwrap();
    let [first, second, third, _] = &loaded.examples[..] else { panic!("{:?}", loaded.dropped) };
    assert_eq!(names(&first.conversation()), ["Other", "Get_Weather"]);
    assert_eq!(names(&second.conversation()), ["Other", "Get_Weather", "fetchForecast"]);
    assert!(
        first.ids[..24_000] == second.ids[..24_000]
            && !first.text.contains("Private")
            && !third.text.contains("rules")
    );

    bench.options.max_len = 4096;
    assert!(bench.mix(sources).unwrap().dropped[0].detail.starts_with("under augment.prompt"));
}

#[test]
fn the_built_in_agent_examples_all_begin_with_the_whole_built_in_prompt() {
    let loaded = with(Augment { prompt: Some("builtin:agent".into()), ..Augment::default() })
        .source("builtin:agent")
        .unwrap();
    assert_eq!(loaded.summary.augmented, [(Augmentation::Prompt, 70)].into());
    assert!(loaded.examples.iter().all(|example| example.ids[..10_000] == loaded.examples[0].ids[..10_000]));
}
