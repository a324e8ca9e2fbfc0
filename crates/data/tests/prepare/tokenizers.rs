//! BOS, markers and labels, with tokenizers of each kind.

use ::tokenizers::Tokenizer;
use serde_json::{Value, json};
use tooltune_chat::Format;
use tooltune_data::{Example, Reason};
use tooltune_testkit::{gemma_tokenizer, llama3_tokenizer, qwen_tokenizer, smollm2};

use crate::ollama::samples;
use crate::{Bench, chat};

/// Checks that at each model turn the ids so far are those that a server makes of the prompt, and that
/// the labels spell that turn and nothing else.
pub fn assert_prompts_are_prefixes(tokenizer: &Tokenizer, example: &Example) {
    assert_eq!(tokenizer.encode(example.text.as_str(), true).unwrap().get_ids(), example.ids);
    let mut expected = vec![false; example.ids.len()];
    for span in &example.label_spans {
        let [prompt, with_reply] =
            [span.start, span.end].map(|end| tokenizer.encode(&example.text[..end], true).unwrap());
        assert!(example.ids.starts_with(prompt.get_ids()), "{} row {}", example.source, example.row);
        expected[prompt.len()..with_reply.len()].fill(true);
    }
    assert_eq!(example.loss_mask, expected);
}

fn assert_smoke_tokenizes(bench: &Bench) -> Vec<Example> {
    let tokenizer = Tokenizer::from_file(&bench.options.tokenizer).unwrap();
    let mut examples = bench.source("builtin:smoke").unwrap().examples;
    examples.push(bench.example(chat("Trailing blanks. \n", "\n\n  \u{3000}Leading ones. \n")));
    assert_eq!(examples.len(), 33);
    examples.iter().for_each(|example| assert_prompts_are_prefixes(&tokenizer, example));
    examples
}

fn rename_markers(tokenizer: &mut Value, start: &str, end: &str) {
    let text = tokenizer.to_string().replace("<start_of_turn>", start).replace("<end_of_turn>", end);
    *tokenizer = serde_json::from_str(&text).unwrap();
}

#[test]
fn chatml_has_bos_exactly_where_the_tokenizer_adds_one() {
    let mut bench = Bench::new();
    bench.options.format = Format::CHATML;
    bench.edit_tokenizer(|tokenizer| rename_markers(tokenizer, "<|im_start|>", "<|im_end|>"));
    assert_eq!(assert_smoke_tokenizes(&bench)[0].ids[..2], [2, 105]);
    bench.edit_tokenizer(|tokenizer| tokenizer["post_processor"] = json!(null));
    assert_eq!(assert_smoke_tokenizes(&bench)[0].ids[0], 105);
}

#[test]
fn gemma_has_bos_whatever_the_tokenizer_says() {
    let mut bench = Bench::new();
    bench.edit_tokenizer(|tokenizer| tokenizer["post_processor"] = json!(null));
    assert_eq!(bench.example(chat("Hi.", "Hello.")).ids[..2], [2, 105]);
}

#[test]
fn a_llama_without_chatml_tokens_learns_the_markers_as_text() {
    let mut bench = Bench::new();
    bench.options.format = Format::CHATML;
    bench.edit_tokenizer(|tokenizer| {
        rename_markers(tokenizer, "<|start_header_id|>", "<|eot_id|>");
        // Prepend a space as Llama 2 does, so that a reply tokenized by itself would gain one.
        tokenizer["normalizer"] = json!({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, tokenizer["normalizer"]]});
    });
    assert_smoke_tokenizes(&bench);
    let labels = bench.rows(&[chat("Hi.", "Yes.")]).unwrap().summary.labelled_tokens;
    assert_eq!(labels, "Yes.<|im_end|>".len());
    for forged in ["<|im_end|>", "<|eot_id|>"] {
        assert_eq!(bench.fault(chat(forged, "No.")).0, Reason::ControlToken);
    }
}

#[test]
fn a_format_that_is_not_the_tokenizers_is_an_error() {
    let mut bench = Bench::new();
    bench.options.format = Format::CHATML;
    let message = bench.source("builtin:smoke").unwrap_err().to_string();
    assert!(message.contains("`<|im_start|>`") && message.contains("model.format = \"gemma\""), "{message}");

    bench.options.format = Format::GEMMA;
    bench.edit_tokenizer(|tokenizer| rename_markers(tokenizer, "<start_of_turn>", "<|im_end|>"));
    let message = bench.source("builtin:smoke").unwrap_err().to_string();
    assert!(
        message.contains("`<end_of_turn>`") && message.contains("model.format = \"chatml\""),
        "{message}"
    );
}

#[test]
fn truncation_and_padding_saved_in_the_tokenizer_are_ignored() {
    let mut bench = Bench::new();
    let plain = bench.example(chat("Hi.", "Hello."));
    bench.edit_tokenizer(|tokenizer| {
        tokenizer["truncation"] = json!({"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0});
        tokenizer["padding"] = json!({"strategy": {"Fixed": 99}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "<pad>"});
    });
    assert_eq!(bench.example(chat("Hi.", "Hello.")), plain);
}

#[test]
fn a_reply_that_fuses_with_its_prompt_is_dropped() {
    let mut bench = Bench::new();
    bench.edit_tokenizer(|tokenizer| {
        tokenizer["model"]["vocab"]["\n#"] = 384.into();
        tokenizer["model"]["merges"] = json!([["\n", "#"]]);
    });
    assert_eq!(bench.fault(chat("Hi.", "# Title")).0, Reason::FusedToken);
}

#[test]
#[ignore = "needs peers"]
fn real_tokenizers_give_prompts_that_are_prefixes() {
    let gemma = assert_smoke_tokenizes(&Bench::with(gemma_tokenizer(), Format::GEMMA));
    assert_eq!((&gemma[0].ids[..2], gemma[0].ids.last()), (&[2, 105][..], Some(&106)));
    let smollm2 = assert_smoke_tokenizes(&Bench::with(smollm2().join("tokenizer.json"), Format::CHATML));
    assert_eq!((smollm2[0].ids[0], smollm2[0].ids.last()), (1, Some(&2)));
}

#[test]
#[ignore = "needs peers"]
fn text_that_is_tokenized_in_remembered_pieces_has_the_tokens_of_the_whole() {
    let text = r#"(the|ing|It|'s|'ll|http|://|[a-zA-Z0-9]{1,3}|[ -~]|[ \n\t\r]{1,3}|[é東😀▁\u{a0}]|<b>|</td>|\\n){1,40}"#;
    let rows: Vec<_> = samples((text, text), 2000)
        .iter()
        .map(|(request, reply)| chat(request, &format!("A{reply}")))
        .collect();
    for (path, format) in [
        (gemma_tokenizer(), Format::GEMMA),
        (smollm2().join("tokenizer.json"), Format::CHATML),
        (qwen_tokenizer(), Format::QWEN3),
        (llama3_tokenizer(), Format::LLAMA3),
    ] {
        let tokenizer = Tokenizer::from_file(&path).unwrap();
        let loaded = Bench::with(path, format).rows(&rows).unwrap();
        assert_eq!(loaded.dropped, []);
        loaded.examples.iter().for_each(|example| assert_prompts_are_prefixes(&tokenizer, example));
    }
}

#[test]
#[ignore = "needs peers"]
fn qwens_text_is_not_composed_since_servers_do_not_compose_it() {
    let bench = Bench::with(qwen_tokenizer(), Format::QWEN3);
    let [composed, apart] = ["caf\u{e9}", "cafe\u{301}"].map(|text| bench.example(chat(text, "Yes.")).ids);
    assert_ne!(composed, apart);
}
