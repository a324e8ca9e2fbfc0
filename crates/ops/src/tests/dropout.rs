use crate::Dropout;

#[test]
fn dropout_keeps_the_mean_and_draws_each_mask_anew() {
    let dropout =
        Dropout { probability: 0.25, token_keys: (0..100).collect(), projection_keys: vec![7, 1 << 20] };
    let factors = |projection| -> Vec<f32> {
        let masks = (0..100).map(|token| dropout.mask(projection, token));
        masks.flat_map(|mask| (0..1000).map(move |column| mask.factor(column))).collect()
    };
    let (first, second) = (factors(0), factors(1));
    assert!((first.iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.01);
    for (what, other) in [("projection", &second[..]), ("token", &first[1000..]), ("column", &first[1..])] {
        let both = first.iter().zip(other).filter(|&(a, b)| a + b == 0.0).count() as f32 / other.len() as f32;
        assert!((both - 0.0625).abs() < 0.004, "{both} are dropped together with the next {what}");
    }
}
