//! The files in `tests/inputs`, each after a bug report against another trainer or the layout of a real log.

use tooltune_chat::Server;
use tooltune_data::{Reason, Repair};

use crate::{Bench, Loaded, gists, input};

const TIDE: &str = r#"tide{"port":"Brest"}"#;

fn read(name: &str) -> Loaded {
    Bench::new().source(&input(&format!("{name}.jsonl"))).unwrap()
}

/// In the expected lines, `ASK` and `TIDE` stand for the request and the call that most rows have.
#[track_caller]
fn assert_reads(name: &str, expected: &[&str]) {
    let loaded = read(name);
    assert_eq!(loaded.dropped, []);
    let spelled =
        |gist: &&str| gist.replace("ASK", "user: When is high tide in Brest?").replace("TIDE", TIDE);
    assert_eq!(gists(&loaded), Vec::from_iter(expected.iter().map(spelled)));
}

#[track_caller]
fn assert_refused(name: &str, phrases: &[&str]) {
    let message = Bench::new().source(&input(&format!("{name}.jsonl"))).unwrap_err().to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

#[test]
fn each_apis_messages_are_read() {
    assert_reads(
        "api-logs",
        &[
            "[tide] system: Be brief. | ASK | learn: Looking. TIDE | result: 14:05 | learn: At 14:05.",
            "[tide] ASK | learn: TIDE | result: 14:05 | learn: At 14:05.",
            "[tide] ASK | learn: TIDE",
            "[tide] system: Be brief. | user: Tide in Brest? | learn: TIDE",
            "[tide] ASK | learn: TIDE",
        ],
    );
    let whole = "[tide] ASK | learn: TIDE | result: 14:05 | learn: At 14:05.";
    assert_reads("other-roles", &[whole, whole, &whole.replace("ASK", "user: Cork?")]);
    assert_reads("system-in-parts", &["[tide] system: SYSTEM IN PARTS | user: Hi | learn: Hello"]);
}

#[test]
fn a_logs_reply_is_learned() {
    assert_reads(
        "request-response-log",
        &["[tide] ASK | learn: TIDE", "[tide] user: Hi | learn: Hello. | ASK | learn: TIDE"],
    );
    let asked = "user: Where is order A-100?";
    let call = r#"get_order{"order_id":"A-100"}"#;
    let whole = |said: &str| {
        format!(
            "[get_order] system: You are the support agent of Acme. | {asked} | learn: {said}{call} | \
             result: {{\"status\": \"shipped\"}} | learn: Order A-100 has shipped."
        )
    };
    for (name, first) in [
        ("anthropic-log", whole("Let me check. ")),
        ("responses-log", whole("")),
        ("ollama-log", format!("[get_order] user: hi 0 | learn: Hello! | {asked} | learn: {call}")),
        ("proxy-log", format!("[get_order] {asked} | learn: {call}")),
    ] {
        let loaded = read(name);
        assert_eq!((&loaded.dropped[..], &gists(&loaded)[0]), (&[][..], &first));
        assert!(
            loaded.examples.iter().filter(|example| example.conversation().calls().count() == 1).count() >= 6
        );
    }
}

#[test]
fn calls_under_conversations_are_calls() {
    assert_reads(
        "conversations-tool-calls",
        &[
            "[tide] ASK | learn: Let me look. TIDE",
            r#"[tide] user: Cork? | learn: tide{"port":"Cork"} | user: Thanks | learn: Welcome."#,
            r#"[tide] user: Oslo? | learn: tide{"port":"Oslo"}"#,
            r#"[tide] user: Kiel? | learn: tide{"port":"Kiel"} | result: 14:05 | learn: At 14:05."#,
            r#"[tide] user: Hull? | learn: Checking. tide{"port":"Hull"}"#,
        ],
    );
}

#[test]
fn calls_and_tools_that_are_written_as_text_are_read() {
    let each = Vec::from_iter((0..8).map(|row| format!("[tide] user: Tide in Brest, {row}? | learn: TIDE")));
    assert_reads("calls-as-prose", &Vec::from_iter(each.iter().map(String::as_str)));
    assert_reads(
        "tags-in-messages",
        &[
            "[tide, wind] ASK | learn: TIDE | result: 14:05 | learn: At 14:05.",
            "[tide] user: Cork? | learn: TIDE",
            "[tide, wind] user: Sing | learn: I cannot.",
        ],
    );
    assert_reads("declared-tools-in-system", &["[tide] ASK | learn: TIDE"]);
    assert_reads("result-inside-reply", &["[tide] ASK | learn: TIDE | result: 14:05 | learn: At 14:05."]);
    assert_reads(
        "close-tag-in-argument",
        &[r#"[save_note] user: Note that | learn: save_note{"text":"End with </tool_call> always"}"#],
    );
}

#[test]
fn inline_reasoning_is_removed_as_the_field_is() {
    let whole = "[tide] ASK | learn: TIDE | result: 14:05 | learn: At 14:05.";
    assert_reads("think-in-text", &[whole, "[tide] user: Cork? | learn: TIDE"]);
    assert_eq!(read("think-in-text").summary.repaired, [(Repair::ReasoningRemoved, 2)].into());
    assert_reads("think-before-function-call", &[whole, "[tide] user: Cork? | learn: Looking. TIDE"]);
}

#[test]
fn tools_are_found_wherever_they_are_kept() {
    assert_reads(
        "tools-under-other-keys",
        &[
            "[tide] ASK | learn: TIDE",
            "[tide] user: Sing | learn: No tool for it.",
            "[tide] user: Oslo? | learn: TIDE",
            "[tide] user: Sing a song | learn: I have no tool for that.",
            "[tide] system: Be brief. | user: Dance | learn: No tool for it.",
            "[tide] system: Use the functions. | user: Sing | learn: No tool for it.",
        ],
    );
    assert_reads("built-in-tool", &["[tide] ASK | learn: TIDE"]);
    assert_reads("parameters-as-string", &["[tide] ASK | learn: TIDE"]);

    assert_refused("log-without-tools", &["undeclared_tool", "data.tools"]);
    let mut bench = Bench::new();
    bench.options.tools = Some(input("anthropic-tools.json"));
    let loaded = bench.source(&input("log-without-tools.jsonl")).unwrap();
    assert!(loaded.dropped.is_empty() && gists(&loaded).iter().all(|gist| gist.starts_with("[get_order]")));
}

#[test]
fn what_is_marked_as_bad_is_not_learned() {
    let loaded = read("turn-loss-flags");
    assert_eq!(loaded.examples.len(), 7);
    for gist in gists(&loaded) {
        assert!(gist.contains("context: WRONG GUESS") && gist.ends_with(&format!("learn: {TIDE}")), "{gist}");
    }
    let loaded = read("label-false");
    assert_eq!(gists(&loaded), [r#"[tide] user: Cork? | learn: tide{"port":"Cork"}"#]);
    assert_eq!(loaded.summary.dropped, [(Reason::MarkedBad, 2)].into());

    let asked = "[tide] ASK | learn: TIDE";
    assert_reads("preference-rows", &[asked, "[tide] user: Hi | context: Hello. | ASK | learn: TIDE", asked]);
    assert_reads("prompt-completion", &[asked]);
}

#[test]
fn results_pair_with_their_calls_or_the_row_is_dropped() {
    let loaded = read("results-mispaired");
    let calls = format!(r#"{TIDE} wind{{"port":"Brest"}}"#);
    assert_eq!(
        gists(&loaded),
        [format!(
            "[tide, wind] user: By name only | learn: {calls} | result: 14:05 | result: 9 kn | learn: Done."
        )]
    );
    assert_eq!((loaded.dropped[0].row, loaded.dropped[0].reason), (1, Reason::CallWithoutResult));
    assert_refused("answer-before-call", &["call_without_result", "`tide`"]);
}

#[test]
fn nulls_that_mean_absent_are_left_out() {
    assert_reads(
        "null-for-optional",
        &["[tide] ASK | learn: TIDE", r#"[tide] user: Cork? | learn: tide{"port":"Cork","day":null}"#],
    );
    assert_reads(
        "null-padded-json",
        &["[tide] ASK | learn: TIDE", r#"[tide] user: Cork? | learn: tide{"port":"Cork"}"#],
    );
    let loaded = read("null-padded-json");
    assert!(
        loaded
            .examples
            .iter()
            .all(|example| example.text.contains(r#""properties":{"port":{"type":"string"}}}"#))
    );
    assert!(loaded.summary.advice.iter().all(|advice| !advice.contains("JSON Schema")));
    assert_reads("nan-in-unread-column", &["[tide] user: Cork | learn: TIDE"]);
}

#[test]
fn a_schema_is_checked_as_far_as_it_can_be() {
    assert_refused("lookahead-pattern", &["bad_arguments", "want string"]);
    assert_reads(
        "schema-root-union-or-ref",
        &[
            r#"[gate] user: Open 3 | learn: gate{"op":"open","n":3}"#,
            r#"[tree] user: Tree | learn: tree{"name":"a","kids":[{"name":"b"}]}"#,
        ],
    );
}

#[test]
fn the_advice_says_what_the_server_would_hide_or_refuse() {
    let summary = |name: &str, server| {
        let mut bench = Bench::new();
        (bench.options.server, bench.options.tools) = (server, Some(input("pydantic-tools.json")));
        let summary = bench.source(&input(&format!("{name}.jsonl"))).unwrap().summary;
        (summary.rows_with_unserved_schema, summary.advice.join("\n"))
    };
    for (name, server, rows, phrase) in [
        ("pydantic-request", Server::Ollama, 1, "`$ref` in `refund_order`"),
        ("schema-root-union-or-ref", Server::Ollama, 2, "`oneOf` in `gate`"),
        ("llama-server-pattern", Server::LlamaServer, 1, "must start with ^ and end with $"),
        ("llama-server-pattern", Server::Ollama, 0, ""),
        ("pydantic-request", Server::LlamaServer, 0, ""),
    ] {
        let (found, advice) = summary(name, server);
        assert!(found == rows && advice.contains(phrase), "{name}: {found}, {advice}");
    }
    assert_eq!(read("advice-no-tool-offered").summary.advice, [""; 0]);
}

#[test]
fn a_row_of_no_known_shape_is_not_taken_for_bfcl() {
    assert_refused(
        "ground-truth-is-not-bfcl",
        &["a row needs `messages`", r#"["input", "tools", "ground_truth"]"#],
    );
}
