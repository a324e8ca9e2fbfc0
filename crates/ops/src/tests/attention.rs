use super::*;
use crate::Heads;

fn check_attention(layout: &Layout, heads: Heads, window: Option<usize>) {
    let qkv = Random::new(1).matrix([layout.tokens(), (heads.query + 2 * heads.key_value) * heads.size]);
    let case = format!("{} tokens, {heads:?}, window {window:?}", layout.tokens());
    let scale = 3.0 / (heads.size as f32).sqrt();
    check(&case, [qkv], |engine, [qkv]| engine.attention(qkv, heads, layout, window, scale));
}

#[test]
fn attention_agrees_on_random_forests() {
    for (seed, tokens) in (0..).zip([1, 2, 7, 63, 64, 65, 97, 131, 193, 257, 331, 601]) {
        let mut random = Random::new(seed);
        let key_value = 1 + random.below(2);
        let heads = Heads { query: key_value * (1 + random.below(3)), key_value, size: 2 + random.below(40) };
        let layout = random.forest(tokens);
        check_attention(&layout, heads, None);
        check_attention(&layout, heads, Some(1 + random.below(70)));
    }
}

#[test]
fn attention_agrees_at_real_head_sizes_on_a_long_trunk() {
    let layout = Layout::from_positions((0..230).chain(200..241).collect());
    for (size, window) in [(64, None), (128, Some(170)), (256, None)] {
        check_attention(&layout, Heads { query: 2, key_value: 1, size }, window);
    }
}

#[test]
fn a_key_at_distance_w_minus_one_matters_and_one_at_w_does_not() {
    let (tokens, window, heads) = (200, 90, Heads { query: 1, key_value: 1, size: 8 });
    let layout = Layout::from_positions((0..tokens as u32).collect());
    for engine in engines().into_iter().map(|(engine, _)| engine).chain([Engine::reference()]) {
        let last_output = |changed: Option<usize>| {
            let mut qkv = Random::new(1).floats(tokens * 24);
            changed.inspect(|distance| qkv[(tokens - 1 - distance) * 24..][..24].fill(1.0));
            let qkv = Tensor::from_data(TensorData::new(qkv, [tokens, 24]), &engine.device());
            values(engine.attention(qkv, heads, &layout, Some(window), 0.3)).split_off((tokens - 1) * 8)
        };
        assert_ne!(last_output(Some(window - 1)), last_output(None), "{}", engine.name());
        assert_eq!(last_output(Some(window)), last_output(None), "{}", engine.name());
    }
}

#[test]
fn a_token_sees_exactly_its_ancestors() {
    for seed in 0..8 {
        let layout = Random::new(seed).forest(300);
        let (position, mut pairs) = (layout.position(), 0);
        for query in 0..300 {
            let ancestor = |depth| (0..=query).rfind(|&token| position[token] == depth).unwrap();
            let near: Vec<_> = (position[query].saturating_sub(19)..=position[query]).map(ancestor).collect();
            assert_eq!((0..300).filter(|&key| layout.sees(query, key, Some(20))).collect::<Vec<_>>(), near);
            pairs += near.len() as u64;
        }
        assert_eq!(layout.visible_pairs(Some(20)), pairs);
    }
}
