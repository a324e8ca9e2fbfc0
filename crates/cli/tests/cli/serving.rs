//! What llama.cpp and Ollama compute from an f32 export is what was trained.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokenizers::Tokenizer;
use tooltune_model::{Adapters, Model};
use tooltune_testkit::{LlamaServer, Ollama, Tiny, tiny_model};

use crate::sandbox::{RUN, Sandbox};
use crate::trained::{self, Example, load_tuned};

/// The servers keep keys and values in f16.
const TOLERANCE: f64 = 0.02;
const SERVED: &str = "tuned";
/// A prompt may end after any of these, since a token ends there too.
const CUTS: [&str; 7] = [
    "<start_of_turn>model\n",
    "<|im_start|>assistant\n",
    "\", \"arguments\":",
    "<|turn>model\n",
    "<|tool_call>call:",
    "assistant<|end_header_id|>\n\n",
    "\", \"parameters\":",
];

/// The start of an example's text, and of its training ids.
struct Prompt<'a> {
    text: &'a str,
    ids: &'a [u32],
}

fn prompts<'a>(example: &'a Example, tokenizer: &Tokenizer) -> Vec<Prompt<'a>> {
    let whole = &example.text;
    let cuts = CUTS.iter().flat_map(|cut| whole.match_indices(cut)).map(|(at, cut)| &whole[..at + cut.len()]);
    let count = |text| tokenizer.encode(text, true).unwrap().len();
    cuts.map(|text| Prompt { text, ids: &example.tokens.ids[..count(text)] }).collect()
}

/// Of every token that could follow.
fn log_probabilities(model: &Model, adapters: Option<&Adapters>, ids: &[u32]) -> Vec<f64> {
    let logits = model.logits(ids, adapters);
    let last = logits[logits.len() - model.architecture().vocab_size..].iter().map(|&logit| f64::from(logit));
    let log_sum = last.clone().map(f64::exp).sum::<f64>().ln();
    assert!(log_sum.is_finite());
    last.map(|logit| logit - log_sum).collect()
}

fn llama_cpp_error(served: &[(u32, f64)], ours: &[f64]) -> f64 {
    assert_eq!(served.len(), 20);
    served.iter().map(|&(id, theirs)| (theirs - ours[id as usize]).abs()).fold(0.0, f64::max)
}

/// Ollama gives text for ids, and two tokens may have one text, so our five likeliest look for their own.
fn ollama_error(served: &[(String, f64)], ours: &[f64], tokenizer: &Tokenizer) -> f64 {
    let mut ids: Vec<_> = (0..ours.len()).collect();
    ids.select_nth_unstable_by(5, |&a, &b| ours[b].total_cmp(&ours[a]));
    let error = |&id: &usize| {
        let text = tokenizer.decode(&[id as u32], false).unwrap();
        let alike = served.iter().filter(|(token, _)| *token == text);
        let nearest = alike.map(|(_, theirs)| (theirs - ours[id]).abs()).reduce(f64::min);
        nearest.unwrap_or_else(|| panic!("{text:?} is not among Ollama's likeliest: {served:?}"))
    };
    ids[..5].iter().map(error).fold(0.0, f64::max)
}

/// Ollama 0.24 attends to one token more than the window, so it is compared with a model that does too.
fn as_ollama_runs_it(model: &Path, sandbox: &Sandbox) -> PathBuf {
    let mut config: Value = fs::read_to_string(model.join("config.json")).unwrap().parse().unwrap();
    let text = if config["text_config"].is_object() { &mut config["text_config"] } else { &mut config };
    if let Some(window) = text["sliding_window"].as_u64() {
        text["sliding_window"] = json!(window + 1);
    }
    sandbox.write("wider/config.json", config.to_string());
    sandbox.write("wider/model.safetensors", fs::read(model.join("model.safetensors")).unwrap());
    sandbox.path("wider")
}

fn assert_served_as_trained(kind: Tiny) {
    let folder = tiny_model(kind);
    let (sandbox, examples) = trained::train(&folder);
    let gguf = sandbox.path(sandbox.json("export --gguf --quant f32")["gguf"].as_str().unwrap());
    let (llama, ollama) = (LlamaServer::start(&gguf), Ollama::start());
    ollama.create(SERVED, &sandbox.path(RUN).join("export/Modelfile"));

    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json")).unwrap();
    let bos = tokenizer.token_to_id("<bos>").or(tokenizer.token_to_id("<|begin_of_text|>"));
    // Where Ollama's renderer writes BOS, its tokenizer adds none.
    let written_bos = if matches!(kind, Tiny::Gemma4Small | Tiny::Gemma4Large) { "<bos>" } else { "" };
    let for_ollama = |text: &str| [written_bos, text].concat();
    for example in &examples {
        let ids = &example.tokens.ids;
        let bos_places: Vec<_> = (0..ids.len()).filter(|&at| Some(ids[at]) == bos).collect();
        assert_eq!(bos_places, Vec::from_iter(bos.map(|_| 0)), "{}", example.text);
        assert_eq!(&llama.tokenize(&example.text), ids, "llama.cpp on {}", example.text);

        let answer = ollama.generate(SERVED, &for_ollama(&example.text), 1);
        let context: Vec<u32> = serde_json::from_value(answer["context"].clone()).unwrap();
        assert_eq!(answer["prompt_eval_count"], ids.len(), "Ollama on {}", example.text);
        let added = if written_bos.is_empty() { bos_places.len() } else { 0 };
        assert!(context.starts_with(&ids[added..]), "Ollama on {}: {context:?}", example.text);
    }

    let (model, adapters) = load_tuned(&folder, &sandbox);
    let (wider_model, _) = load_tuned(&as_ollama_runs_it(&folder, &sandbox), &sandbox);
    let prompts: Vec<_> = examples[..5].iter().flat_map(|example| prompts(example, &tokenizer)).collect();
    assert!(prompts.len() >= 10);
    let (mut in_llama_cpp, mut in_ollama) = (0f64, 0f64);
    for Prompt { text, ids } in prompts {
        let served = llama.likeliest(text);
        in_llama_cpp =
            in_llama_cpp.max(llama_cpp_error(&served, &log_probabilities(&model, Some(&adapters), ids)));
        let from_base = llama_cpp_error(&served, &log_probabilities(&model, None, ids));
        assert!(from_base > 5.0 * TOLERANCE, "the export is only {from_base} from the base after {text}");

        let ours = log_probabilities(&wider_model, Some(&adapters), ids);
        in_ollama =
            in_ollama.max(ollama_error(&ollama.likeliest(SERVED, &for_ollama(text)), &ours, &tokenizer));
    }
    let report = format!("{kind:?}, log-probabilities: llama.cpp {in_llama_cpp:.4}, Ollama {in_ollama:.4}");
    println!("{report}");
    assert!(in_llama_cpp.max(in_ollama) <= TOLERANCE, "over {TOLERANCE}: {report}");
}

#[test]
#[ignore = "needs peers"]
fn gemma_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::Gemma);
}

#[test]
#[ignore = "needs peers"]
fn gemma_with_the_real_tokenizer_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::GemmaRealTokenizer);
}

#[test]
#[ignore = "needs peers"]
fn llama_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::Llama);
}

#[test]
#[ignore = "needs peers"]
fn qwen_2_5_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::Qwen2);
}

#[test]
#[ignore = "needs peers"]
fn qwen_3_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::Qwen3);
}

#[test]
#[ignore = "needs peers"]
fn llama_3_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::Llama3);
}

#[test]
#[ignore = "needs peers"]
fn small_gemma_4_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::Gemma4Small);
}

#[test]
#[ignore = "needs peers"]
fn large_gemma_4_is_served_as_it_was_trained() {
    assert_served_as_trained(Tiny::Gemma4Large);
}
