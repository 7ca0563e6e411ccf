//! A hub that is rebuilt, restored or uninstalled costs its members nothing.

use serde_json::json;

use crate::support::fleet::{Exclusive, Fleet, by_name};
use crate::support::kube::*;
use crate::support::{assert_contains, assert_has, until};

const PRUNE: &str = "wasmfleet.dev/prune";

#[tokio::test]
async fn a_rebuilt_hub_changes_no_uid_in_any_order_of_applying_and_prunes_only_once_told_to() {
    let mut fleet = Exclusive::new("rebuilt").await;
    let (member, mut uids) = (fleet.member.clone(), Vec::new());
    let orders = [
        ("rebuilt-0", ["namespace", "placement", "contents"]),
        ("rebuilt-1", ["placement", "namespace", "contents"]),
        ("rebuilt-2", ["namespace", "contents", "placement"]),
    ];
    for (name, _) in orders {
        fleet.hub.create_application(name).await;
        fleet.hub.create(CONFIG_MAP, &format!("{name}/forgotten"), json!({})).await;
        fleet.hub.place_namespace(name, &["solo"]).await;
        uids.push(member.application_uids(name).await);
    }

    fleet.rebuild_hub().await;
    let hub = &fleet.hub;
    for ((name, steps), uids) in orders.into_iter().zip(uids) {
        let mut done = Vec::new();
        for step in steps {
            match step {
                "namespace" => hub.namespace(name).await,
                "contents" => hub.fill_application(name).await,
                _ => drop(hub.place(name, &["solo"], json!([by_name(NAMESPACE, name)])).await),
            }
            done.push(step);
            if done.contains(&"namespace") && done.contains(&"placement") {
                hub.until_condition(PLACEMENT, name, "Applied=True").await;
            }
        }
        hub.until_followed(&member, name).await;
        assert_eq!(member.application_uids(name).await, uids);
        let report = format!("and kept: ConfigMap {name}/forgotten. To prune them");
        hub.until_message(PLACEMENT, name, "Applied=True", &report).await;
    }

    // What the new Work has taken up is its own, and the rest stays even when that Work goes.
    hub.delete(PLACEMENT, "rebuilt-0").await;
    member.until_gone(DEPLOYMENT, "rebuilt-0/web").await;
    hub.until_gone(WORK, "fleet-member-solo/rebuilt-0").await;
    assert!(!member.get(CONFIG_MAP, "rebuilt-0/forgotten").await.is_null());
    for name in ["rebuilt-0", "rebuilt-1"] {
        member.annotate(APPLIED_WORK, name, PRUNE, "true").await;
        member.until_gone(CONFIG_MAP, &format!("{name}/forgotten")).await;
    }
    member.application_uids("rebuilt-1").await;
}

#[tokio::test]
async fn a_restored_work_that_the_collector_deletes_takes_nothing_along() {
    let mut fleet = Exclusive::new("restored").await;
    let (member, key) = (fleet.member.clone(), "fleet-member-solo/restored");
    fleet.hub.create_application("restored").await;
    fleet.hub.place_namespace("restored", &["solo"]).await;
    let (uids, mut work) = (member.application_uids("restored").await, fleet.hub.get(WORK, key).await);
    work["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !["managedFields", "resourceVersion"].contains(&&**field));

    fleet.rebuild_hub().await;
    let hub = &fleet.hub;
    hub.create_as("kubectl", WORK, key, work.clone()).await;
    hub.until_gone(WORK, key).await;
    assert_eq!(member.application_uids("restored").await, uids);

    // The collector is mostly quicker than the member, so here it is kept waiting by an owner of an unknown kind.
    work["metadata"]["ownerReferences"][0]["apiVersion"] = json!("not-yet.test/v1");
    hub.create_as("kubectl", WORK, key, work).await;
    hub.until_condition(WORK, key, "Applied=True").await;
    hub.delete(WORK, key).await;
    hub.until_gone(WORK, key).await;

    hub.create_application("restored").await;
    hub.place_namespace("restored", &["solo"]).await;
    assert_eq!(member.application_uids("restored").await, uids);
}

#[tokio::test]
async fn a_work_whose_generation_has_gone_back_prunes_nothing() {
    let (mut fleet, work) = (Exclusive::new("rewound").await, "fleet-member-solo/rewound");
    let (hub, member) = (fleet.hub.clone(), fleet.member.clone());
    let manifests = ["rewound-old", "rewound-new"].map(|name| crate::support::fleet::config_map(name, json!({})));
    hub.create(WORK, work, work_of(&manifests)).await;
    hub.until_condition(WORK, work, "Applied=True").await;
    // This is how the member finds it after a restore of the hub's etcd: the same uid, and a generation that it has
    // passed. A host that ran between the two steps would adopt both objects again.
    fleet.member_host.stop().await;
    member.annotate(APPLIED_WORK, "rewound", "wasmfleet.dev/work-generation", "9").await;
    hub.patch(WORK, work, work_of(&manifests[..1])).await;
    fleet.start_member().await;
    hub.until_message(WORK, work, "Applied=True", "and kept: ConfigMap default/rewound-new").await;
    assert!(!member.get(CONFIG_MAP, "default/rewound-new").await.is_null());
    hub.delete(WORK, work).await;
}

#[tokio::test]
async fn the_crds_that_own_workloads_are_guarded_and_losing_that_of_works_deletes_nothing() {
    let mut fleet = Exclusive::new("uninstalled").await;
    fleet.rebuild_hub().await;
    let (hub, member, works) = (&fleet.hub, &fleet.member, "works.multicluster.x-k8s.io");
    hub.create_application("uninstalled").await;
    hub.place_namespace("uninstalled", &["solo"]).await;
    let uids = member.application_uids("uninstalled").await;
    for (cluster, name) in [
        (hub, works),
        (hub, "clusterresourceplacements.fleet.azure.com"),
        (hub, "multiclusterservices.networking.karmada.io"),
        (member, "appliedworks.multicluster.x-k8s.io"),
    ] {
        let way = format!("kubectl annotate crd {name} wasmfleet.dev/allow-deletion=true");
        assert_contains(cluster.until_undeletable(CRD, name).await, &way);
    }

    hub.annotate(CRD, works, "wasmfleet.dev/allow-deletion", "true").await;
    let uid = hub.uid(CRD, works).await;
    hub.delete(CRD, works).await;
    until("the CRD to go", async || hub.get(CRD, works).await["metadata"]["uid"].take(), |now| *now != *uid).await;
    assert_eq!(member.application_uids("uninstalled").await, uids);
}

#[tokio::test]
async fn an_applied_work_whose_work_has_gone_is_reported_on_the_member() {
    let fleet = Fleet::shared().await;
    let (Fleet { hub, b, .. }, _member) = (&fleet, fleet.add_member("forsaken").await);
    hub.create(CLUSTER_ROLE, "forsaken", json!({})).await;
    hub.place("forsaken", &["forsaken"], json!([by_name(CLUSTER_ROLE, "forsaken")])).await;
    hub.until_condition(PLACEMENT, "forsaken", "Applied=True").await;
    hub.set_state("forsaken", "Leave").await;

    let report = "the Work has gone from the hub, and these are kept: ClusterRole forsaken";
    assert_has(&b.until_event_saying("default", "forsaken", "WorkGone", report).await, json!({"type": "Warning"}));
    assert_contains(b.wasmfleet(&["status"]).await.unwrap(), report);
    b.annotate(APPLIED_WORK, "forsaken", PRUNE, "true").await;
    b.until_gone(CLUSTER_ROLE, "forsaken").await;
    b.until_gone(APPLIED_WORK, "forsaken").await;
}
