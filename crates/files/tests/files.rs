use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tooltune_files::{
    Batch, FileError, Folder, MANIFEST, PendingFile, Result, truncate_appended, write_file,
};

fn names(dir: &Path) -> Vec<String> {
    let mut names = Vec::from_iter(
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}

fn write_both(dir: &Path, text: &str, force: bool) -> Result<()> {
    let mut batch = Batch::new(dir, force);
    ["a", "b"].into_iter().try_for_each(|name| batch.write(name, text))?;
    batch.commit()
}

#[test]
fn an_unfinished_file_leaves_the_old_one_and_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("file");
    write_file(&path, b"old").unwrap();
    PendingFile::create(&path).unwrap().write(b"new").unwrap();
    assert_eq!((fs::read(&path).unwrap(), names(dir.path())), (b"old".into(), vec!["file".to_owned()]));
}

#[test]
fn files_get_ordinary_permissions() {
    let dir = tempfile::tempdir().unwrap();
    write_file(&dir.path().join("ours"), b"").unwrap();
    fs::write(dir.path().join("plain"), b"").unwrap();
    let permissions = |name| fs::metadata(dir.path().join(name)).unwrap().permissions();
    assert_eq!(permissions("ours"), permissions("plain"));
}

#[test]
fn abandoned_files_are_removed_and_live_ones_kept() {
    let dir = tempfile::tempdir().unwrap();
    let (path, abandoned) = (dir.path().join("file"), dir.path().join(".file.abc123.partial"));
    let live = PendingFile::create(&path).unwrap();
    fs::write(&abandoned, b"half").unwrap();
    write_file(&path, b"").unwrap();
    assert!(!abandoned.exists());
    live.commit().unwrap();
}

#[test]
fn a_folder_that_fails_to_fill_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let fill = |new: &Path| write_file(&new.join("file"), b"").and(Err(FileError::NotAFile(new.into())));
    assert!(Folder::lock(dir.path()).unwrap().write_folder(&dir.path().join("folder"), fill).is_err());
    assert_eq!(names(dir.path()), [""; 0]);
}

#[test]
fn the_record_moves_with_its_folder_and_a_damaged_one_vouches_for_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let [first, moved] = ["first", "moved"].map(|name| dir.path().join(name));
    write_both(&first, "1", false).unwrap();
    fs::rename(first, &moved).unwrap();
    write_both(&moved, "2", false).unwrap();
    let record = fs::read_to_string(moved.join(MANIFEST)).unwrap();
    fs::write(moved.join(MANIFEST), record.replace(r#""a""#, r#""../a""#)).unwrap();
    assert_eq!(Batch::new(&moved, false).recorded(), ["b"]);
    fs::write(moved.join(MANIFEST), "{").unwrap();
    assert!(matches!(write_both(&moved, "3", false), Err(FileError::Foreign(_))));
}

#[cfg(unix)]
#[test]
fn a_link_is_the_users_and_not_even_force_replaces_a_folder() {
    let dir = tempfile::tempdir().unwrap();
    write_both(dir.path(), "1", false).unwrap();
    fs::remove_file(dir.path().join("a")).unwrap();
    std::os::unix::fs::symlink("b", dir.path().join("a")).unwrap();
    assert!(matches!(write_both(dir.path(), "2", false), Err(FileError::Foreign(_))));
    fs::create_dir(dir.path().join("folder")).unwrap();
    assert!(matches!(Batch::for_file(&dir.path().join("folder"), true), Err(FileError::NotAFile(_))));
}

#[test]
fn writers_side_by_side_leave_files_of_one_batch() {
    let dir = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let dir = dir.path();
            scope.spawn(move || {
                (0..10).for_each(|round| write_both(dir, &format!("{writer} {round}"), false).unwrap())
            });
        }
    });
    assert_eq!(fs::read(dir.path().join("a")).unwrap(), fs::read(dir.path().join("b")).unwrap());
    assert_eq!(names(dir.path()), [MANIFEST, "a", "b"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn only_force_loses_an_edit_and_a_refused_batch_changes_nothing(actions in prop::collection::vec(0..6, 1..12)) {
        let dir = tempfile::tempdir().unwrap();
        let (dir, read) = (dir.path(), || ["a", "b"].map(|name| fs::read_to_string(dir.path().join(name)).ok()));
        for (number, action) in actions.into_iter().enumerate() {
            // Both texts have one size, so that only the content tells them apart.
            let (ours, theirs, before) = (format!("tune {number:02}"), format!("user {number:02}"), read());
            let holds_edit = before.iter().flatten().any(|text| text.starts_with("user"));
            let (ending, after) = match action {
                0 | 1 => {
                    fs::write(dir.join(["a", "b"][action as usize]), theirs).unwrap();
                    continue;
                }
                2 => {
                    let mut batch = Batch::new(dir, false);
                    ["a", "b"].into_iter().for_each(|name| batch.remove(name));
                    (batch.commit(), [None, None])
                }
                _ => (write_both(dir, &ours, action == 5), [Some(ours.clone()), Some(ours)]),
            };
            prop_assert_eq!(ending.is_err(), holds_edit && action != 5);
            prop_assert_eq!(read(), if ending.is_ok() { after } else { before });
        }
    }
}

#[test]
#[cfg(unix)]
fn truncating_a_rotated_log_leaves_its_successor_whole() {
    let dir = tempfile::tempdir().unwrap();
    let (path, rotated) = (dir.path().join("log"), dir.path().join("log.1"));
    fs::write(&path, "one\ntwo\n").unwrap();
    let log = fs::File::options().append(true).open(&path).unwrap();
    fs::rename(&path, &rotated).unwrap();
    fs::write(&path, "the successor\n").unwrap();
    truncate_appended(&log, &path, 4).unwrap();
    assert_eq!([rotated, path].map(|path| fs::read_to_string(path).unwrap()), ["one\n", "the successor\n"]);
}
