//! Gemma 4, dense: Gemma 3's layer with wide global heads, normalized values and a scale on its output. The small
//! sizes share keys and values between layers and have per-layer inputs; the large ones take global values from keys.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::config::{MAX_COUNT, MAX_SIZE, Section, read_rope};
use super::{Family, gemma3, standard};
use crate::GgufValue::{self, Counts, F32, Flags, U32};
use crate::{
    Activation, Architecture, Attention, Gguf, Layer, Mlp, Module, Norm, Projection, RequiredScheme, Result,
    Rope, RopeScaling, SavedConfig,
};

pub(super) const FAMILY: Family = Family {
    name: "Gemma 4",
    model_types: &["gemma4", "gemma4_text"],
    multimodal_types: &["gemma4"],
    read: |text| read(text, false),
    shapes,
    built_in: &[],
    // Its tokenizer is of Gemma 3's kind.
    tokenizers: |_| Vec::new(),
};

/// The 12B, which has classes and defaults of its own in transformers.
pub(super) const UNIFIED: Family = Family {
    model_types: &["gemma4_unified", "gemma4_unified_text"],
    multimodal_types: &["gemma4_unified"],
    read: |text| read(text, true),
    shapes: Vec::new,
    ..FAMILY
};

/// In this order, so that a layer's norms are a run of them: not every layer has the first or the last.
const NORMS: &[Module<Norm>] = &{
    let norms = gemma3::NORMS;
    let input = Module::new(Norm::PostPerLayerInput, "post_per_layer_input_norm", "post_norm");
    [input, norms[0], norms[1], norms[2], norms[3], norms[4], norms[5]]
};
const ALL: &[Module<Projection>] = standard::PROJECTIONS;
const WITHOUT_VALUES: &[Module<Projection>] = &[ALL[0], ALL[1], ALL[3], ALL[4], ALL[5], ALL[6]];
const WITHOUT_KEYS: &[Module<Projection>] = &[ALL[0], ALL[3], ALL[4], ALL[5], ALL[6]];

/// What `per_layer_config` may say of a layer.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct HeadOverrides {
    head_dim: Option<usize>,
    num_key_value_heads: Option<usize>,
}

/// Defaults are those of transformers' `Gemma4TextConfig` and `Gemma4UnifiedTextConfig`.
fn read(text: Section, is_unified: bool) -> Result<Architecture> {
    text.only("hidden_activation", "gelu_pytorch_tanh")?;
    text.only("attention_bias", false)?;
    text.only("enable_moe_block", false)?;
    // Only an image's tokens see each other both ways.
    text.only("use_bidirectional_attention", "vision")?;
    let vocab_size = text.size("vocab_size", 262_144, MAX_SIZE)?;
    let hidden_size = text.size("hidden_size", 2304, MAX_SIZE)?;
    let rms_norm_eps = text.positive("rms_norm_eps", Some(1e-6))?;
    let cap = "final_logit_softcapping";
    let logit_soft_cap = text.has(cap).then(|| text.positive(cap, None)).transpose()?;
    let input = "hidden_size_per_layer_input";
    let has_input = !is_unified && text.get::<usize>(input)? != Some(0);
    let per_layer_input = has_input.then(|| text.size(input, 256, MAX_COUNT)).transpose()?;
    if has_input {
        text.only("vocab_size_per_layer_input", vocab_size)?;
    }

    let mut sliding = gemma3::sliding_layers(text, 30)?;
    // transformers makes the last layer global, whatever the config says.
    sliding.pop();
    sliding.push(false);
    let [global, local] = read_attentions(text, &sliding, if is_unified { 1024 } else { 512 })?;
    let layers = read_layers(text, &sliding, [global, local], has_input)?;

    let mut keys = gguf_keys(&layers, [global, local]);
    keys.push(("attention.layer_norm_rms_epsilon", F32(rms_norm_eps)));
    keys.push(("embedding_length_per_layer_input", U32(per_layer_input.unwrap_or(0) as u32)));
    keys.extend(logit_soft_cap.map(|cap| ("final_logit_softcapping", F32(cap))));
    let is_usual = local.rope.scaling == RopeScaling::None
        && matches!(global.rope.scaling, RopeScaling::Proportional { .. });
    let gguf = Gguf {
        extra_tensors: Vec::from_iter(standard::rope_divisors(global)),
        required_scheme: Some(RequiredScheme {
            scheme: gemma3::SCHEME,
            refusal: "servers run Gemma 4 only with a tokenizer of Gemma's own kind",
        }),
        merging_tokenizer: Some("gemma4"),
        extra_eos_tokens: &["<eos>"],
        unservable: (!is_usual).then(|| "servers run Gemma 4 only with its own kinds of RoPE".to_owned()),
        ..Gguf::plain("gemma4", keys)
    };

    let (model_type, class) = match is_unified {
        true => ("gemma4_unified_text", "Gemma4UnifiedForCausalLM"),
        false => ("gemma4_text", "Gemma4ForCausalLM"),
    };
    let ropes = json!({"full_attention": rope_parameters(global.rope), "sliding_attention": rope_parameters(local.rope)});
    let usual_context = if is_unified { 262_144 } else { 131_072 };
    Ok(Architecture {
        vocab_size,
        hidden_size,
        max_position_embeddings: text.size("max_position_embeddings", usual_context, MAX_SIZE)?,
        embedding_scale: (hidden_size as f32).sqrt(),
        tie_word_embeddings: text.get("tie_word_embeddings")?.unwrap_or(true),
        rms_norm_eps,
        norm_offset: 0.0,
        layers,
        per_layer_input,
        logit_soft_cap,
        bos_token_id: text.get("bos_token_id")?.or(Some(2)),
        eos_token_ids: text.ids("eos_token_id")?.unwrap_or(vec![1]),
        // Only E2B and E4B have per-layer inputs.
        prompt_format: if has_input { "gemma4-small" } else { "gemma4-large" },
        instruct_suffix: "-it",
        required_notice: None,
        gguf,
        saved_config: SavedConfig { model_type, class, rope_keys: vec![("rope_parameters", ropes)] },
        multimodal: false,
        bitsandbytes_skips: None,
    })
}

/// The attention of the global layers, and that of the sliding-window layers.
fn read_attentions(text: Section, sliding: &[bool], usual_window: usize) -> Result<[Attention; 2]> {
    let parameters = text.child("rope_parameters");
    let local = Attention {
        heads: text.size("num_attention_heads", 8, MAX_COUNT)?,
        key_value_heads: text.size("num_key_value_heads", 4, MAX_COUNT)?,
        head_dim: text.size("head_dim", 256, MAX_COUNT)?,
        window: Some(text.size("sliding_window", usual_window, MAX_SIZE)?),
        rope: read_rope(&[parameters.child("sliding_attention")], 1e4)?,
        scale: 1.0,
    };
    let rope = match parameters.has("full_attention") {
        true => read_rope(&[parameters.child("full_attention")], 1e6)?,
        false => Rope { theta: 1e6, scaling: RopeScaling::Proportional { share: 0.25 } },
    };
    let HeadOverrides { head_dim, num_key_value_heads } = global_heads(text, sliding)?;
    let global = Attention {
        head_dim: head_dim.unwrap_or(local.head_dim),
        key_value_heads: num_key_value_heads.unwrap_or(local.key_value_heads),
        window: None,
        rope,
        ..local
    };
    if ![global.head_dim, global.key_value_heads].iter().all(|size| (1..=MAX_COUNT).contains(size)) {
        return Err(
            text.invalid(format!("the global layers' head_dim and key heads must be from 1 to {MAX_COUNT}"))
        );
    }
    Ok([global, local])
}

/// How the global layers' heads differ from the others'. A config says so in `per_layer_config` once it is saved again.
fn global_heads(text: Section, sliding: &[bool]) -> Result<HeadOverrides> {
    let Some(by_layer) = text.get::<BTreeMap<String, HeadOverrides>>("per_layer_config")? else {
        let has_own_count = text.get("attention_k_eq_v")? == Some(true);
        return Ok(HeadOverrides {
            head_dim: text.get("global_head_dim")?.or(Some(512)),
            num_key_value_heads: text.get("num_global_key_value_heads")?.filter(|_| has_own_count),
        });
    };
    let by_layer =
        BTreeMap::from_iter(by_layer.iter().map(|(layer, heads)| (layer.parse::<usize>().ok(), *heads)));
    let of = |layer| by_layer.get(&Some(layer)).copied().unwrap_or_default();
    let global = of(sliding.len() - 1);
    let expected = |layer: usize| if sliding[layer] { HeadOverrides::default() } else { global };
    if by_layer.contains_key(&None) || (0..sliding.len()).any(|layer| of(layer) != expected(layer)) {
        return Err(text
            .unsupported("a per_layer_config that does more than set all global layers' heads".to_owned()));
    }
    Ok(global)
}

fn read_layers(
    text: Section,
    sliding: &[bool],
    [global, local]: [Attention; 2],
    has_input: bool,
) -> Result<Vec<Layer>> {
    let size = text.size("intermediate_size", 9216, MAX_SIZE)?;
    let first_shared = sliding.len().saturating_sub(text.get("num_kv_shared_layers")?.unwrap_or(0));
    let values_are_keys = text.get("attention_k_eq_v")? == Some(true);
    let shared_size = if text.get("use_double_wide_mlp")? == Some(true) { 2 * size } else { size };
    let layer = |(index, &is_sliding): (usize, &bool)| {
        let source = || sliding[..first_shared].iter().rposition(|&other| other == is_sliding);
        let no_source =
            || text.invalid(format!("num_kv_shared_layers leaves layer {index} no keys of its kind"));
        let keys_from = (index >= first_shared).then(|| source().ok_or_else(no_source)).transpose()?;
        let (projections, norms, size) = match keys_from {
            Some(_) => (WITHOUT_KEYS, &NORMS[..NORMS.len() - 1], shared_size),
            None if values_are_keys && !is_sliding => (WITHOUT_VALUES, NORMS, size),
            None => (ALL, NORMS, size),
        };
        let (attention, mlp) =
            (if is_sliding { local } else { global }, Mlp { size, activation: Activation::GeluTanh });
        let plain = Layer::plain(attention, mlp, &norms[usize::from(!has_input)..], projections);
        Ok(Layer { value_norm: true, keys_from, output_scale: true, ..plain })
    };
    sliding.iter().enumerate().map(layer).collect()
}

fn gguf_keys(layers: &[Layer], [global, local]: [Attention; 2]) -> Vec<(&'static str, GgufValue)> {
    let by_layer = |of: fn(&Layer) -> usize| match layers.iter().all(|layer| of(layer) == of(&layers[0])) {
        true => U32(of(&layers[0]) as u32),
        false => Counts(layers.iter().map(|layer| of(layer) as i32).collect()),
    };
    let shared = layers.iter().filter(|layer| layer.keys_from.is_some()).count();
    let is_sliding = layers.iter().map(|layer| layer.attention.window.is_some());
    let mut keys = vec![
        ("feed_forward_length", by_layer(|layer| layer.mlp.size)),
        ("attention.head_count", U32(global.heads as u32)),
        ("attention.head_count_kv", by_layer(|layer| layer.attention.key_value_heads)),
        ("attention.sliding_window", U32(local.window.unwrap_or(0) as u32)),
        ("attention.sliding_window_pattern", Flags(is_sliding.collect())),
        ("attention.shared_kv_layers", U32(shared as u32)),
        ("rope.freq_base", F32(global.rope.theta)),
        ("rope.freq_base_swa", F32(local.rope.theta)),
    ];
    let of_global = ["attention.key_length", "attention.value_length", "rope.dimension_count"];
    let of_local = ["attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"];
    keys.extend(of_global.map(|key| (key, U32(global.head_dim as u32))));
    keys.extend(of_local.map(|key| (key, U32(local.head_dim as u32))));
    keys
}

/// `rope` as an entry of `rope_parameters`.
fn rope_parameters(rope: Rope) -> Value {
    let mut parameters = json!({"rope_type": "default"});
    for (key, value) in standard::rope_keys(rope) {
        match value {
            Value::Object(scaling) => scaling.into_iter().for_each(|(key, value)| parameters[key] = value),
            Value::Null => {}
            theta => parameters[key] = theta,
        }
    }
    parameters
}

fn shapes() -> Vec<(&'static str, Value)> {
    let shape = |[layers, hidden, intermediate, heads, key_heads]: [u32; 5], mut text: Value| {
        for (key, size) in [
            ("num_hidden_layers", layers),
            ("hidden_size", hidden),
            ("intermediate_size", intermediate),
            ("num_attention_heads", heads),
            ("num_key_value_heads", key_heads),
            ("final_logit_softcapping", 30),
        ] {
            text[key] = size.into();
        }
        json!({ "model_type": "gemma4", "text_config": text })
    };
    let e2b = json!({"sliding_window_pattern": 5, "num_kv_shared_layers": 20, "use_double_wide_mlp": true});
    let large = |global_key_heads: u32| {
        json!({
            "hidden_size_per_layer_input": 0, "attention_k_eq_v": true, "num_global_key_value_heads": global_key_heads,
            "sliding_window": 1024, "max_position_embeddings": 262_144,
        })
    };
    vec![
        ("gemma4-e2b", shape([35, 1536, 6144, 8, 1], e2b)),
        ("gemma4-e4b", shape([42, 2560, 10_240, 8, 2], json!({"num_kv_shared_layers": 18}))),
        ("gemma4-12b", shape([48, 3840, 15_360, 16, 8], large(1))),
        ("gemma4-31b", shape([60, 5376, 21_504, 32, 16], large(4))),
    ]
}
