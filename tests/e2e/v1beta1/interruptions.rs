//! One story, told three times: undisturbed, with the reply to each write lost, and with a kill after each write.
//!
//! A reconcile has no past, so interrupting every write of one run tries each of them as a place to start over from.

use std::sync::Arc;
use std::time::Duration;

use super::overriding::adding;
use super::prelude::*;
use super::staging::stage;
use crate::support::host::Host;
use crate::support::steady::steady;
use crate::support::tripwire::Tripwire;
use crate::support::v1beta1::{
    CLUSTER_REQUEST, CLUSTER_RUN, CLUSTER_STRATEGY, EVICTION, OVERRIDE_SNAPSHOT, POLICY_SNAPSHOT,
};

const NAME: &str = "story";

/// All that the controllers have made, without what differs between two runs.
async fn state(hub: &Kube, member: &Kube) -> Value {
    let mut all = Vec::new();
    let on_hub =
        [MEMBER, PLACEMENT, POLICY_SNAPSHOT, SNAPSHOT, OVERRIDE_SNAPSHOT, CLUSTER_RUN, CLUSTER_REQUEST, BINDING, WORK]
            .map(|kind| (hub, kind));
    for (cluster, kind) in on_hub.into_iter().chain([APPLIED_WORK, CONFIG_MAP].map(|kind| (member, kind))) {
        for mut object in cluster.list(kind, None).await {
            let name = key_of(&object);
            if (name.contains(NAME) && !name.ends_with(".crt")) || kind.1 == MEMBER.1 {
                if kind.1 == MEMBER.1 {
                    object = json!([object["metadata"]["labels"], verdicts(&object["status"])]);
                }
                all.push(steady(&object));
            }
        }
    }
    let mut state = json!(all).to_string();
    for binding in hub.list(BINDING, None).await {
        state = state.replace(&key_of(&binding), "(the binding)");
    }
    for run in hub.list(CLUSTER_RUN, None).await {
        state = state.replace(text(&run["metadata"]["uid"]), "(the run)");
    }
    serde_json::from_str(&state).unwrap()
}

/// With `expected`, each chapter waits for that state. Otherwise it returns the states.
async fn tell(hub: &Kube, member: &Kube, expected: Option<&[Value]>) -> Vec<Value> {
    let mut states = Vec::new();
    let mut end_chapter = async || {
        let reached = match expected {
            Some(expected) => {
                until("the same state", async || state(hub, member).await, |state| *state == expected[states.len()])
                    .await
            }
            None => state(hub, member).await,
        };
        states.push(reached);
    };
    join(hub, member, "solo").await;
    hub.until_condition(MEMBER, "solo", "Joined=True").await;
    let placement = Placement::new(hub, Scope::Cluster, NAME).await;
    placement.put("kept", "1").await;
    placement.put("dropped", "1").await;
    hub.create(
        ENVELOPE,
        &placement.inside("e"),
        json!({"data": {"c": CONFIG_MAP.object(&placement.inside("wrapped"), json!({}))}}),
    )
    .await;
    placement.create(json!({"policy": {"placementType": "PickAll"}, "revisionHistoryLimit": 1})).await;
    placement.until_complete(0).await;
    end_chapter().await;

    placement.edit(json!({"policy": {"tolerations": [{"operator": "Exists"}]}})).await;
    placement.until_complete(0).await;
    end_chapter().await;

    placement.put("kept", "2").await;
    placement.until_complete(1).await;
    hub.delete(CONFIG_MAP, &placement.inside("dropped")).await;
    placement.until_complete(2).await;
    end_chapter().await;

    placement.put_override(CONFIG_MAP, "kept", &[adding(&[], "/data/v", json!("3"))]).await;
    member.until(CONFIG_MAP, &placement.inside("kept"), json!({"data": {"v": "3"}})).await;
    placement.until_complete(2).await;
    end_chapter().await;

    placement.edit(json!({"strategy": {"type": "External"}})).await;
    hub.create(EVICTION, NAME, json!({"spec": {"placementName": NAME, "clusterName": "solo"}})).await;
    hub.until_condition(EVICTION, NAME, "Executed=True").await;
    member.until_gone(NAMESPACE, NAME).await;
    placement.put("kept", "4").await;
    let run = placement
        .run("run", json!([stage("one", &["solo"], json!({"beforeStageTasks": [{"type": "Approval"}]}))]), json!({}))
        .await;
    run.until("Progressing=False/UpdateRunWaiting", "").await;
    run.approve("-before-one").await.unwrap();
    run.until("Succeeded=True", "").await;
    placement.until_complete(3).await;
    end_chapter().await;

    run.delete().await;
    hub.delete(CLUSTER_STRATEGY, "story-run").await;
    hub.delete(EVICTION, NAME).await;
    placement.delete().await;
    hub.delete(NAMESPACE, NAME).await;
    for (cluster, kind) in [(hub, PLACEMENT), (hub, NAMESPACE), (member, NAMESPACE)] {
        cluster.until_gone(kind, NAME).await;
    }
    until("the Works to go", async || placement.works("solo").await, Vec::is_empty).await;
    member.until_gone(APPLIED_WORK, "story-work").await;
    hub.delete(MEMBER, "solo").await;
    hub.until_gone(MEMBER, "solo").await;
    end_chapter().await;
    states
}

pub async fn replace_when_tripped(wire: &Tripwire, host: &mut Host, start: impl Fn() -> Host) {
    let mut polls = tokio::time::interval(Duration::from_millis(10));
    loop {
        polls.tick().await;
        if wire.has_tripped() {
            host.kill();
            *host = start();
            // Meanwhile the proxies turn away what the dead host had queued, which would skip a place to start from.
            while host.probe("/healthz").await.0 == 0 {
                polls.tick().await;
            }
            wire.replaced();
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "slow: it repeats a long story for each kind of interruption"]
async fn joining_placing_changing_deleting_and_leaving_end_the_same_when_every_write_is_interrupted() {
    let mut fleet = Solo::new(NAME).await;
    fleet.hub.delete(MEMBER, "solo").await;
    fleet.hub.until_gone(MEMBER, "solo").await;
    let undisturbed = tell(&fleet.hub, &fleet.member, None).await;
    for is_fatal in [false, true] {
        let wires = [(); 2].map(|()| Arc::new(Tripwire::new(is_fatal)));
        fleet.proxy.lay(wires[0].clone());
        fleet.member_proxy.lay(wires[1].clone());
        fleet.to_hub.lay(wires[1].clone());
        let Solo { hub, member, hub_host, member_host: own_host, proxy, member_proxy, to_hub, .. } = &mut fleet;
        tokio::select! {
            _ = tell(hub, member, Some(&undisturbed)) => {}
            () = replace_when_tripped(&wires[0], hub_host, || Host::start("v1beta1-story", &proxy.kubeconfig, &HUB_FLAGS)) => {}
            () = replace_when_tripped(&wires[1], own_host, || member_host("solo", &member_proxy.kubeconfig, &to_hub.kubeconfig)) => {}
        }
        let (on_hub, on_member) = (wires[0].take_interrupted().await, wires[1].take_interrupted().await);
        println!("{} writes interrupted", on_hub.0 + on_member.0);
        let writes = [
            "POST roles",
            "PUT internalmemberclusters/status",
            "POST clusterresourcesnapshots",
            "DELETE clusterschedulingpolicysnapshots",
            "POST clusterresourcebindings",
            "PUT clusterresourcebindings/status",
            "POST resourceoverridesnapshots",
            "DELETE clusterresourcebindings",
            "POST clusterapprovalrequests",
            "PUT clusterstagedupdateruns/status",
            "POST works",
            "PATCH configmaps",
            "DELETE appliedworks",
        ];
        let missed: Vec<_> =
            writes.iter().filter(|write| !on_hub.1.contains(**write) && !on_member.1.contains(**write)).collect();
        assert!(missed.is_empty(), "{missed:?} are not among {on_hub:?} and {on_member:?}");
    }
}
