use std::fs;
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use serde_json::{Map, json};
use tooltune_weights::{
    Architecture, Base, BuiltIn, Checkpoint, Matrix, Norm, Projection, Weight, shard_files,
};

use crate::support::*;

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const LAST_DOWN: &str = "model.layers.1.mlp.down_proj.weight";

fn values(checkpoint: &Checkpoint, weight: Weight) -> Vec<f32> {
    let (rows, cols) = weight.shape(checkpoint.architecture());
    let mut values = vec![0.0; rows * cols];
    checkpoint.read_rows(weight, 0, &mut values).unwrap();
    values
}

fn split_into_shards(dir: &Path, rename: impl Fn(&str) -> String) {
    let mut shards = [Tensors::new(), Tensors::new(), Tensors::new()];
    let mut weight_map = Map::new();
    for (i, (name, tensor)) in read_tensors(&dir.join(WEIGHTS)).into_iter().enumerate() {
        weight_map.insert(rename(&name), json!(format!("shard-{}.safetensors", i % 3)));
        shards[i % 3].insert(rename(&name), tensor);
    }
    for (i, shard) in shards.iter().enumerate() {
        write_tensors(&dir.join(format!("shard-{i}.safetensors")), shard);
    }
    fs::write(dir.join(INDEX), json!({ "weight_map": weight_map }).to_string()).unwrap();
    fs::remove_file(dir.join(WEIGHTS)).unwrap();
}

#[test]
fn shards_are_read_under_every_prefix() {
    let config = with(odd_gemma(), json!({ "tie_word_embeddings": false }));
    let expected = Checkpoint::random(parse(&config).unwrap(), 0);
    for (body, head) in [
        ("model.", ""),
        ("model.language_model.", ""),
        ("language_model.model.", "language_model."),
        ("", ""),
    ] {
        let dir = model_folder(&config);
        split_into_shards(dir.path(), |name| match name.strip_prefix("model.") {
            Some(rest) => format!("{body}{rest}"),
            None => format!("{head}{name}"),
        });
        assert_eq!(shard_files(&dir.path().join(INDEX)).unwrap().len(), 3);
        let opened = Checkpoint::open(dir.path()).unwrap();
        for weight in Weight::all(opened.architecture()) {
            assert_eq!(values(&opened, weight), values(&expected, weight), "{weight:?} under {body:?}");
        }
        assert_ne!(opened.head().unwrap().unwrap(), opened.embedding().unwrap());
    }
}

#[test]
fn f16_and_f32_are_read_exactly_and_rounded_to_the_nearest_bf16() {
    let halves: Vec<f16> = (0..39 * 1777).map(|i| f16::from_f32((i as f32).sin())).collect();
    let singles: Vec<f32> = halves.iter().map(|half| half.to_f32()).collect();
    for (dtype, bytes) in
        [(Dtype::F16, bytemuck::cast_slice(&halves)), (Dtype::F32, bytemuck::cast_slice(&singles))]
    {
        let dir = model_folder(&odd_gemma());
        edit_tensors(&dir.path().join(WEIGHTS), |tensors| {
            tensors.insert(LAST_DOWN.into(), Tensor { dtype, shape: vec![39, 1777], bytes: bytes.to_vec() });
        });
        let checkpoint = Checkpoint::open(dir.path()).unwrap();
        assert_eq!(values(&checkpoint, Weight::Projection(1, Projection::Down)), singles);
        let Matrix::Bf16(matrix) = checkpoint.projection(1, Projection::Down, Base::Bf16).unwrap() else {
            panic!("not bf16")
        };
        assert_eq!(matrix.values, singles.iter().map(|&value| bf16::from_f32(value)).collect::<Vec<_>>());
    }
}

#[test]
fn only_gemma_adds_one_to_its_norms() {
    for (model_type, shift) in [("gemma3_text", 1.0), ("llama", 0.0)] {
        let dir = model_folder(&with(odd_gemma(), json!({ "model_type": model_type })));
        let stored = read_tensors(&dir.path().join(WEIGHTS));
        let shifted = |name: &str| -> Vec<f32> {
            stored[name].values::<bf16>().iter().map(|value| value.to_f32() + shift).collect()
        };
        let checkpoint = Checkpoint::open(dir.path()).unwrap();
        assert_eq!(
            checkpoint.norm(1, Norm::PreAttention).unwrap(),
            shifted("model.layers.1.input_layernorm.weight")
        );
        assert_eq!(checkpoint.final_norm().unwrap(), shifted("model.norm.weight"));
    }
}

#[test]
fn a_shard_outside_the_folder_is_refused() {
    let dir = model_folder(&odd_gemma());
    fs::remove_file(dir.path().join(WEIGHTS)).unwrap();
    assert_refused(Checkpoint::open(dir.path()), "holds neither");
    let absolute = dir.path().join("other.safetensors");
    for shard in ["../other.safetensors", "a/../../other.safetensors", absolute.to_str().unwrap(), ""] {
        fs::write(dir.path().join(INDEX), json!({ "weight_map": { "a": shard } }).to_string()).unwrap();
        assert_refused(Checkpoint::open(dir.path()), "outside the model's folder");
    }
}

#[test]
fn a_file_that_is_not_whole_is_refused_on_opening() {
    let dir = model_folder(&odd_gemma());
    let path = dir.path().join(WEIGHTS);
    let whole = fs::read(&path).unwrap();
    for length in [0, 5, 8, 100, whole.len() / 2, whole.len() - 1] {
        fs::write(&path, &whole[..length]).unwrap();
        assert_refused(Checkpoint::open(dir.path()), "model.safetensors is not a whole safetensors file");
    }
    fs::write(&path, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_refused(Checkpoint::open(dir.path()), "git lfs pull");
}

#[test]
fn a_tensor_that_does_not_fit_the_config_is_named() {
    let open_after = |edit: fn(&mut Tensors)| {
        let dir = model_folder(&odd_gemma());
        edit_tensors(&dir.path().join(WEIGHTS), edit);
        Checkpoint::open(dir.path())
    };
    assert_refused(open_after(|all| drop(all.remove(LAST_DOWN))), &format!("lacks the tensor {LAST_DOWN}"));
    assert_refused(
        open_after(|all| all.get_mut(LAST_DOWN).unwrap().shape.reverse()),
        "has shape [1777, 39], but the config implies [39, 1777]",
    );
    assert_refused(open_after(|all| all.get_mut(LAST_DOWN).unwrap().dtype = Dtype::I16), "stored as I16");
}

#[test]
fn a_stored_head_is_ignored_only_if_it_repeats_the_embedding() {
    let dir = model_folder(&with(odd_gemma(), json!({ "tie_word_embeddings": false })));
    fs::write(dir.path().join("config.json"), odd_gemma().to_string()).unwrap();
    assert_refused(Checkpoint::open(dir.path()), "set tie_word_embeddings to false");
    edit_tensors(&dir.path().join(WEIGHTS), |all| {
        all.insert("lm_head.weight".into(), all["model.embed_tokens.weight"].clone());
    });
    assert_eq!(Checkpoint::open(dir.path()).unwrap().head().unwrap(), None);
}

#[test]
fn nan_is_not_quantized_into_an_ordinary_weight() {
    let dir = model_folder(&odd_gemma());
    edit_tensors(&dir.path().join(WEIGHTS), |all| all.get_mut(LAST_DOWN).unwrap().bytes[200..202].fill(0xff));
    let checkpoint = Checkpoint::open(dir.path()).unwrap();
    assert_refused(checkpoint.projection(1, Projection::Down, Base::Nf4), "NaN or infinity");
}

#[test]
fn random_rows_have_unit_length_and_depend_on_seed_and_tensor() {
    let random = |seed| Checkpoint::random(parse(&odd_gemma()).unwrap(), seed);
    let down = values(&random(0), Weight::Projection(0, Projection::Down));
    let dot_per_row = |other: &[f32]| down.iter().zip(other).map(|(a, b)| a * b).sum::<f32>() / 39.0;
    assert!((dot_per_row(&down) - 1.0).abs() < 0.03);
    assert!(dot_per_row(&down[1..]).abs() < 0.02);
    assert!(dot_per_row(&values(&random(1), Weight::Projection(0, Projection::Down))).abs() < 0.02);
    assert!(dot_per_row(&values(&random(0), Weight::Projection(1, Projection::Down))).abs() < 0.02);
}

#[test]
fn repeating_rows_have_unit_length_and_the_same_values_in_nf4() {
    let checkpoint = Checkpoint::repeating(Architecture::shape("gemma3-270m").unwrap(), 0);
    let weight = Weight::Projection(3, Projection::Down);
    let (exact, quantized) = (values(&checkpoint, weight), checkpoint.nf4_matrix(weight).unwrap());
    let mut expanded = vec![0.0; exact.len()];
    quantized.expand_rows(0, &mut expanded);
    let dot_per_row = |other: &[f32]| exact.iter().zip(other).map(|(a, b)| a * b).sum::<f32>() / 640.0;
    assert!((dot_per_row(&exact) - 1.0).abs() < 0.03);
    assert!((dot_per_row(&expanded) - 1.0).abs() < 0.03);
    assert!(dot_per_row(&exact[2048..]).abs() < 0.02);
}

#[test]
fn the_tiny_model_has_the_same_bytes_each_time_and_both_kinds_of_layer() {
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    BuiltIn::named("tiny-gemma3").unwrap().write(first.path()).unwrap();
    BuiltIn::named("tiny-gemma3").unwrap().write(second.path()).unwrap();
    for name in ["config.json", "tokenizer.json", WEIGHTS] {
        assert!(fs::read(first.path().join(name)).unwrap() == fs::read(second.path().join(name)).unwrap());
    }
    let checkpoint = Checkpoint::open(first.path()).unwrap();
    let windows = checkpoint.architecture().layers[4..].iter().map(|layer| layer.attention.window);
    assert_eq!(Vec::from_iter(windows), [Some(64), None]);
}
