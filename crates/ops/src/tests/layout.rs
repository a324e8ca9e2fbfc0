use crate::checks::random::Random;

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
