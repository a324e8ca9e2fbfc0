use std::fs;

use tooltune_weights::{PendingFile, write_file};

#[test]
fn an_unfinished_file_leaves_the_old_one_and_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("file");
    write_file(&path, b"old").unwrap();
    PendingFile::create(&path).unwrap().write(b"new").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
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
    fs::write(&abandoned, b"half").unwrap();
    let live = PendingFile::create(&path).unwrap();
    PendingFile::remove_abandoned(&path);
    assert!(!abandoned.exists());
    live.commit().unwrap();
}
