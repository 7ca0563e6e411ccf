//! Reconciles and reviews that a release's host recorded.

use std::fs;

use super::releases::{entries, name, text};
use super::storage::sdk_guest;
use super::{recorded_releases, unique};
use crate::support::host::wasmfleet;
use crate::support::{assert_contains, scratch};

const EXACT: &str = "The same calls, and the same result.";

#[tokio::test]
async fn every_recording_replays_exactly_and_one_with_another_answer_does_not() {
    for release in recorded_releases().await {
        let (folder, recordings) = (scratch(&unique("recordings", &release)), release.join("recordings"));
        fs::write(folder.join("module.wasm"), sdk_guest(&release)).unwrap();
        let replay = async |name: &str, recording: String| {
            fs::write(folder.join(name), recording).unwrap();
            wasmfleet(&["replay", folder.join(name).to_str().unwrap()]).await
        };
        for file in entries(&recordings) {
            let replayed = replay(name(&file), text(&file)).await;
            assert!(replayed.as_ref().is_ok_and(|report| report.contains(EXACT)), "{}: {replayed:?}", name(&file));
        }

        let altered = text(&recordings.join("consult.json")).replacen("well, second", "well, altered", 1);
        assert_contains(replay("altered.json", altered).await.unwrap_err(), "the replay ends otherwise");
    }
}
