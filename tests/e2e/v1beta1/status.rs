//! `wasmfleet status` on a fleet.

use super::prelude::*;
use super::rolling::set_image;
use crate::support::dashboard::{start_command, until_printed};

#[tokio::test]
async fn status_says_on_how_many_a_placement_is_available_and_for_whom_it_waits() {
    let fleet = Fleet::shared().await;
    let placement = fleet.placement(Scope::Namespaced, "told").await;
    let (name, subject) = (placement.key(), format!("placement/{}", placement.key()));
    let status = async |arguments: &[&str]| {
        let shown = fleet.hub.wasmfleet(&[&["status"], arguments].concat()).await;
        shown.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let watching =
        start_command("status-watch", &["status", &subject, "--watch", "--kubeconfig", &fleet.hub.kubeconfig], &[]);
    until_printed(&watching, "there is no placement").await;
    set_image(&placement, "app:1").await;
    placement.create(json!({"policy": fixed(&["a", "b"])})).await;
    until_printed(&watching, "(v1beta1): available, available on 2 of 2").await;
    status(&["placement/told-rp", "-n", "told-rp", "--exit-code"]).await.unwrap();

    set_image(&placement, "app:2-fails").await;
    until_printed(&watching, "On a: rolling out Deployment told-rp/web is not available: of ").await;
    placement.until_members(&["NotAllWorkAreAvailable", "RolloutNotStartedYet"]).await;
    let deeper = status(&[&subject]).await.unwrap();
    for part in [
        "rolling out, available on 0 of 2",
        "c not picked - c is not named in clusterNames",
        "b: waiting. It has snapshot 0",
    ] {
        assert_contains(&deeper, part);
    }
    assert_contains(status(&[&subject, "--exit-code"]).await.unwrap_err(), "told-rp (rolling out)");
    let member = status(&["member/b"]).await.unwrap();
    assert!(member.starts_with("Member b: ready Heartbeat "), "{member}");
    assert_contains(member, &format!("{name} v1beta1 waiting"));

    let data: Value = serde_json::from_str(&status(&["-o", "json"]).await.unwrap()).unwrap();
    assert_has(&data, json!({"apiVersion": "v1", "kind": "List"}));
    assert!(items(&data["items"]).iter().all(|item| item["kind"] == "Module" && item["metadata"]["uid"].is_string()));
    let own = items(&data["placements"]).iter().find(|it| it["name"] == name).unwrap();
    assert_has(
        own,
        json!({"state": "rolling out", "available": 0, "wanted": 2, "members": {"b": {"state": "waiting"}}}),
    );
    for (mistaken, hint) in [
        ("placement/told-rp/tlod-rp", format!("did you mean {name}?")),
        ("member/B", "did you mean b?".into()),
        ("a", "did you mean member/a?".into()),
    ] {
        assert_contains(status(&[mistaken]).await.unwrap_err(), &hint);
    }
}
