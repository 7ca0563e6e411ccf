//! Many objects. This has a control plane of its own, since other tests list across all namespaces.

use futures::StreamExt;
use serde_json::json;

use crate::support::kube::*;
use crate::support::proxy::Fault;
use crate::support::stage::{Stage, start_plane};
use crate::support::until;

const OBJECTS: usize = 25_000;
const PAGE: usize = 500;

#[tokio::test]
#[ignore = "slow: it writes 25,000 objects"]
async fn three_controllers_share_one_paged_watch_of_25000_objects_within_150_megabytes() {
    let plane = start_plane("scale").await;
    let mut stage = Stage::on(Kube::of(&plane).await, "scale", &[]).await;
    let create = async |index| {
        drop(
            stage
                .kube
                .create(CONFIG_MAP, &format!("scale/c{index}"), json!({"data": {"v": format!("{index:0>1024}")}}))
                .await,
        )
    };
    futures::stream::iter(0..OBJECTS).for_each_concurrent(16, create).await;
    for name in ["scale", "scale-2", "scale-3"] {
        stage.add_puppet(name, json!({})).await;
    }
    let lists = |stage: &Stage| stage.proxy.count(|seen| seen.lists("configmaps"));
    let before = lists(&stage);
    stage.restart(&[]).await;
    stage.script("probe", json!([{"get": {"name": "late"}}])).await;
    until("all three to answer", async || stage.answers("probe").len(), |answers| *answers >= 3).await;

    drop(stage.proxy.disturb_watches("configmaps", Fault::Expire).await);
    stage.put("late", json!({"data": {"v": "after the relist"}})).await;
    stage.until_answers("probe", json!([{"v": "after the relist"}])).await;
    assert!((2 * OBJECTS / PAGE..3 * OBJECTS / PAGE).contains(&(lists(&stage) - before)), "{}", lists(&stage) - before);
    assert_eq!(stage.host.watches_of_modules().await, Some(1.0));
    println!("the host peaked at {} MB", stage.host.peak_megabytes());
    assert!(stage.host.peak_megabytes() < 150);
}
