//! A model's keys and tensors in a GGUF file, as its [`tooltune_weights::Gguf`] describes them.

use tooltune_weights::{Architecture, GgufValue, Norm, Projection, Weight};

use crate::gguf::Metadata;

/// Adds the architecture's keys, or tells why a server would run this model wrongly.
pub(crate) fn describe(architecture: &Architecture, metadata: &mut Metadata) -> Result<(), String> {
    let gguf = &architecture.gguf;
    if let Some(reason) = &gguf.unservable {
        return Err(reason.clone());
    }
    metadata.put("general.architecture", gguf.architecture);
    metadata.put("general.type", "model");
    let key = |name: &str| format!("{}.{name}", gguf.architecture);
    metadata.put(&key("block_count"), architecture.layers.len() as u32);
    metadata.put(&key("context_length"), architecture.max_position_embeddings as u32);
    metadata.put(&key("embedding_length"), architecture.hidden_size as u32);
    for (name, value) in &gguf.keys {
        match value.clone() {
            GgufValue::Counts(counts) => metadata.put(&key(name), counts),
            GgufValue::Flags(flags) => metadata.put(&key(name), flags),
            GgufValue::U32(number) => metadata.put(&key(name), number),
            GgufValue::F32(number) => metadata.put(&key(name), number),
            GgufValue::Text(text) => metadata.put(&key(name), text),
        }
    }
    Ok(())
}

/// What a norm's gain is multiplied by in the file.
pub(crate) fn gain_factor(architecture: &Architecture, weight: Weight) -> f32 {
    if matches!(weight, Weight::Norm(_, Norm::Q)) { architecture.gguf.query_norm_factor } else { 1.0 }
}

/// The number of rows that [`checkpoint_row`] permutes among themselves: those of one head, or 1.
pub(crate) fn row_group(architecture: &Architecture, weight: Weight) -> usize {
    match weight {
        Weight::Projection(layer, Projection::Q | Projection::K) if architecture.gguf.permute_qk => {
            architecture.layers[layer].attention.head_dim
        }
        _ => 1,
    }
}

/// Where a row of the file is in the checkpoint. The file interleaves the two halves of each group.
pub(crate) fn checkpoint_row(row: usize, group: usize) -> usize {
    let within = row % group;
    row - within + within % 2 * (group / 2) + within / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_real_shape_is_servable_with_its_norms_unchanged() {
        for shape in tooltune_weights::shapes() {
            let architecture = Architecture::shape(shape).unwrap();
            assert_eq!(describe(&architecture, &mut Metadata::default()), Ok(()), "{shape}");
            assert_eq!(gain_factor(&architecture, Weight::Norm(0, Norm::Q)), 1.0, "{shape}");
        }
    }
}
