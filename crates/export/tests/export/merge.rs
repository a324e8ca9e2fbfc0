use std::fs;

use serde_json::json;
use tooltune_export::Quant;
use tooltune_weights::{Base, Checkpoint, Matrix, Projection};

use crate::support::{Fixture, assert_fails};

const PROJECTIONS: [&str; 7] =
    ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];

fn frozen(checkpoint: &Checkpoint, layer: usize, projection: Projection, base: Base) -> Vec<f32> {
    match checkpoint.projection(layer, projection, base).unwrap() {
        Matrix::Bf16(matrix) => matrix.values.iter().map(|value| value.to_f32()).collect(),
        Matrix::Nf4(matrix) => {
            let mut values = vec![0.0; matrix.rows * matrix.cols];
            matrix.expand_rows(0, &mut values);
            values
        }
    }
}

#[test]
fn the_adapter_is_merged_into_the_weights_that_training_saw() {
    // Wide enough for several blocks of rows, which start inside NF4 blocks.
    let fixture =
        Fixture::tiny(json!({ "num_hidden_layers": 2, "hidden_size": 130, "intermediate_size": 2111 }));
    let (adapter, checkpoint) = (fixture.add_adapter(), Checkpoint::open(&fixture.model).unwrap());
    for base in [Base::Nf4, Base::Bf16] {
        let gguf = fixture.gguf(Some(base));
        for (layer, pairs) in adapter.layers.iter().enumerate() {
            for ((projection, name), pair) in Projection::ALL.into_iter().zip(PROJECTIONS).zip(pairs) {
                let (merged, weights) = (
                    &gguf.tensors[&format!("blk.{layer}.{name}.weight")],
                    frozen(&checkpoint, layer, projection, base),
                );
                let cols = checkpoint.architecture().projection_shape(0, projection).1;
                assert_eq!(merged.len(), weights.len());
                for (i, (merged, weight)) in merged.iter().zip(weights).enumerate() {
                    let product: f32 =
                        (0..3).map(|k| pair.b[i / cols * 3 + k] * pair.a[k * cols + i % cols]).sum();
                    assert!(
                        (merged - (weight + 5.0 / 3.0 * product)).abs() < 1e-7,
                        "{name} of layer {layer}"
                    );
                }
            }
        }
    }
}

#[test]
fn merged_differs_from_base_in_every_projection_and_nowhere_else() {
    let fixture = Fixture::tiny(json!({}));
    fixture.add_adapter();
    let (base, merged) = (fixture.gguf(None), fixture.gguf(Some(Base::Bf16)));
    assert_eq!(base.tensors.len(), 2 + 6 * 13);
    for (name, values) in &base.tensors {
        let adapted = PROJECTIONS.iter().any(|projection| name.ends_with(&format!(".{projection}.weight")));
        assert_eq!(merged.tensors[name] != *values, adapted, "{name}");
    }
}

#[test]
fn an_unmatched_adapter_tensor_is_an_error() {
    let fixture = Fixture::tiny(json!({}));
    fixture.add_adapter();
    let path = fixture.path("adapter/adapter_model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(6).position(|window| window == b"q_proj").unwrap();
    bytes[at] = b'x';
    fs::write(&path, bytes).unwrap();
    let result = fixture.export_with(Some(Base::Nf4), &[Quant::F32], |_, _| {});
    assert_fails(result, "layers.0.self_attn.x_proj.lora_A.weight in");
    assert!(!fixture.path("export").exists());
}

#[test]
fn llama_heads_are_interleaved_whole_across_blocks_of_rows() {
    let fixture = Fixture::tiny(json!({
        "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 1000, "head_dim": 48,
        "num_attention_heads": 8, "num_key_value_heads": 4,
    }));
    let (gguf, checkpoint) = (fixture.gguf(None), Checkpoint::open(&fixture.model).unwrap());
    for (projection, name) in [(Projection::Q, "blk.0.attn_q.weight"), (Projection::K, "blk.0.attn_k.weight")]
    {
        let stored = frozen(&checkpoint, 0, projection, Base::Bf16);
        for (row, exported) in gguf.tensors[name].chunks(1000).enumerate() {
            let source = row / 48 * 48 + row % 2 * 24 + row % 48 / 2;
            assert!(exported == &stored[source * 1000..][..1000], "row {row} of {name}");
        }
    }
}
