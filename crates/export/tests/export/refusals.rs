//! What servers would load and then run wrongly is refused, before any weights are needed.

use std::fs;

use serde_json::{Value, json};
use tooltune_export::check_exportable;

use crate::support::{Fixture, assert_fails};

/// Sets values at JSON pointers in a fresh tiny model's file.
#[track_caller]
fn assert_unservable(file: &str, changes: &[(&str, Value)], words: &str) {
    let fixture = Fixture::tiny(json!({ "hidden_size": 8, "intermediate_size": 8 }));
    fs::remove_file(fixture.model.join("model.safetensors")).unwrap();
    check_exportable(&fixture.model, fixture.format().into()).unwrap();
    fixture.edit(file, |json| {
        for (pointer, value) in changes {
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            json.pointer_mut(parent).unwrap()[key] = value.clone();
        }
    });
    assert_fails(check_exportable(&fixture.model, fixture.format().into()), words);
}

#[test]
fn layers_that_servers_would_lay_out_otherwise() {
    let refused = |key, value, words| assert_unservable("config.json", &[(key, value)], words);
    refused("/sliding_window_pattern", json!(3), "layer 2 ");
    refused("/sliding_window_pattern", json!(7), "layer 5 ");
    refused("/num_hidden_layers", json!(34), "scales RoPE by 8");
    let local = json!({ "sliding_attention": { "rope_type": "linear", "factor": 2 } });
    refused("/rope_parameters", local, "sliding-window layers");
    refused("/model_type", json!("qwen2"), "as wide as the model");
}

#[test]
fn tokenizers_that_servers_lack() {
    let refused = |changes: &[(&str, Value)], words| assert_unservable("tokenizer.json", changes, words);
    refused(&[("/model/type", json!("Unigram")), ("/model/vocab", json!([["a", -1.0]]))], "Unigram");
    refused(&[("/model/type", json!("WordPiece"))], "WordPiece");
    refused(&[("/normalizer", json!({ "type": "NFC" }))], "NFC");
    refused(&[("/pre_tokenizer", json!({ "type": "Whitespace" }))], "Whitespace");
    refused(&[("/post_processor", json!({ "type": "BertProcessing" }))], "BertProcessing");
    refused(&[("/model/byte_fallback", json!(false))], "byte_fallback");
    refused(&[("/model/ignore_merges", json!(true))], "ignore_merges");
    refused(&[("/model/end_of_word_suffix", json!("</w>"))], "end_of_word_suffix");
    refused(&[("/added_tokens/5/rstrip", json!(true))], "\"<end_of_turn>\" exactly");
    let prefix =
        json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": false });
    refused(&[("/normalizer", Value::Null), ("/pre_tokenizer", prefix)], "Gemma's own kind");
}

#[test]
fn vocabularies_that_do_not_fit_the_embedding() {
    assert_unservable("config.json", &[("/vocab_size", json!(383))], "only 383 rows");
    assert_unservable("tokenizer.json", &[("/model/vocab/a", json!(4))], "share the id 4");
    assert_unservable("tokenizer.json", &[("/added_tokens/5/id", json!(380))], "two ids");
}
