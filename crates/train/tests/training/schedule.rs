use tooltune_train::{Schedule, TrainError};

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
