//! The requests that get no call: where they come from, and when they are added unasked.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tooltune_chat::ReplyKind;
use tooltune_data::{Augment, Augmentation, Example, Share, Split};

use crate::augment::{of_kind, rivals, row, tool, with};
use crate::{Loaded, gists, say};

const ALL: Share = Share::Given(1.0);

fn auto() -> Augment {
    Augment {
        tool_removed: Share::Auto,
        value_withheld: Share::Auto,
        no_tool: Share::Auto,
        ..Augment::default()
    }
}

fn last_kind(example: &Example) -> ReplyKind {
    example.conversation().labelled_replies().last().unwrap().1.kind()
}

/// Rows of two unrelated tools.
fn errands(wording: &str) -> Vec<Value> {
    let errand = |number: usize| {
        let (noun, name) = [("bank", "pay_bank"), ("song", "play_song")][number % 2];
        row(&wording.replace("{}", &format!("{noun} {number}")), name, "Does so.")
    };
    (0..40).map(errand).collect()
}

#[test]
fn another_rows_request_is_refused_only_under_tools_that_cannot_answer_it() {
    let mut bench =
        with(Augment { tool_removed: ALL, distractors: 1.0, max_tools: 40, ..Augment::default() });
    let rows =
        [rivals(), vec![row("Pay the bank.", "pay_bank", "Pays."), row("Play it.", "play_song", "Plays.")]]
            .concat();
    let mut seen = BTreeSet::new();
    for seed in 0..24 {
        bench.options.seed = seed;
        let loaded = bench.rows(&rows).unwrap();
        for negative in
            of_kind(&loaded, Augmentation::ToolRemoved).into_iter().filter(|example| example.row == 0)
        {
            let conversation = negative.conversation();
            let [request] = Vec::from_iter(conversation.requests())[..] else { panic!("{conversation:?}") };
            let its_row = rows.iter().find(|row| row["messages"][0]["content"] == request);
            let is_offered =
                |row: &Value| conversation.tools.iter().any(|tool| row["tools"][0]["name"] == tool.name());
            assert!(
                !its_row.is_some_and(is_offered) && last_kind(negative) == ReplyKind::Refusal,
                "{conversation:?}"
            );
            seen.insert(request.to_owned());
        }
    }
    assert!(seen.len() > 1 && !seen.contains("One.") && !seen.contains("Two."), "{seen:?}");
}

#[test]
fn a_rows_own_request_is_refused_under_its_neighbours_unless_one_could_answer() {
    let own_refusals = |neighbour: Value| {
        let mut row = row("Is it cold in Oslo?", "get_weather", "Get the weather.");
        row["tools"].as_array_mut().unwrap().push(neighbour);
        let mut bench = with(Augment { tool_removed: ALL, ..Augment::default() });
        let draws = (0..8).flat_map(|seed| {
            bench.options.seed = seed;
            gists(&bench.rows(std::slice::from_ref(&row)).unwrap()).split_off(1)
        });
        BTreeSet::from_iter(draws.filter_map(|gist| Some(gist.split_once(" user: Is it cold")?.0.to_owned())))
    };
    assert_eq!(own_refusals(tool("pay_bank", "Pays.")), ["[pay_bank]".to_owned()].into());
    assert_eq!(own_refusals(tool("forecast", "Says what is ahead.")), [].into());
}

#[test]
fn a_withheld_value_is_asked_for_by_name_unless_it_was_given_before() {
    let mut told = row("Is it cold in Oslo today?", "get_weather", "Get the weather.");
    told["messages"].as_array_mut().unwrap().insert(0, say("system", "The user lives in Oslo."));
    let rows = [row("Is it cold in Oslo today?", "get_weather", "Get the weather."), told];
    let loaded = with(Augment { value_withheld: ALL, ..Augment::default() }).rows(&rows).unwrap();
    let [_, question, _] = &gists(&loaded)[..] else { panic!("{loaded:?}") };
    assert!(
        question.starts_with("[get_weather] user: Is it cold today? | learn: ") && question.contains("place"),
        "{question}"
    );
    assert_eq!(last_kind(&loaded.examples[1]), ReplyKind::Question);
}

#[test]
fn negatives_leave_the_rows_as_they_are_and_follow_them_into_their_packs() {
    let plain = with(Augment::default()).source("builtin:smoke").unwrap();
    let mut bench =
        with(Augment { no_tool: ALL, tool_removed: ALL, value_withheld: ALL, ..Augment::default() });
    bench.options.max_len = 2000;
    let Loaded { store, examples, .. } = bench.source("builtin:smoke").unwrap();
    assert!(examples.iter().filter(|example| example.augmented.is_empty()).eq(&plain.examples));
    assert!(store.branches.len() > 30 && store.packs.len() > 5);
    for (index, example) in examples.iter().enumerate() {
        assert_eq!(store.branches.contains(&index), !example.augmented.is_empty());
        let packs = Vec::from_iter(store.packs.iter().filter(|pack| pack.contains(&index)));
        assert_eq!(packs.len(), 1);
        if store.branches.contains(&index) {
            assert!(packs[0].contains(&(index - 1)) && examples[index - 1].row == example.row);
            assert_eq!(example.label_spans.len(), 1, "the row's own replies are not learned twice");
        }
    }
}

#[test]
fn only_the_kinds_that_english_data_lacks_are_added_unasked() {
    let added = |rows: &[Value]| Vec::from_iter(with(auto()).rows(rows).unwrap().summary.added);
    let calls = errands("Please see to the {} in Oslo.");
    assert_eq!(added(&calls), [Augmentation::NoTool, Augmentation::ToolRemoved, Augmentation::ValueWithheld]);
    let text = |reply: &str| json!({"tools": [tool("pay_bank", "Pays.")], "messages": [say("user", "Can you?"), say("assistant", reply)]});
    let with_others = [calls, vec![text("Which place?"); 10], vec![text("I can't do that."); 30]].concat();
    assert!(added(&with_others).iter().all(|kind| *kind == Augmentation::NoTool));
    assert_eq!(added(&errands("Bitte erledige {} in Oslo.")), []);
}

#[test]
fn no_held_out_request_becomes_a_negative() {
    let mut bench = with(auto());
    bench.options.holdout = 0.5;
    let loaded = bench.source("builtin:quickstart").unwrap();
    let requests = |split| {
        let rows = loaded
            .examples
            .iter()
            .filter(move |example| example.split == split && example.augmented.is_empty());
        BTreeSet::from_iter(
            rows.flat_map(|row| Vec::from_iter(row.conversation().requests().map(str::to_owned))),
        )
    };
    let held_out = &requests(Split::Holdout) - &requests(Split::Train);
    let refusals = of_kind(&loaded, Augmentation::ToolRemoved);
    assert!(refusals.len() > 100);
    assert!(
        refusals
            .iter()
            .all(|example| example.conversation().requests().all(|request| !held_out.contains(request)))
    );
}
