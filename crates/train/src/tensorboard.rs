//! The metrics as TensorBoard's events: `Event` protocol buffers in TFRecord frames.

use crate::Metrics;

const FILE_VERSION: &str = "brain.Event:2";

/// The record that opens an event file.
pub(crate) fn header(wall_time: f64) -> Vec<u8> {
    record(&[time(wall_time), bytes(3, FILE_VERSION.as_bytes())].concat())
}

/// A step's scalars. They have the tags that transformers' trainer gives them, where it has one.
pub(crate) fn event(metrics: &Metrics, wall_time: f64) -> Vec<u8> {
    let scalars = [
        (if metrics.preference { "train/preference_loss" } else { "train/loss" }, Some(metrics.loss)),
        ("train/learning_rate", Some(metrics.lr)),
        ("train/grad_norm", Some(metrics.grad_norm.into())),
        ("train/tokens_per_second", Some(metrics.tokens as f64 / metrics.seconds)),
        ("eval/loss", metrics.eval_loss),
        ("eval/accuracy", metrics.eval_accuracy),
    ];
    let value = |(tag, value): (&str, Option<f64>)| {
        let simple_value = [&[2 << 3 | 5][..], &(value? as f32).to_le_bytes()].concat();
        Some(bytes(1, &[bytes(1, tag.as_bytes()), simple_value].concat()))
    };
    let summary = Vec::from_iter(scalars.into_iter().filter_map(value).flatten());
    record(&[time(wall_time), vec![2 << 3], varint(metrics.step), bytes(5, &summary)].concat())
}

fn time(seconds: f64) -> Vec<u8> {
    [&[1 << 3 | 1][..], &seconds.to_le_bytes()].concat()
}

/// A length-delimited field.
fn bytes(field: u8, content: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2][..], &varint(content.len()), content].concat()
}

fn varint(number: usize) -> Vec<u8> {
    match number >> 7 {
        0 => vec![number as u8],
        rest => [vec![number as u8 | 0x80], varint(rest)].concat(),
    }
}

fn record(event: &[u8]) -> Vec<u8> {
    let masked_crc =
        |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let len = (event.len() as u64).to_le_bytes();
    [&len[..], &masked_crc(&len), event, &masked_crc(event)].concat()
}
