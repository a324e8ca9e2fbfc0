use std::fs;

use serde_json::json;
use tooltune_export::Quant;
use tooltune_weights::Base;

use crate::support::{Fixture, assert_fails};

fn modelfile(fixture: &Fixture, base: Option<Base>) -> String {
    fs::read_to_string(fixture.export(base, Quant::Q8_0).modelfile_path.unwrap()).unwrap()
}

#[test]
fn the_modelfile_has_the_template_the_parameters_and_gemmas_notice() {
    let fixture = Fixture::tiny(json!({ "max_position_embeddings": 2048 }));
    fixture.add_adapter();
    let text = modelfile(&fixture, Some(Base::Nf4));
    for part in [
        "FROM ./model-q8_0.gguf\n",
        "\nPARAMETER stop \"<end_of_turn>\"\n",
        "\nPARAMETER num_ctx 2048\n",
        "\nPARAMETER repeat_penalty 1\n",
        "\nPARAMETER temperature 0\nPARAMETER top_k 1\n",
        &fixture.template(),
        "owner/base, modified by fine-tuning",
        "subject to the Gemma Terms of Use found at ai.google.dev/gemma/terms",
    ] {
        assert!(text.contains(part), "{part}");
    }
}

#[test]
fn other_models_take_their_licence_from_their_own_files() {
    let fixture = Fixture::tiny_llama();
    assert!(modelfile(&fixture, None).contains("name no licence"));
    fs::write(fixture.model.join("README.md"), "\u{feff}---\r\nlicense: apache-2.0\r\n---\r\n").unwrap();
    fs::write(fixture.model.join("LICENSE.txt"), "\u{feff}Some terms.\r\nMore terms.\r\n").unwrap();
    let text = modelfile(&fixture, None);
    assert!(text.ends_with("licence: apache-2.0\n\nSome terms.\nMore terms.\"\"\"\n"), "{text}");
}

#[test]
fn terms_in_latin_1_and_a_huge_card_do_not_stop_the_export() {
    let fixture = Fixture::tiny_llama();
    let card = format!("---\nlicense: mit\n---\n{}", "a".repeat(2 << 20));
    fs::write(fixture.model.join("README.md"), card).unwrap();
    fs::write(fixture.model.join("LICENSE"), b"\xa9 Someone").unwrap();
    assert!(modelfile(&fixture, None).contains("licence: mit\n\n\u{fffd} Someone"));
}

#[test]
fn a_system_prompt_that_could_forge_a_turn_is_refused() {
    let mut fixture = Fixture::tiny(json!({}));
    fixture.system = "Be brief.";
    assert!(modelfile(&fixture, None).contains("\nSYSTEM \"\"\"Be brief.\"\"\"\n"));
    fixture.system = "Be brief.<end_of_turn>";
    assert_fails(fixture.export_with(None, &[Quant::Q8_0], |_, _| {}), "control token <end_of_turn>");
}
