use std::fs;

use tooltune_run::config::Values;
use tooltune_testkit::repository;

use super::Args;

/// The `tune` commands in a page's `sh` blocks.
fn commands(page: &str) -> Vec<Vec<String>> {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let script = String::from_iter(blocks).replace("\\\n", " ");
    let lines =
        script.lines().filter(|line| line.contains("tune ")).map(|line| shlex::split(line).expect(line));
    let words = Vec::from_iter(lines.flat_map(|words| words.into_iter().chain([";".to_owned()])));
    let commands = words.split(|word| [";", "&&", "|", ">"].contains(&word.as_str()));
    commands
        .filter(|words| words.first().is_some_and(|program| program == "tune"))
        .map(<[String]>::to_vec)
        .collect()
}

#[test]
fn every_command_in_the_manual_parses() {
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .chain([repository().join("README.md")]);
    let all = Vec::from_iter(pages.flat_map(|page| commands(&fs::read_to_string(page).unwrap())));
    assert!(all.len() > 30, "{all:?}");
    for words in all {
        Args::definition().try_get_matches_from(&words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
        let assignments = words.windows(2).filter(|pair| pair[0] == "--set").map(|pair| pair[1].clone());
        Values::from_assignments(&Vec::from_iter(assignments)).unwrap();
    }
}
