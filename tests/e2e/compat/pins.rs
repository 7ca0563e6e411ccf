//! The golden files of a release are never edited or rebuilt.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::recorded_releases;
use super::releases::{assert_caught, assert_kept, entries, is_recording, releases, repository, text};
use super::storage::stored_code;
use crate::support::scratch;
use crate::support::stage::digest;

fn files(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The lines that only the folder has, or only its pins.
fn changes(release: &Path) -> Vec<String> {
    let line = |file: &PathBuf| {
        let hex = digest(&fs::read(file).unwrap()).replace("sha256:", "");
        format!("{hex}  {}", file.strip_prefix(release.parent().unwrap()).unwrap().display())
    };
    let found: BTreeSet<_> = files(release).iter().map(line).collect();
    let pinned = text(&release.with_added_extension("sha256")).lines().map(String::from).collect();
    found.symmetric_difference(&pinned).cloned().collect()
}

#[test]
fn every_file_of_a_release_has_its_pinned_digest() {
    let mut all = entries(&repository().join("tests/compat/golden"));
    all.retain(|path| path.extension().is_some_and(|extension| extension == "sha256"));
    // Either half of a release could have been deleted.
    let pinned = all.iter().map(|pins| pins.with_extension(""));
    for release in pinned.chain(releases().into_iter().filter(|_| !is_recording())).collect::<BTreeSet<_>>() {
        assert_kept(&release, &changes(&release));
    }
}

#[test]
fn an_edited_added_or_deleted_file_is_caught() {
    let release = scratch("compat-pins/0.1");
    let (pinned, added) = (release.join("pinned"), release.join("added"));
    let pin = format!("{}  0.1/pinned\n", digest(b"as it was").replace("sha256:", ""));
    fs::write(release.with_added_extension("sha256"), pin).unwrap();
    assert_caught(&changes(&release), "0.1/pinned");
    fs::write(&pinned, "edited").unwrap();
    assert_caught(&changes(&release), "0.1/pinned");
    fs::write(&pinned, "as it was").unwrap();
    assert_eq!(changes(&release), [""; 0]);
    fs::write(added, "").unwrap();
    assert_caught(&changes(&release), "0.1/added");
}

#[tokio::test]
async fn no_release_tells_of_the_machine_that_recorded_it() {
    for release in recorded_releases().await {
        let on_disk = files(&release).into_iter().map(|file| (file.display().to_string(), fs::read(file).unwrap()));
        for (name, bytes) in on_disk.chain(stored_code(&release)) {
            let contents = String::from_utf8_lossy(&bytes);
            for trace in ["/home/", "/root/", "/Users/", "/.cargo/", "/registry/src/", "PRIVATE KEY"] {
                assert!(!contents.contains(trace), "{name} holds {trace}");
            }
        }
    }
}
