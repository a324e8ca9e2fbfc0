//! Refuses a base checkpoint whose turn markers were never trained.
//!
//! Adapters leave the output layer as it is. Where its rows for the two markers are alike, no hidden state makes the
//! closing one likely, so the model never learns to stop.

use anyhow::{Result, ensure};
use tooltune_data::Encoder;
use tooltune_weights::{Checkpoint, Weight};

/// Tokens that pretraining never showed all drift one way. The cosine of the two rows is 0.9998 in SmolLM2-135M, and
/// 0.990 in its instruct model.
const MOST_ALIKE: f64 = 0.995;
/// A config that ends generations at the closing marker is an instruct model's, unless the rows are as good as copies.
const MOST_ALIKE_IF_LISTED: f64 = 0.999_99;

pub fn require_trained(checkpoint: &Checkpoint, encoder: &Encoder, name: &str) -> Result<()> {
    let architecture = checkpoint.architecture();
    let [open, close] = encoder.format().turn_markers();
    let id = |marker| encoder.marker_id(marker).filter(|&id| (id as usize) < architecture.vocab_size);
    // Markers that are plain text consist of trained tokens.
    let Some((open_id, close_id)) = id(open).zip(id(close)) else { return Ok(()) };
    let head = if architecture.tie_word_embeddings { Weight::Embedding } else { Weight::Head };
    let row = |id: u32| {
        let mut row = vec![0.0; architecture.hidden_size];
        checkpoint.read_rows(head, id as usize, &mut row).map(|()| row)
    };
    let limit =
        if architecture.eos_token_ids.contains(&close_id) { MOST_ALIKE_IF_LISTED } else { MOST_ALIKE };
    ensure!(
        cosine(&row(open_id)?, &row(close_id)?) <= limit,
        "{name} is a base model: {open} and {close} were never trained, so no adapter could teach it to end a turn. \
         Set model.id to the instruct model, {}",
        instruct_name(name, architecture.instruct_suffix)
    );
    Ok(())
}

/// NaN if a row is all zeros.
fn cosine(first: &[f32], second: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    dot(first, second) / (dot(first, first) * dot(second, second)).sqrt()
}

/// The name that the family gives a base model's instruct model.
fn instruct_name(base: &str, suffix: &str) -> String {
    let base = base.trim_end_matches('/');
    let (name, quantized) =
        base.split_at(base.find("-unsloth-bnb").or(base.find("-bnb")).unwrap_or(base.len()));
    let name = ["-Base", "-base", "-pt"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    [name, suffix, quantized].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instruct_model_is_named_as_its_family_does() {
        for (base, suffix, instruct) in [
            ("Qwen/Qwen3-4B-Base", "", "Qwen/Qwen3-4B"),
            ("Qwen/Qwen2.5-7B", "-Instruct", "Qwen/Qwen2.5-7B-Instruct"),
            ("unsloth/gemma-3-4b-pt-unsloth-bnb-4bit", "-it", "unsloth/gemma-3-4b-it-unsloth-bnb-4bit"),
        ] {
            assert_eq!(instruct_name(base, suffix), instruct);
        }
    }
}
