//! Best-fit-decreasing packing.

use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Packs `(index, length)` pairs, longest first, each into the fullest pack that has room for it.
/// An example longer than `max_len` is alone in its pack.
pub(crate) fn pack(mut examples: Vec<(usize, usize)>, max_len: usize) -> Vec<Vec<usize>> {
    examples.sort_by_key(|&(index, length)| (Reverse(length), index));
    let mut packs: Vec<Vec<usize>> = Vec::new();
    let mut by_room = BTreeSet::new();
    for (index, length) in examples {
        let (room, pack) = by_room.range((length, 0)..).next().copied().unwrap_or((max_len, packs.len()));
        if !by_room.remove(&(room, pack)) {
            packs.push(Vec::new());
        }
        packs[pack].push(index);
        if room > length {
            by_room.insert((room - length, pack));
        }
    }
    packs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pack_lengths(lengths: &[usize], max_len: usize) -> Vec<Vec<usize>> {
        pack(lengths.iter().copied().enumerate().collect(), max_len)
    }

    #[test]
    fn an_example_goes_to_the_fullest_pack_with_room() {
        // First fit would put the 1 beside the 7.
        assert_eq!(pack_lengths(&[1, 4, 7, 5, 12], 10), [vec![4], vec![2], vec![3, 1, 0]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_example_is_packed_once_and_no_two_packs_could_be_one(lengths in prop::collection::vec(1..130usize, 0..80)) {
            let packs = pack_lengths(&lengths, 100);
            let mut packed = packs.concat();
            packed.sort();
            prop_assert_eq!(packed, Vec::from_iter(0..lengths.len()));

            let size = |pack: &Vec<usize>| pack.iter().map(|&index| lengths[index]).sum::<usize>();
            for (index, pack) in packs.iter().enumerate() {
                prop_assert!(size(pack) <= 100 || pack.len() == 1);
                prop_assert!(packs[..index].iter().all(|other| size(other) + size(pack) > 100));
            }
        }
    }
}
