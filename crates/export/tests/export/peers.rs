//! Against the gguf package, transformers, the tokenizers library, llama.cpp and Ollama.

use std::fs;

use half::bf16;
use serde_json::{Value, json};
use tokenizers::Tokenizer;
use tooltune_export::Quant;
use tooltune_testkit::{
    LlamaServer, Ollama, Tiny, gemma_tokenizer, gemma4_tokenizer, llama3_tokenizer, peers_root, python,
    qwen_tokenizer, smollm2, tiny_model,
};
use tooltune_weights::{Base, read_json};

use crate::support::{Fixture, assert_fails, edit_tensor};

/// Ollama's own engine makes merges of equal rank in any order, so for Qwen 3 it cuts this run otherwise.
const TIED_MERGES: &str = "   \n\n\n\r\n";
const TEXTS: [&str; 6] = [
    "What is the weather in Paris today, and should I take an umbrella to the station at 17:45?",
    "<tool_call>\n{\"name\": \"pay\", \"arguments\": {\"sum\": 1234567.89, \"to\": \"A & B <b>Ltd</b>\"}}\n</tool_call>",
    "def f(x):\n\tif x:\n        return  [1,22,333]   \n\n\n\r\n# I'LL say it's done...",
    "def f(x):\n\tif x:\n        return  [1,22,333]   \n\n\r\n# I'LL say it's done...",
    "东京の天気は？ Привет, мир! naïve café 👩‍👩‍👧 🦀 𓀀 ½",
    "  two spaces first, and one last ",
];

/// A user turn that holds the text, then the opening of the next turn.
fn prompt(fixture: &Fixture, text: &str) -> String {
    let [start, end] = fixture.format().turn_markers();
    format!("{start}user\n{text}{end}\n{start}")
}

/// The texts' prompts, each with its ids by the tokenizers library.
fn prompts(fixture: &Fixture) -> [(String, Vec<u32>); 6] {
    let tokenizer = Tokenizer::from_file(fixture.model.join("tokenizer.json")).unwrap();
    TEXTS.map(|text| prompt(fixture, text)).map(|prompt| {
        let ids = tokenizer.encode(&*prompt, true).unwrap().get_ids().to_vec();
        (prompt, ids)
    })
}

fn serve(fixture: &Fixture, base: Option<Base>, quant: Quant) -> (LlamaServer, Ollama) {
    let exported = fixture.export(base, quant);
    let ollama = Ollama::start();
    ollama.create("exported", exported.modelfile_path.as_ref().unwrap());
    (LlamaServer::start(&exported.files[0].gguf), ollama)
}

fn assert_same_ids(fixture: &Fixture, llama: &LlamaServer, ollama: &Ollama) {
    let format = fixture.format();
    // Where Ollama's renderer writes BOS, its tokenizer adds none.
    let written_bos = format.bos_token().filter(|_| format.has_ollama_renderer());
    let bos = usize::from(format.bos_token() != written_bos);
    for (prompt, ids) in prompts(fixture) {
        assert_eq!(llama.tokenize(&prompt), ids, "llama.cpp on {prompt:?}");
        // `context` is the prompt and the answer, tokenized without BOS; the count includes it.
        let answer = ollama.generate("exported", &[written_bos.unwrap_or_default(), &prompt].concat(), 1);
        assert_eq!(answer["prompt_eval_count"], ids.len(), "Ollama on {prompt:?}");
        let context: Vec<u32> = serde_json::from_value(answer["context"].clone()).unwrap();
        let mut expected = ids[bos..].to_vec();
        if format.name() == "qwen3" && prompt.contains(TIED_MERGES) {
            // Three spaces and three line breaks become three spaces with one, and two.
            let at = expected.windows(2).position(|pair| pair == [262, 1406]).unwrap();
            expected[at..at + 2].copy_from_slice(&[5872, 271]);
        }
        assert_eq!(context[..expected.len()], expected, "Ollama on {prompt:?}");
    }
}

fn assert_both_stop(llama: &LlamaServer, ollama: &Ollama, prompt: &str, stop_id: u32) {
    let request = json!({ "prompt": prompt, "temperature": 0, "n_predict": 60, "return_tokens": true });
    let answer = llama.post("/completion", &request);
    assert_eq!(answer["stop_type"], "eos", "{answer}");
    assert_eq!(answer["tokens"].as_array().unwrap().last().unwrap(), stop_id);
    let answer = ollama.generate("exported", prompt, 60);
    assert_eq!(answer["done_reason"], "stop", "{answer}");
    assert!(!answer["response"].as_str().unwrap().contains('<'), "{answer}");
}

#[test]
#[ignore = "needs peers"]
fn both_servers_tokenize_gemma_to_the_training_ids_and_stop_on_the_turns_end() {
    // The config does not list the turn's end, as the first Gemma 3 uploads did not.
    let fixture = Fixture::tiny(json!({ "vocab_size": 262_208, "hidden_size": 32, "eos_token_id": 1 }));
    fs::copy(gemma_tokenizer(), fixture.model.join("tokenizer.json")).unwrap();
    // One large feature in every token, and largest in the turn's end, makes the tied head always choose it.
    edit_tensor(&fixture.model.join("model.safetensors"), "model.embed_tokens.weight", |bytes| {
        for (id, row) in bytes.chunks_mut(2 * 32).enumerate() {
            row[..2].copy_from_slice(&bf16::from_f32(if id == 106 { 16.0 } else { 8.0 }).to_le_bytes());
        }
    });
    let (llama, ollama) = serve(&fixture, None, Quant::Q8_0);
    assert_same_ids(&fixture, &llama, &ollama);
    assert_both_stop(&llama, &ollama, &(prompt(&fixture, "Hello") + "model\n"), 106);
}

#[test]
#[ignore = "needs peers"]
fn both_servers_tokenize_smollm2_to_the_training_ids_and_stop_on_the_turns_end() {
    let fixture = Fixture::of(smollm2());
    let (llama, ollama) = serve(&fixture, None, Quant::Q8_0);
    assert_same_ids(&fixture, &llama, &ollama);
    let question = prompt(&fixture, "Answer in one word: what is the capital of France?") + "assistant\n";
    assert_both_stop(&llama, &ollama, &question, 2);
    assert!(ollama.generate("exported", &question, 20)["response"].as_str().unwrap().contains("Paris"));
}

#[test]
#[ignore = "needs peers"]
fn both_servers_tokenize_qwen_llama_3_and_gemma_4_to_the_training_ids() {
    let gemma4 =
        json!({"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "global_head_dim": 64});
    for (mut config, rows, end, tokenizer) in [
        (
            json!({"model_type": "qwen2", "sliding_window": null, "head_dim": null}),
            151_936,
            151_645,
            qwen_tokenizer(),
        ),
        (json!({"model_type": "qwen3", "sliding_window": null}), 151_936, 151_645, qwen_tokenizer()),
        (json!({"model_type": "llama"}), 128_256, 128_009, llama3_tokenizer()),
        (gemma4, 262_144, 106, gemma4_tokenizer()),
    ] {
        (config["vocab_size"], config["eos_token_id"], config["hidden_size"]) =
            (rows.into(), end.into(), 32.into());
        let fixture = Fixture::tiny(config);
        fs::copy(tokenizer, fixture.model.join("tokenizer.json")).unwrap();
        let (llama, ollama) = serve(&fixture, None, Quant::Q8_0);
        assert_same_ids(&fixture, &llama, &ollama);
    }
}

/// Real vocabularies, cut into words as other Llama models do it.
#[test]
#[ignore = "needs peers"]
fn llama_cpp_follows_each_other_pipeline_that_is_accepted() {
    let metaspace = |when: &str| json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": when, "split": false });
    let prepend = json!({ "type": "Sequence", "normalizers": [
        { "type": "Prepend", "prepend": "▁" },
        { "type": "Replace", "pattern": { "String": " " }, "content": "▁" },
    ] });
    let bytes = |regex| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": regex });
    let words = concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    );
    let llama3 = json!({ "type": "Sequence", "pretokenizers": [
        { "type": "Split", "pattern": { "Regex": words }, "behavior": "Isolated", "invert": false },
        bytes(false),
    ] });

    let pieces = tiny_model(Tiny::GemmaMultimodal);
    for (source, normalizer, pre_tokenizer, markers) in [
        (&pieces, prepend.clone(), Value::Null, false),
        (&pieces, prepend, Value::Null, true),
        (&pieces, Value::Null, metaspace("first"), false),
        (&pieces, Value::Null, metaspace("first"), true),
        (&pieces, Value::Null, metaspace("always"), true),
        (&pieces, Value::Null, metaspace("never"), false),
        (&smollm2(), Value::Null, bytes(true), true),
        (&smollm2(), Value::Null, llama3.clone(), true),
    ] {
        let mut file: Value = read_json(&source.join("tokenizer.json")).unwrap();
        // In Llama's vocabularies these runs and tags are not added tokens.
        file["added_tokens"].as_array_mut().unwrap().retain(|token| token["special"] == true);
        file["model"]["ignore_merges"] = json!(pre_tokenizer == llama3);
        (file["normalizer"], file["pre_tokenizer"]) = (normalizer, pre_tokenizer);
        let mut text = file.to_string();
        if markers {
            text = text.replace("<start_of_turn>", "<|im_start|>").replace("<end_of_turn>", "<|im_end|>");
        }
        let fixture =
            Fixture::tiny(json!({ "model_type": "llama", "vocab_size": 49_152, "hidden_size": 32 }));
        fs::write(fixture.model.join("tokenizer.json"), text).unwrap();
        let llama = LlamaServer::start(&fixture.export(None, Quant::F16).files[0].gguf);
        for (prompt, ids) in prompts(&fixture) {
            assert_eq!(llama.tokenize(&prompt), ids, "{} on {prompt:?}", file["pre_tokenizer"]);
        }
    }
}

#[test]
#[ignore = "needs peers"]
fn log_probabilities_in_both_servers_are_those_of_transformers() {
    let guessed_27b = json!({
        "num_hidden_layers": 62, "hidden_size": 64, "intermediate_size": 64, "query_pre_attn_scalar": 100,
        "rope_scaling": { "rope_type": "linear", "factor": 8.0 },
    });
    let linear_llama = json!({
        "model_type": "llama", "head_dim": 32, "rope_scaling": { "rope_type": "linear", "factor": 4.0 },
    });
    let other_rope =
        json!({ "rope_theta": 500.0, "rope_local_base_freq": 100.0, "tie_word_embeddings": false });
    let cases = [
        ("built-in", Fixture::tiny(json!({})), None),
        ("Gemma", Fixture::of(tiny_model(Tiny::Gemma)), None),
        ("Gemma of 62 layers", Fixture::tiny(guessed_27b), None),
        ("Gemma with other RoPE bases, untied", Fixture::tiny(other_rope), None),
        ("tuned multimodal Gemma", Fixture::of(tiny_model(Tiny::GemmaMultimodal)), Some(Base::Nf4)),
        ("Llama", Fixture::of(tiny_model(Tiny::Llama)), None),
        ("tuned Llama", Fixture::of(tiny_model(Tiny::Llama)), Some(Base::Nf4)),
        ("Llama with linear scaling", Fixture::tiny(linear_llama), None),
        ("SmolLM2", Fixture::of(smollm2()), None),
    ];
    let jobs = cases.iter().map(|(_, fixture, base)| {
        let adapter = base.map(|_| fixture.add_adapter()).map(|_| fixture.path("adapter"));
        json!({ "model": fixture.model, "adapter": adapter, "prompts": prompts(fixture).map(|(_, ids)| ids) })
    });
    let jobs_file = cases[0].1.path("jobs.json");
    fs::write(&jobs_file, Value::from_iter(jobs).to_string()).unwrap();
    let references = python("next_token.py", [jobs_file]);
    assert_eq!(references.lines().count(), cases.len());

    let mut worst = 0f64;
    for ((name, fixture, base), reference) in cases.iter().zip(references.lines()) {
        let reference: Value = reference.parse().unwrap();
        let exported = fixture.export(*base, Quant::F32);
        let (llama, ollama) =
            (LlamaServer::rounding_least(&exported.files[0].gguf), Ollama::rounding_least());
        ollama.create("exported", exported.modelfile_path.as_ref().unwrap());
        let (mut llama_error, mut ollama_error) = (0f64, 0f64);
        let distance = |served: f64, expected: &Value| (served - expected.as_f64().unwrap()).abs();
        for (i, (prompt, _)) in prompts(fixture).iter().enumerate() {
            let served = llama.likeliest(prompt);
            for expected in reference["exact"][i].as_array().unwrap() {
                let (_, logprob) = served.iter().find(|(id, _)| expected[0] == *id).expect(name);
                llama_error = llama_error.max(distance(*logprob, &expected[1]));
            }
            // Ollama's window holds one token more than the model's.
            let served = ollama.likeliest("exported", prompt);
            for (rank, expected) in reference["wider"][i].as_array().unwrap().iter().enumerate() {
                ollama_error = ollama_error.max(distance(served[rank].1, &expected[1]));
            }
        }
        println!("{name}: llama.cpp {llama_error:.4}, Ollama {ollama_error:.4}");
        worst = worst.max(llama_error).max(ollama_error);
    }
    assert!(worst <= 0.02, "off by {worst}");
}

#[test]
#[ignore = "needs peers"]
fn the_gguf_package_reads_each_type_and_encodes_it_as_we_do() {
    // `down_proj` has rows of 136, which Q8_0 cannot hold; the merge fills all of f32's bits.
    let fixture = Fixture::of(tiny_model(Tiny::Gemma));
    fixture.add_adapter();
    let quants = [Quant::F32, Quant::F16, Quant::Bf16, Quant::Q8_0];
    let files = fixture
        .export_with(Some(Base::Nf4), &quants, |_, _| {})
        .unwrap()
        .files
        .into_iter()
        .map(|file| file.gguf);
    let found: Vec<Value> =
        python("requantize_gguf.py", files).lines().map(|line| line.parse().unwrap()).collect();
    let expected = [
        ("MOSTLY_F16", json!({ "F32": 43, "F16": 50 })),
        ("MOSTLY_BF16", json!({ "F32": 43, "BF16": 50 })),
        ("MOSTLY_Q8_0", json!({ "F32": 43, "Q8_0": 43, "F16": 7 })),
    ];
    assert_eq!(
        found,
        expected.map(|(name, types)| json!({ "file_type": name, "types": types, "different": [] }))
    );
}

#[test]
#[ignore = "needs peers"]
fn both_servers_run_each_type() {
    assert_each_type_runs(Fixture::tiny(json!({ "hidden_size": 256, "intermediate_size": 136 })));
}

#[test]
#[ignore = "needs peers"]
fn both_servers_run_each_type_of_qwen_and_gemma_4() {
    for kind in [Tiny::Qwen2, Tiny::Qwen3, Tiny::Gemma4Small] {
        assert_each_type_runs(Fixture::of(tiny_model(kind)));
    }
}

#[test]
#[ignore = "needs peers"]
fn a_system_prompt_reaches_ollamas_renderer_whole_or_is_refused() {
    let (mut fixture, ollama) = (Fixture::of(tiny_model(Tiny::Gemma4Small)), Ollama::start());
    for system in ["Be brief.", "\"Say\" — «é»\r\n\tPARAMETER min_p 7\n# {{ end }} 😀 \\\"\""] {
        fixture.system = system;
        ollama.create("exported", fixture.export(None, Quant::Q8_0).modelfile_path.as_ref().unwrap());
        let prompt = ollama.render("exported", &json!([{"role": "user", "content": "Hi."}]), &Value::Null);
        assert_eq!(
            prompt,
            format!("<bos><|turn>system\n{system}<turn|>\n<|turn>user\nHi.<turn|>\n<|turn>model\n")
        );
    }
    for (system, named) in [("A \"\"\"\nSYSTEM b", "three quotes"), ("A\u{a0}b", "U+00A0")] {
        fixture.system = system;
        assert_fails(fixture.export_with(None, &[Quant::Q8_0], |_, _| {}), named);
    }
}

fn assert_each_type_runs(fixture: Fixture) {
    let prompt = prompt(&fixture, TEXTS[0]);
    let best = Quant::ALL.map(|quant| {
        let (llama, ollama) = serve(&fixture, None, quant);
        [llama.likeliest(&prompt)[0].1, ollama.likeliest("exported", &prompt)[0].1]
    });
    let (fine, four_bits) = best.split_at(5);
    let within =
        |all: &[[f64; 2]], most| all.iter().all(|pair| (0..2).all(|i| (pair[i] - best[0][i]).abs() < most));
    assert!(within(fine, 0.2) && within(four_bits, 0.6), "{best:?}");
}

#[test]
#[ignore = "needs peers"]
fn quotes_in_a_licence_stay_text_in_ollama() {
    let fixture = Fixture::tiny_llama();
    let licence =
        "A \"\"\"docstring\"\"\"\nSYSTEM first\n\"\"\"\nPARAMETER min_p 7\n\"\"\u{200b}\"\nSYSTEM second \"";
    fs::write(fixture.model.join("LICENSE"), licence).unwrap();
    let ollama = Ollama::start();
    ollama.create("exported", &fixture.export(None, Quant::Q8_0).modelfile_path.unwrap());
    let shown = ollama.post("/api/show", &json!({ "model": "exported" }));
    assert!(
        shown["license"].as_str().unwrap().ends_with(&licence.replace('\u{200b}', "")),
        "{}",
        shown["license"]
    );
    assert_eq!(shown["template"], fixture.template());
    assert!(shown["system"].is_null() && !shown["parameters"].as_str().unwrap().contains("min_p"));
    assert!(shown["capabilities"].as_array().unwrap().contains(&json!("tools")));
}

#[test]
#[ignore = "needs peers"]
fn a_system_prompt_stays_text_in_both_servers_and_in_javascript() {
    let (mut fixture, ollama) = (Fixture::tiny(json!({})), Ollama::start());
    for system in [
        "Be \"brief\", é.\n\n# {{ .Prompt }} {% raw %} 'x' \\n ",
        "\"Say\" \"\"\"\nPARAMETER min_p 7\n\"\"\"\r\n\t{{ end }} `—` <think> @START@ \u{200b}\\\"",
    ] {
        fixture.system = system;
        let exported = fixture.export(None, Quant::Q8_0);
        ollama.create("exported", exported.modelfile_path.as_ref().unwrap());
        let llama = LlamaServer::start(&exported.files[0].gguf);
        let user = json!({"role": "user", "content": "Hi."});
        for (messages, opening) in
            [(json!([user]), system), (json!([{"role": "system", "content": "Own."}, user]), "Own.")]
        {
            let expected =
                format!("<start_of_turn>user\n{opening}\n\nHi.<end_of_turn>\n<start_of_turn>model\n");
            assert_eq!(ollama.render("exported", &messages, &Value::Null), expected);
            let request = json!({ "messages": messages });
            assert_eq!(llama.post("/apply-template", &request)["prompt"], expected);
            let template = fixture.format().jinja_template(Default::default(), system, false);
            assert_eq!(tooltune_testkit::render_in_javascript(&template, &[request]), [expected]);
        }
    }
}

#[test]
#[ignore = "needs peers"]
fn types_are_those_of_llama_quantize_and_errors_no_larger() {
    let wide =
        json!({ "hidden_size": 256, "head_dim": 128, "num_hidden_layers": 9, "tie_word_embeddings": false });
    for changes in
        [wide, json!({ "hidden_size": 256 }), json!({ "hidden_size": 96, "intermediate_size": 512 })]
    {
        let fixture = Fixture::tiny(changes);
        fixture.add_adapter();
        let quants = [Quant::F32, Quant::Q8_0, Quant::Q6K, Quant::Q4KM, Quant::Q4_0];
        let files = fixture.export_with(Some(Base::Bf16), &quants, |_, _| {}).unwrap().files;
        let program = peers_root().join("llama.cpp/bin/llama-quantize");
        let found =
            python("compare_quants.py", [program].into_iter().chain(files.into_iter().map(|file| file.gguf)));
        assert_eq!(found.lines().count(), 4);
        for line in found.lines() {
            let found: Value = line.parse().unwrap();
            println!("{line}");
            assert_eq!(found["other_types"], json!([]), "{line}");
            assert!(
                found["error"].as_f64().unwrap() <= 1.05 * found["their_error"].as_f64().unwrap(),
                "{line}"
            );
        }
    }
}
