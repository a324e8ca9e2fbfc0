use super::*;

fn example(ids: &[u32]) -> Sequence {
    Sequence::new(ids.to_vec(), (0..ids.len()).map(|at| at + 2 >= ids.len()).collect())
}

#[test]
fn a_shared_prefix_is_stored_once_and_predicts_for_each_branch() {
    let examples = [example(&[1, 2, 3, 7, 9]), example(&[5, 6, 9]), example(&[1, 2, 3, 4, 9])];
    let rows = Rows { max_len: 7, max_shared_len: 7, share_prefixes: true }.build(&examples);
    let [row] = &rows[..] else { panic!("{} rows", rows.len()) };
    assert_eq!(row.ids, [1, 2, 3, 4, 7, 5, 6]);
    assert_eq!(row.layout.position(), [0, 1, 2, 3, 3, 0, 1]);
    assert_eq!(row.predicting, [2, 3, 4, 5, 6]);
    assert_eq!(Vec::from_iter(row.predictor_tokens()), [2, 3, 2, 4, 5, 6]);
    assert_eq!(row.targets, [4, 9, 7, 9, 6, 9]);
    let labels = Vec::from_iter(row.labels().iter().map(|label| (label.example, label.position)));
    assert_eq!(labels, [(2, 3), (2, 4), (0, 3), (0, 4), (1, 1), (1, 2)]);
}

#[test]
fn a_group_stays_in_one_row_and_a_shared_label_counts_for_each_example() {
    let examples = [[5, 6, 7, 9], [1, 2, 3, 9], [1, 2, 3, 8], [1, 2, 3, 9]].map(|ids| example(&ids));
    let rows = Rows { max_len: 3, max_shared_len: 3, share_prefixes: true }.build_in_groups(&examples, 2);
    let owners = |row: &Row| Vec::from_iter(row.labels().iter().map(|label| label.example));
    assert_eq!(Vec::from_iter(rows.iter().map(owners)), [[1, 1, 0, 0], [2, 2, 3, 3]]);
    assert_eq!(rows[1].ids, [1, 2, 3]);
}

#[test]
fn only_examples_that_share_most_of_their_tokens_stretch_a_row() {
    let examples =
        [[1, 2, 3, 4, 9], [1, 2, 3, 5, 9], [1, 2, 3, 6, 9], [1, 7, 7, 7, 9]].map(|ids| example(&ids));
    let lengths = |max_shared_len, share_prefixes| -> Vec<usize> {
        let rows = Rows { max_len: 3, max_shared_len, share_prefixes }.build(&examples);
        rows.iter().map(|row| row.ids.len()).collect()
    };
    assert_eq!(lengths(99, true), [6, 4]);
    assert_eq!(lengths(5, true), [5, 4, 4]);
    assert_eq!(lengths(99, false), [4, 4, 4, 4]);
}
