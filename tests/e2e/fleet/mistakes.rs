//! An edit with a name that matches nothing removes nothing.

use serde_json::{Value, json};

use crate::support::fleet::{Fleet, by_label, by_name, labelled};
use crate::support::kube::*;
use crate::support::{assert_contains, assert_has, condition};

async fn select(hub: &Kube, placement: &str, selectors: Value) {
    hub.patch(PLACEMENT, placement, json!({"spec": {"resourceSelectors": selectors}})).await;
}

async fn name_members(hub: &Kube, placement: &str, members: &[&str]) {
    hub.patch(PLACEMENT, placement, json!({"spec": {"policy": {"clusterNames": members}}})).await;
}

#[tokio::test]
async fn a_mistyped_selector_is_named_and_deletes_nothing_while_additions_go_on() {
    let fleet = Fleet::shared().await;
    let Fleet { hub, a, .. } = &fleet;
    hub.create_application("misspelt").await;
    hub.create(CLUSTER_ROLE, "misspelt", json!({})).await;
    hub.place_namespace("misspelt", &["a"]).await;
    let uids = a.application_uids("misspelt").await;

    for (selectors, named) in [
        (json!([by_name(NAMESPACE, "mispelt")]), "resourceSelectors[0] (Namespace mispelt) matches nothing"),
        (json!([by_label(NAMESPACE, "mispelt")]), "(Namespace with test in (mispelt)) matches nothing"),
        (json!([by_name(CLUSTER_ROLE, "misspelt"), by_name(NAMESPACE, "mispelt")]), "resourceSelectors[1]"),
    ] {
        select(hub, "misspelt", selectors).await;
        let placement = hub.until_message(PLACEMENT, "misspelt", "Scheduled=False", named).await;
        assert_contains(&condition(&placement["status"], "Scheduled")["message"], "held on a and not removed");
        assert_ne!(condition(&placement["status"], "Applied")["status"], "True");
        fleet.apply_again("misspelt").await;
        assert_eq!(a.application_uids("misspelt").await, uids);
    }
    a.until(CLUSTER_ROLE, "misspelt", json!({})).await;
    assert_contains(
        hub.wasmfleet(&["status"]).await.unwrap(),
        "(Namespace mispelt) matches nothing, so these are held",
    );

    select(hub, "misspelt", json!([by_name(NAMESPACE, "misspelt")])).await;
    a.until_gone(CLUSTER_ROLE, "misspelt").await;
    hub.until_condition(PLACEMENT, "misspelt", "Applied=True").await;
    assert_eq!(a.application_uids("misspelt").await, uids);
}

#[tokio::test]
async fn a_mistyped_member_is_named_and_removes_nothing_and_a_meant_removal_is_announced() {
    let Fleet { hub, b, hub_host, .. } = Fleet::shared().await;
    hub.create_application("misnamed").await;
    hub.place_namespace("misnamed", &["a", "b"]).await;
    let uids = b.application_uids("misnamed").await;
    let terms = json!([{"labelSelector": {"matchLabels": {"no": "where"}}}]);
    for (policy, named) in [
        (json!({"clusterNames": ["a", "bb"]}), "bb in clusterNames matches no member"),
        (json!({"clusterNames": ["aa"]}), "aa in clusterNames matches no member"),
        (
            json!({"clusterNames": null, "affinity": {"clusterAffinity": {"clusterSelectorTerms": terms}}}),
            "(no in (where)) matches no member",
        ),
    ] {
        hub.patch(PLACEMENT, "misnamed", json!({"spec": {"policy": policy}})).await;
        hub.until_message(PLACEMENT, "misnamed", "Scheduled=False", named).await;
        hub.until_event_saying("default", "misnamed", "Unmatched", named).await;
        assert_has(&hub.get(WORK, "fleet-member-b/misnamed").await, json!({"metadata": {"deletionTimestamp": null}}));
    }
    name_members(&hub, "misnamed", &["a", "b"]).await;
    hub.until_followed(&b, "misnamed").await;
    assert_eq!(b.application_uids("misnamed").await, uids);

    name_members(&hub, "misnamed", &["a"]).await;
    b.until_gone(DEPLOYMENT, "misnamed/web").await;
    hub.until_event_saying("default", "misnamed", "Removed", "Removed from b: Namespace misnamed").await;
    hub_host.until_logged("removing from b: Namespace misnamed").await;
}

#[tokio::test]
async fn a_name_that_was_unknown_before_an_edit_is_reported_and_blocks_nothing_nor_does_a_deleted_object() {
    let Fleet { hub, a, b, .. } = Fleet::shared().await;
    for name in ["foreseen", "foreseen-too"] {
        hub.create(CLUSTER_ROLE, name, labelled(name)).await;
    }
    let selectors = json!([by_name(CLUSTER_ROLE, "foreseen"), by_label(CLUSTER_ROLE, "foreseen-too")]);
    hub.place("foreseen", &["a", "b", "to-come"], selectors).await;
    hub.until_message(PLACEMENT, "foreseen", "Scheduled=True", "to-come in clusterNames matches no member").await;
    hub.until_condition(PLACEMENT, "foreseen", "Applied=True").await;

    name_members(&hub, "foreseen", &["a", "to-come"]).await;
    b.until_gone(CLUSTER_ROLE, "foreseen").await;
    hub.delete(CLUSTER_ROLE, "foreseen").await;
    a.until_gone(CLUSTER_ROLE, "foreseen").await;

    // Deleting what a mistake holds is an order too.
    select(&hub, "foreseen", json!([by_label(CLUSTER_ROLE, "forseen-too")])).await;
    hub.until_message(PLACEMENT, "foreseen", "Scheduled=False", "held").await;
    hub.delete(CLUSTER_ROLE, "foreseen-too").await;
    a.until_gone(CLUSTER_ROLE, "foreseen-too").await;
}
