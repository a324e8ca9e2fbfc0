use burn::tensor::{DType, TensorData};

use super::{
    Depth::{Full, Large, Quick},
    comparison::{Comparison, Input, values},
    random::Random,
};
use crate::{Heads, Layout};

pub(super) fn attention(comparison: &mut Comparison) {
    let shared_prefix = Layout::from_positions((0..230).chain(200..241).collect());
    let forest = Random::new(7).forest(150);
    let long = Layout::from_positions((0..1300).chain(1100..1500).chain(0..351).collect());
    let short = Layout::from_positions((0..70).chain(50..83).collect());
    let heads = |query, key_value, size| Heads { query, key_value, size };
    for (layout, heads, window) in comparison.within([
        (Quick, (&forest, heads(3, 1, 64), None)),
        (Quick, (&shared_prefix, heads(2, 1, 128), Some(170))),
        (Quick, (&forest, heads(2, 1, 256), Some(33))),
        (Quick, (&short, heads(2, 1, 512), None)),
        (Full, (&forest, heads(2, 2, 512), Some(40))),
        (Full, (&shared_prefix, heads(2, 2, 64), Some(100))),
        (Full, (&forest, heads(4, 2, 128), None)),
        (Full, (&shared_prefix, heads(2, 1, 256), None)),
        (Full, (&shared_prefix, heads(4, 2, 192), Some(130))),
        (Large, (&long, heads(16, 8, 256), Some(1024))),
        (Large, (&long, heads(16, 1, 512), None)),
    ]) {
        compare(comparison, layout, heads, window);
    }
    rising_scores(comparison);
    if comparison.depth >= Full {
        random_forests(comparison);
        edge_of_the_window(comparison);
    }
}

fn compare(comparison: &mut Comparison, layout: &Layout, heads: Heads, window: Option<usize>) {
    let qkv = Random::new(1).matrix([layout.tokens(), heads.qkv_width()], 1.0);
    let case = format!("{} tokens, {heads:?}, window {window:?}", layout.tokens());
    let scale = 3.0 / (heads.size as f32).sqrt();
    comparison.differentiate(case, [Input::Activation(qkv)], |engine, [qkv]| {
        engine.attention(qkv, heads, layout, window, scale).into_tensor()
    });
}

/// Later keys score ever higher, so that what has been summed must be scaled down again and again.
fn rising_scores(comparison: &mut Comparison) {
    let (tokens, heads) = (100, Heads { query: 1, key_value: 1, size: 64 });
    let (layout, width) = (Layout::from_positions((0..tokens as u32).collect()), 3 * heads.size);
    let mut qkv = Random::new(1).floats(tokens * width);
    for (token, row) in qkv.chunks_mut(width).enumerate() {
        (row[0], row[heads.size]) = ((token % 4) as f32, (token / 8) as f32);
    }
    let qkv = TensorData::new(qkv, [tokens, width]).convert_dtype(DType::BF16);
    comparison.compare("rising scores".into(), |engine| {
        vec![values(
            engine
                .attention(Input::Activation(qkv.clone()).on(engine), heads, &layout, None, 0.5)
                .into_tensor(),
        )]
    });
}

fn random_forests(comparison: &mut Comparison) {
    // A GPU compiles kernels for each head size, so there are few.
    let sizes = [64, 6, 35, 32].into_iter().cycle();
    for ((seed, tokens), size) in (0..).zip([1, 2, 7, 63, 64, 65, 97, 131, 193, 257, 331, 601]).zip(sizes) {
        let mut random = Random::new(seed);
        let key_value = 1 + random.below(2);
        let heads = Heads { query: key_value * (1 + random.below(3)), key_value, size };
        let layout = random.forest(tokens);
        compare(comparison, &layout, heads, None);
        compare(comparison, &layout, heads, Some(1 + random.below(70)));
    }
}

/// One key more or less among many could hide within the tolerance, so this asks whether it counts at all.
fn edge_of_the_window(comparison: &mut Comparison) {
    let (tokens, window, heads) = (200, 90, Heads { query: 1, key_value: 1, size: 64 });
    let (layout, width) = (Layout::from_positions((0..tokens as u32).collect()), 3 * heads.size);
    comparison.compare("whether keys at the window's edge count".into(), |engine| {
        let last_output = |changed: Option<usize>| {
            let mut qkv = Random::new(1).floats(tokens * width);
            changed.inspect(|distance| qkv[(tokens - 1 - distance) * width..][..width].fill(1.0));
            let qkv = Input::Activation(TensorData::new(qkv, [tokens, width])).on(engine);
            values(engine.attention(qkv, heads, &layout, Some(window), 0.1).into_tensor())
                .split_off((tokens - 1) * heads.size)
        };
        let counts = |distance| f32::from(last_output(Some(distance)) != last_output(None));
        vec![vec![counts(window - 1), counts(window)]]
    });
}
