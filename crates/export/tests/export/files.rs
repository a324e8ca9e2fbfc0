use std::fs;

use serde_json::json;
use tooltune_export::{Quant, read_gguf};
use tooltune_weights::{Base, Checkpoint, Weight};

use crate::support::{Fixture, assert_fails, edit_tensor, file_names};

#[test]
fn a_folder_with_only_tokenizer_json_exports() {
    let fixture = Fixture::tiny(json!({}));
    assert_eq!(file_names(&fixture.model), ["config.json", "model.safetensors", "tokenizer.json"]);
    let gguf = fixture.gguf(None);
    assert_eq!(gguf.tokenizer("model"), "llama");
    assert_eq!(gguf.tokenizer("tokens")[106], "<end_of_turn>");
}

#[test]
fn progress_ends_at_the_size_of_the_file() {
    let fixture = Fixture::tiny(json!({ "hidden_size": 66 }));
    let mut last = (0, 0);
    let exported = fixture.export_with(None, &[Quant::Q8_0], |done, total| last = (done, total)).unwrap();
    let size = fs::metadata(&exported.files[0].gguf).unwrap().len();
    assert_eq!((last, exported.files[0].bytes), ((size, size), size));
    // The embedding, and all but `o_proj` and `down_proj`, have rows of 66.
    assert_eq!(exported.files[0].fallback_tensors, 1 + 6 * 5);
}

#[test]
fn the_bytes_do_not_depend_on_the_number_of_threads() {
    let fixture = Fixture::tiny(json!({ "num_hidden_layers": 1, "intermediate_size": 8192 }));
    fixture.add_adapter();
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        fs::read(pool.install(|| fixture.export(Some(Base::Nf4), Quant::Q4KM)).files[0].gguf.clone()).unwrap()
    });
    assert!(one == three);
}

#[test]
fn a_failed_export_keeps_the_last_one_and_leaves_nothing_behind() {
    let fixture = Fixture::tiny(json!({}));
    fixture.add_adapter();
    fixture.export(None, Quant::F16);
    let exported = fixture.export(Some(Base::Nf4), Quant::F16);
    let before = fs::read(&exported.files[0].gguf).unwrap();
    fs::write(fixture.path("export/.model-f16.gguf.killed.partial"), "").unwrap();

    let name = "base_model.model.model.layers.5.mlp.up_proj.lora_B.weight";
    edit_tensor(&fixture.path("adapter/adapter_model.safetensors"), name, |bytes| {
        bytes[..4].copy_from_slice(&1e9f32.to_le_bytes());
    });
    let result = fixture.export_with(Some(Base::Nf4), &[Quant::F16], |_, _| {});
    assert_fails(result, "blk.5.ffn_up.weight holds values too large for f16");
    assert_eq!(
        file_names(&fixture.path("export")),
        [".tune-files.json", "Modelfile", "Modelfile.base", "base-f16.gguf", "model-f16.gguf"]
    );
    assert!(fs::read(&exported.files[0].gguf).unwrap() == before);
}

#[test]
fn one_pass_gives_the_files_of_separate_ones() {
    let fixture = Fixture::tiny(json!({ "hidden_size": 256, "num_hidden_layers": 2 }));
    let together = fixture.export_with(None, &Quant::ALL, |_, _| {}).unwrap();
    assert!(
        fs::read_to_string(together.modelfile_path.unwrap()).unwrap().starts_with("FROM ./base-f32.gguf")
    );
    for file in together.files {
        let bytes = fs::read(&file.gguf).unwrap();
        assert!(
            bytes == fs::read(&fixture.export(None, file.quant).files[0].gguf).unwrap()
                && bytes.len() as u64 == file.bytes
        );
    }
}

#[test]
fn a_file_reads_back_as_its_checkpoint_until_a_bit_changes() {
    for fixture in [Fixture::tiny(json!({ "query_pre_attn_scalar": 100 })), Fixture::tiny_llama()] {
        let (config, path) = (fixture.architecture(), fixture.export(None, Quant::F32).files.remove(0).gguf);
        let models = [Checkpoint::open(&fixture.model).unwrap(), read_gguf(&path, &config).unwrap()];
        for weight in Weight::all(&config) {
            let (rows, cols) = weight.shape(&config);
            let [stored, read] = models.each_ref().map(|model| {
                let mut values = vec![0.0; (rows - rows / 3) * cols - 5];
                model.read_rows(weight, rows / 3, &mut values).map(|()| values).unwrap()
            });
            assert!(stored.iter().zip(read).all(|(stored, read)| (stored - read).abs() < 1e-6), "{weight:?}");
        }

        let whole = fs::read(&path).unwrap();
        for at in (0..64).chain((64..whole.len()).step_by(whole.len() / 20)) {
            let mut bytes = whole.clone();
            bytes[at] ^= 4;
            for damaged in [&bytes, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_fails(read_gguf(&path, &config), "export it again");
            }
        }
    }
}
