//! Every claim of the security page has a test behind it. `security-claims.yaml` says which.

use std::collections::{BTreeMap, BTreeSet};

use crate::releases::{files, repository, text};

fn tests_by_claim() -> BTreeMap<String, Vec<String>> {
    serde_saphyr::from_str(&text(&repository().join("tests/compat/security-claims.yaml"))).unwrap()
}

#[test]
fn every_claim_of_the_security_page_has_tests() {
    let page = text(&repository().join("docs/concepts/security.md"));
    let section = page.split("\n## ").find(|section| section.starts_with("What the sandbox stops")).unwrap();
    let claims: BTreeSet<_> = section.lines().filter_map(|line| line.strip_prefix("- ")).collect();
    let mut tested = tests_by_claim();
    tested.retain(|_, tests| !tests.is_empty());
    assert_eq!(claims, tested.keys().map(String::as_str).collect());
}

#[test]
fn every_test_that_a_claim_names_exists() {
    let sources = ["host", "tests/e2e"].iter().flat_map(|folder| files(&repository().join(folder), "rs"));
    let sources: String = sources.map(|file| text(&file)).collect();
    let sources = sources.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut missing = tests_by_claim().into_values().flatten().collect::<Vec<_>>();
    missing.retain(|name| {
        !sources.contains(&format!("] fn {name}()")) && !sources.contains(&format!("] async fn {name}()"))
    });
    assert_eq!(missing, [""; 0]);
}
