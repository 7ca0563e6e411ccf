//! The manual's links lead to files and headings that exist.

use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::releases::{files, repository, text};

/// As GitHub makes them from the headings.
fn anchors(page: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading += &words,
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                anchors.push(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

fn broken_links(file: &Path, page: &str) -> Vec<String> {
    let mut broken = Vec::new();
    for event in Parser::new_ext(page, Options::ENABLE_TABLES) {
        let Event::Start(Tag::Link { dest_url: link, .. }) = event else { continue };
        if link.contains("://") {
            continue;
        }
        let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let target = if path.is_empty() { file.to_owned() } else { file.parent().unwrap().join(path) };
        if !target.exists() || (!anchor.is_empty() && !anchors(&text(&target)).contains(&anchor.to_owned())) {
            broken.push(link.to_string());
        }
    }
    broken
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    let mut pages = files(&repository().join("docs"), "md");
    pages.extend(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| repository().join(name)));
    let mut broken = Vec::new();
    for page in pages {
        broken.extend(broken_links(&page, &text(&page)).iter().map(|link| format!("{}: {link}", page.display())));
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn a_link_to_a_missing_file_or_heading_is_caught() {
    let page = "[a](#wasmfleet) [b](#planted) [c](LICENSE) [d](planted.md) [e](https://example.com/#planted)";
    assert_eq!(broken_links(&repository().join("README.md"), page), ["#planted", "planted.md"]);
}
