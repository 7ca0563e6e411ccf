//! The security page names a test for each claim.

use std::path::Path;

use crate::support::repository;

fn sources_in(folder: &Path, sources: &mut String) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            sources_in(&path, sources);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            *sources += &std::fs::read_to_string(path).unwrap();
        }
    }
}

#[test]
fn every_test_that_the_security_page_names_exists_and_every_claim_names_one() {
    let mut sources = String::new();
    ["host", "tests/e2e"].iter().for_each(|folder| sources_in(&repository().join(folder), &mut sources));
    let sources = sources.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_test = |name: &str| {
        ["#[test] fn", "#[tokio::test] async fn"].iter().any(|head| sources.contains(&format!("{head} {name}(")))
    };
    let page = std::fs::read_to_string(repository().join("docs/security.md")).unwrap();
    let names = |text: &str| -> Vec<String> {
        let is_name =
            |word: &&str| word.matches('_').count() >= 3 && !word.contains(|c: char| c.is_uppercase() || c == ' ');
        text.split('`').skip(1).step_by(2).filter(is_name).map(Into::into).collect()
    };
    let missing: Vec<_> = names(&page).into_iter().filter(|name| !is_test(name)).collect();
    assert!(missing.is_empty(), "docs/security.md names tests that do not exist: {missing:?}");

    let stops = page.split("\n## ").find(|section| section.starts_with("What the sandbox stops")).unwrap();
    let claims: Vec<_> = stops.lines().filter(|line| line.starts_with("| ") && !line.ends_with("| Tests |")).collect();
    assert!(!claims.is_empty());
    for claim in claims {
        assert!(!names(claim).is_empty(), "no test is behind {claim}");
    }
}
