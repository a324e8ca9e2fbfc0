use std::collections::BTreeSet;

use tooltune_train::{Kinship, Schedule, TrainError};

use super::*;

#[test]
fn each_epoch_holds_every_example_once_in_a_new_order() {
    for (batching, sizes) in [(Batching::Packs(3), [6, 6, 2]), (Batching::Examples(5), [5, 5, 4])] {
        let schedule = Schedule::new(&dataset(), &Settings { batching, ..settings() }, 1).unwrap();
        assert_eq!(schedule.steps(), 9);
        let epochs = [1, 4, 7].map(|first| [0, 1, 2].map(|step| schedule.examples(first + step)));
        assert!(epochs[0] != epochs[1] && epochs[1] != epochs[2]);
        for epoch in epochs {
            assert_eq!(epoch.each_ref().map(Vec::len), sizes);
            let mut all = epoch.concat();
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..14));
        }
    }
}

#[test]
fn data_without_a_label_is_refused() {
    let mut data = dataset();
    data.examples.iter_mut().for_each(|example| example.loss_mask.fill(false));
    assert!(matches!(Schedule::new(&data, &settings(), 1), Err(TrainError::NothingToLearn)));
}

#[test]
fn a_step_has_few_prefixes_and_its_examples_branches() {
    for seed in 0..20 {
        // Five prefixes with 12, 12, 8, 5 and 2 examples that count, and a branch after every third of those.
        let (mut kinship, mut trunks) = (Kinship::default(), 0..);
        for prefix in [12, 12, 8, 5, 2].into_iter().zip(0..).flat_map(|(count, prefix)| vec![prefix; count]) {
            kinship.prefixes.push(prefix);
            if trunks.next().unwrap() % 3 == 0 {
                kinship.branches.insert(kinship.prefixes.len());
                kinship.prefixes.push(99);
            }
        }
        let all = Vec::from_iter(0..kinship.prefixes.len());
        let settings =
            Settings { batching: Batching::Examples(8), examples_per_prefix: 4, seed, ..settings() };
        let schedule = Schedule::of_packs([all.clone()].into_iter(), &kinship, &settings).unwrap();
        let steps = Vec::from_iter((1..=5).map(|step| schedule.examples(step)));
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(steps.concat())), all);
        assert_eq!(steps.concat().len(), all.len());
        for step in &steps[..4] {
            let (branches, trunks): (Vec<usize>, Vec<usize>) =
                step.iter().partition(|example| kinship.branches.contains(example));
            assert!(branches.iter().all(|branch| trunks.contains(&(branch - 1))));
            let prefixes = BTreeSet::from_iter(trunks.iter().map(|&example| kinship.prefixes[example]));
            assert!(trunks.len() == 8 && prefixes.len() <= 2, "{step:?}");
        }
        assert_ne!(steps[0], schedule.examples(6));
    }
}
