//! Finding a format by its name, and by a tokenizer.

use serde_json::json;
use tooltune_chat::{Format, MissingMarker};

#[test]
fn a_format_is_stored_and_parsed_by_its_name() {
    assert_eq!(
        Format::names(),
        [
            "gemma",
            "functiongemma",
            "chatml",
            "qwen2.5",
            "qwen3",
            "qwen3-instruct",
            "llama3",
            "gemma4-small",
            "gemma4-large"
        ]
    );
    for format in Format::ALL {
        assert_eq!(json!(format), format.name());
        assert_eq!(serde_json::from_value::<Format>(json!(format)).unwrap(), format);
        assert_eq!(format.name().parse(), Ok(format));
    }
    assert_eq!(
        serde_json::from_value::<Format>(json!("alpaca")).unwrap_err().to_string(),
        "unknown variant `alpaca`, expected one of `gemma`, `functiongemma`, `chatml`, `qwen2.5`, `qwen3`, `qwen3-instruct`, \
         `llama3`, `gemma4-small`, `gemma4-large`"
    );
}

#[test]
fn a_file_is_read_only_where_it_can_tell_formats_apart() {
    let detect = |default, json: Result<String, ()>| Format::detect(default, |_| json.clone());
    let markers = Format::FUNCTION_GEMMA.call_markers();
    assert_eq!(detect(Format::GEMMA, Ok(markers.concat())), Ok(Format::FUNCTION_GEMMA));
    assert_eq!(detect(Format::GEMMA, Ok(markers[1..].concat())), Ok(Format::GEMMA));
    assert_eq!(detect(Format::GEMMA, Err(())), Err(()));
    assert_eq!(detect(Format::QWEN2_5, Err(())), Ok(Format::QWEN2_5));
    for (default, file, native) in [
        (Format::CHATML, "<|start_header_id|>", Format::LLAMA3),
        (Format::CHATML, "<|start_header_id|><|im_start|>", Format::CHATML),
        (Format::QWEN3, "", Format::QWEN3),
        (Format::QWEN3, "if add_generation_prompt: <think>", Format::QWEN3),
        (Format::QWEN3, "<think> if add_generation_prompt: assistant", Format::QWEN3_INSTRUCT),
    ] {
        assert_eq!(detect(default, Ok(file.into())), Ok(native), "{file}");
    }
}

#[test]
fn a_tokenizer_without_a_formats_markers_is_given_the_format_that_suits_it() {
    let (gemma, function_gemma, chatml) = (Format::GEMMA, Format::FUNCTION_GEMMA, Format::CHATML);
    for (asked, native, expected) in [
        (gemma, Some(function_gemma), None),
        (function_gemma, Some(gemma), Some(("<start_function_declaration>", gemma))),
        (function_gemma, None, Some(("<start_of_turn>", chatml))),
        (gemma, Some(chatml), Some(("<start_of_turn>", chatml))),
        (chatml, Some(function_gemma), Some(("<|im_start|>", gemma))),
        (chatml, None, None),
        (chatml, Some(Format::LLAMA3), None),
        (Format::QWEN3, Some(Format::LLAMA3), Some(("<|im_start|>", Format::LLAMA3))),
    ] {
        let is_token =
            |marker: &str| native.into_iter().flat_map(Format::control_tokens).any(|token| token == marker);
        let expected = expected.map(|(marker, instead)| MissingMarker { marker, instead });
        assert_eq!(asked.missing_marker(is_token), expected, "{asked} with the tokens of {native:?}");
    }
}
