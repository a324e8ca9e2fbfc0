use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use tempfile::TempDir;
use tooltune_testkit::{HubFault, StandInHub};

use super::*;

const ID: &str = "acme/parrot";

struct Fixture {
    hub: StandInHub,
    access: Access,
    commit: String,
    _cache: TempDir,
}

fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

impl Fixture {
    fn new() -> Self {
        let (hub, cache) = (StandInHub::start(), TempDir::new().unwrap());
        let files = folder_of(&[("config.json", "first"), ("data/a.json", "[]"), (".gitattributes", "")]);
        let commit = hub.add_model(ID, files.path());
        let token = Some("stranger".to_owned());
        let access = Access {
            endpoint: hub.url(),
            cache: cache.path().into(),
            offline: false,
            use_xet: true,
            timeout: Duration::from_secs(60),
            token,
        };
        Self { hub, access, commit, _cache: cache }
    }

    fn open(&self, spec: &str) -> Result<Repo, HubError> {
        Repo::open(Kind::Model, spec, self.access.clone(), Arc::new(|_| {}))
    }

    fn read(&self, spec: &str, file: &str) -> Result<String, HubError> {
        Ok(fs::read_to_string(self.open(spec)?.get(file)?).unwrap())
    }
}

#[test]
fn files_come_from_the_commit_that_was_current_at_opening() {
    let f = Fixture::new();
    let repo = f.open(ID).unwrap();
    f.hub.add_model(ID, folder_of(&[("config.json", "second")]).path());

    assert_eq!(repo.revision(), Some(f.commit.as_str()));
    assert_eq!(repo.files().unwrap(), ["config.json", "data/a.json"]);
    assert_eq!(fs::read_to_string(repo.get("config.json").unwrap()).unwrap(), "first");
    assert_eq!(repo.get("data/a.json").unwrap(), repo.dir().join("data/a.json"));
    assert_eq!(repo.get_optional("absent").unwrap(), None);
    assert_eq!(f.read(ID, "config.json").unwrap(), "second");
    assert_eq!(f.read(&format!("{ID}@{}", f.commit), "config.json").unwrap(), "first");
}

#[test]
fn a_data_set_reports_its_download_to_the_last_byte() {
    let f = Fixture::new();
    f.hub.add_dataset("acme/rows", folder_of(&[("rows.jsonl", &"x".repeat(300_000))]).path());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let progress: OnDownload = Arc::new(move |download| record.lock().unwrap().push(download));
    Repo::open(Kind::Dataset, "acme/rows", f.access.clone(), progress).unwrap().get("rows.jsonl").unwrap();

    let done = Vec::from_iter(seen.lock().unwrap().iter().map(|download| match download {
        Download::Bytes { file, done, total: 300_000 } if file == "rows.jsonl" => *done,
        other => panic!("{other:?}"),
    }));
    assert!(done.is_sorted());
    assert_eq!((done[0], done[done.len() - 1]), (0, 300_000));
}

#[test]
fn a_warm_cache_needs_no_request_when_pinned_or_offline() {
    let mut f = Fixture::new();
    f.read(ID, "config.json").unwrap();
    f.hub.take_requests();

    assert_eq!(f.read(&format!("{ID}@{}", f.commit), "config.json").unwrap(), "first");
    f.access.offline = true;
    assert_eq!(f.read(ID, "config.json").unwrap(), "first");
    // A file that was never fetched must not pass for one that does not exist.
    assert!(matches!(f.open(ID).unwrap().get_optional("data/a.json"), Err(HubError::Offline { .. })));
    assert!(matches!(f.open("acme/other"), Err(HubError::Offline { .. })));
    assert_eq!(f.hub.take_requests(), [""; 0]);
}

#[test]
fn a_cache_that_another_tool_filled_works_offline() {
    let mut f = Fixture::new();
    let snapshot = format!("models--acme--parrot/snapshots/{}/config.json", f.commit);
    let cache = folder_of(&[("models--acme--parrot/refs/main", &f.commit), (&snapshot, "theirs")]);
    (f.access.cache, f.access.offline) = (cache.path().into(), true);
    assert_eq!(f.read(ID, "config.json").unwrap(), "theirs");
}

#[test]
fn the_cache_stands_in_for_a_hub_that_cannot_be_asked() {
    let mut f = Fixture::new();
    f.read(ID, "config.json").unwrap();
    f.access.endpoint = "not a url".into();
    assert_eq!(f.read(ID, "config.json").unwrap(), "first");
    assert!(f.read(ID, "data/a.json").unwrap_err().to_string().contains("HF_ENDPOINT"));
}

#[test]
fn a_gated_model_says_how_to_get_in() {
    let mut f = Fixture::new();
    f.hub.gate(ID, "member");
    let message = f.read(ID, "config.json").unwrap_err().to_string();
    assert!(message.contains(&format!("accept its licence at {}/{ID}", f.hub.url())), "{message}");
    assert!(message.contains("HF_TOKEN"), "{message}");
    f.access.token = Some("member".into());
    assert_eq!(f.read(ID, "config.json").unwrap(), "first");
}

#[test]
fn an_error_page_is_not_kept_as_the_file() {
    let f = Fixture::new();
    for (status, times) in [(403, 2), (200, 3)] {
        f.hub.fail("GET /acme", times, HubFault::Status(status));
        assert!(f.read(ID, "config.json").is_err());
    }
    assert_eq!(f.read(ID, "config.json").unwrap(), "first");
}

#[test]
fn a_mistyped_path_never_reaches_the_hub() {
    let f = Fixture::new();
    for spec in
        ["./model", "../x", "/no/such", "a/b/c", "parrot", "data/Train.JSONL", "my models/x", "a/", ""]
    {
        assert!(matches!(f.open(spec), Err(HubError::NoSuchPath { .. })), "{spec}");
    }
    assert!(matches!(f.open("Cargo.toml"), Err(HubError::NotAFolder { .. })));
    assert!(matches!(f.open("acme/parrot@../x"), Err(HubError::NoSuchRevision { .. })));
    assert_eq!(f.hub.take_requests(), [""; 0]);
}

#[test]
fn unknown_names_are_told_apart() {
    let f = Fixture::new();
    assert!(matches!(f.open("acme/parot"), Err(HubError::NoSuchRepo { .. })));
    assert!(matches!(f.open("acme/parrot@v2"), Err(HubError::NoSuchRevision { .. })));
    assert!(matches!(f.read(ID, "tokenizer.json"), Err(HubError::NoSuchFile { .. })));
}

#[test]
fn a_folder_is_used_in_place() {
    let f = Fixture::new();
    let dir = folder_of(&[("b.json", ""), ("a/c.json", ""), (".git/HEAD", "")]);
    let repo = f.open(dir.path().to_str().unwrap()).unwrap();
    assert_eq!((repo.revision(), repo.dir()), (None, dir.path()));
    assert_eq!(repo.files().unwrap(), ["a/c.json", "b.json"]);
    assert_eq!(repo.get_optional("a").unwrap(), None);

    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(dir.path(), dir.path().join("loop")).unwrap();
        assert!(matches!(repo.files(), Err(HubError::TooDeep { .. })));
    }
}

#[test]
fn a_download_goes_on_where_it_broke_off_also_in_another_process() {
    let (f, text) = (Fixture::new(), String::from_iter((0..20_000).map(|number| number.to_string())));
    f.hub.add_model(ID, folder_of(&[("a/big", &text)]).path());
    // Each attempt brings half of what is left, and so the last byte never comes.
    f.hub.fail("GET /acme", 99, HubFault::BreakOff);
    assert!(matches!(f.read(ID, "a/big"), Err(HubError::BrokeOff { .. })));
    f.hub.fail("GET /acme", 0, HubFault::BreakOff);
    f.hub.take_requests();
    assert!(f.read(ID, "a/big").unwrap() == text);
    let last = f.hub.take_requests().pop().unwrap();
    let from: usize = last.split_once(" bytes=").unwrap().1.trim_end_matches('-').parse().unwrap();
    assert!(from > text.len() / 2, "{last}");
}

#[test]
fn a_rate_limit_is_waited_out_as_its_header_says_unless_that_is_hours() {
    let (f, pauses) = (Fixture::new(), Arc::new(Mutex::new(Vec::new())));
    let record = pauses.clone();
    let progress: OnDownload = Arc::new(move |download| record.lock().unwrap().push(download));
    let open = |seconds| {
        f.hub.fail("GET /api", 1, HubFault::RateLimit(seconds));
        Repo::open(Kind::Model, ID, f.access.clone(), progress.clone())
    };
    assert!(matches!(open(7200), Err(HubError::RateLimited { .. })));
    open(1).unwrap();
    assert_eq!(*pauses.lock().unwrap(), [Download::RateLimited(Duration::from_secs(1))]);
}

#[test]
fn a_mirror_may_redirect_to_another_host_which_gets_no_token() {
    let (mut f, mirror) = (Fixture::new(), StandInHub::start());
    mirror.mirror(&f.hub);
    f.access.endpoint = mirror.url();
    assert_eq!(f.read(ID, "config.json").unwrap(), "first");
    assert!(!mirror.tokens().is_empty() && f.hub.tokens().is_empty());
}

#[test]
fn an_expired_token_costs_no_public_repository_and_is_named_for_the_others() {
    let mut f = Fixture::new();
    f.access.token = Some("expired".into());
    assert_eq!(f.read(ID, "config.json").unwrap(), "first");
    let message = f.read("acme/private", "config.json").unwrap_err().to_string();
    assert!(message.contains("OAuth token has") && !message.contains("spelling"), "{message}");
}

#[cfg(feature = "xet")]
#[test]
fn large_files_come_by_xet_unless_it_is_turned_off_blocked_or_silent() {
    let text = String::from_iter((0..50_000).map(|number| number.to_string()));
    for (use_xet, fault) in
        [(true, None), (false, None), (true, Some(HubFault::Status(403))), (true, Some(HubFault::Stall))]
    {
        let mut f = Fixture::new();
        f.access.use_xet = use_xet;
        f.hub.offer_xet();
        f.hub.add_model(ID, folder_of(&[("model.safetensors", &text)]).path());
        if let Some(fault) = fault {
            f.access.timeout = Duration::from_secs(5);
            f.hub.fail("GET /xet", 999, fault);
        }
        assert!(f.read(ID, "model.safetensors").unwrap() == text);
        let requests = f.hub.take_requests();
        let asked = |start| requests.iter().any(|request| request.starts_with(start));
        assert_eq!(
            (asked("GET /xet"), asked("GET /cdn")),
            (use_xet, !use_xet || fault.is_some()),
            "{requests:?}"
        );
    }
}

#[test]
fn a_part_of_a_data_set_in_another_tools_cache_does_not_pass_for_the_whole() {
    let f = Fixture::new();
    let is_whole = |present: &[&str], tree: &str| {
        let paths = Vec::from_iter(
            present.iter().map(|name| format!("datasets--a--b/snapshots/{}/{name}", f.commit)),
        );
        let tree_path = format!("datasets--a--b/trees/{}.json", f.commit);
        let others = [("datasets--a--b/refs/main", f.commit.as_str()), (&tree_path, tree)];
        let cache = folder_of(&Vec::from_iter(paths.iter().map(|path| (path.as_str(), "{}")).chain(others)));
        let access = Access { cache: cache.path().into(), offline: true, ..f.access.clone() };
        let repo = Repo::open(Kind::Dataset, "a/b", access, Arc::new(|_| {})).unwrap();
        repo.files().unwrap().iter().all(|file| repo.get(file).is_ok())
    };
    assert!(!is_whole(&["data/train-00000-of-00004.jsonl"], ""));
    assert!(!is_whole(&["train-00001-of-00002-9f3a.parquet", "test-00000-of-00001-77aa.parquet"], ""));
    assert!(!is_whole(&["a.jsonl"], r#"{"files": {"a.jsonl": {}, "b.jsonl": {}}}"#));
    assert!(is_whole(
        &["train-00000-of-00002-9f3a.parquet", "train-00001-of-00002-77aa.parquet", "best-of-5.json"],
        ""
    ));
    assert!(is_whole(&["rows-1-of-2.json", "rows-2-of-2.json"], ""));
}
