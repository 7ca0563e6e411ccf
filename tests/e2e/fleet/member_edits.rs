//! The hub's change arrives, whatever the member has done to the object, and also if no patch can bring it.

use serde_json::{Value, json};

use crate::support::admission::rule;
use crate::support::application::claim;
use crate::support::fleet::{Exclusive, Fleet, deployment, job};
use crate::support::kube::*;
use crate::support::{assert_has, until};

#[tokio::test]
async fn what_was_made_anew_on_the_hub_and_cannot_be_patched_is_made_anew_unless_it_is_data() {
    let mut fleet = Exclusive::new("anew").await;
    let (hub, member) = (fleet.hub.clone(), fleet.member.clone());
    let objects = |first: bool| {
        let mut data = claim();
        data["spec"]["accessModes"] = json!([if first { "ReadWriteOnce" } else { "ReadWriteMany" }]);
        [
            (
                ROLE_BINDING,
                "anew/team",
                json!({"roleRef": {"kind": "ClusterRole", "name": if first { "admin" } else { "view" }}}),
            ),
            (JOB, "anew/migrate", job("anew/migrate", if first { "job:1" } else { "job:2" })),
            (SECRET, "anew/frozen", json!({"immutable": true, "data": {"k": if first { "AAAA" } else { "BBBB" }}})),
            (SERVICE, "anew/web", json!({"spec": {"clusterIP": first.then_some("None"), "ports": [{"port": 80}]}})),
            (CONFIG_MAP, "anew/patchable", json!({"data": {"first": first.to_string()}})),
            (CLAIM, "anew/data", data),
        ]
    };
    hub.namespace("anew").await;
    for (kind, key, body) in objects(true) {
        hub.create(kind, key, body).await;
    }
    hub.place_namespace("anew", &["solo"]).await;
    let uids = async || [member.uid(CONFIG_MAP, "anew/patchable").await, member.uid(CLAIM, "anew/data").await];
    let before = uids().await;

    fleet.member_host.stop().await;
    for (kind, key, body) in objects(false) {
        hub.delete(kind, key).await;
        hub.until_gone(kind, key).await;
        hub.create(kind, key, body).await;
    }
    let work = async || hub.get(WORK, "fleet-member-solo/anew").await["spec"].to_string();
    until("the Work", work, |spec| {
        ["view", "job:2", "BBBB", "Service", "false", "ReadWriteMany"].iter().all(|part| spec.contains(part))
    })
    .await;
    fleet.start_member().await;

    for (kind, key, body) in objects(false).into_iter().filter(|(kind, ..)| ![SERVICE.1, CLAIM.1].contains(&kind.1)) {
        member.until(kind, key, body).await;
    }
    let address = async || member.get(SERVICE, "anew/web").await["spec"]["clusterIP"].take();
    until("an address", address, |address| address.is_string() && address != "None").await;
    hub.until(PLACEMENT, "anew", json!({"status": {"failedPlacements": [{"kind": CLAIM.1}]}})).await;
    assert_eq!(uids().await, before);
}

#[tokio::test]
async fn a_members_edit_that_conflicts_with_a_manifest_gives_way_and_its_other_edits_stay() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("conflicting").await;
    hub.create(SERVICE, "conflicting/web", crate::support::mesh::service()).await;
    let mut web = deployment("conflicting/web");
    let variable = json!({"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([variable]);
    hub.create(DEPLOYMENT, "conflicting/web", web).await;
    hub.until(DEPLOYMENT, "conflicting/web", json!({"status": {"observedGeneration": 1}})).await;
    hub.place_namespace("conflicting", &["a"]).await;

    a.patch(
        SERVICE,
        "conflicting/web",
        json!({"spec": {"ports": [{"name": "http", "port": 83}, {"name": "theirs", "port": 84}]}}),
    )
    .await;
    a.kubectl(&["set", "env", "deployment/web", "-n", "conflicting", "NODE=fixed", "THEIRS=1"]).await;
    hub.patch(SERVICE, "conflicting/web", json!({"spec": {"selector": {"a": "b"}}})).await;
    hub.patch(DEPLOYMENT, "conflicting/web", json!({"spec": {"minReadySeconds": 7}})).await;

    let service = a.until(SERVICE, "conflicting/web", json!({"spec": {"selector": {"a": "b"}}})).await;
    let mut ports: Vec<_> =
        crate::support::items(&service["spec"]["ports"]).iter().map(|port| port["port"].as_u64().unwrap()).collect();
    ports.sort_unstable();
    assert_eq!(ports, [80, 84]);
    let web = a.until(DEPLOYMENT, "conflicting/web", json!({"spec": {"minReadySeconds": 7}})).await;
    assert_has(&web["spec"]["template"]["spec"]["containers"][0]["env"], json!([variable, {"name": "THEIRS"}]));
}

#[tokio::test]
async fn a_field_that_a_members_webhook_changed_for_good_blocks_no_later_change() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let mirrored =
        json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "mirror/job:1"}]);
    let is_mirrored = json!({"spec": {"template": {"spec": {"containers": [{"image": "mirror/job:1"}]}}}});
    a.namespace("mirrored").await;
    let _webhook = a.add_webhook("mirrored", rule(JOB, &["CREATE"]), Some(mirrored)).await;
    a.until_admitted(JOB, "mirrored/job", job("mirrored/job", "job:1"), is_mirrored.clone()).await;

    let mut manifest = job("mirrored/job", "job:1");
    hub.apply("mirrored", json!([manifest])).await;
    let uid = a.uid(JOB, "mirrored/job").await;
    manifest["spec"]["suspend"] = json!(true);
    hub.apply("mirrored", json!([manifest])).await;
    let updated = a.get(JOB, "mirrored/job").await;
    assert_has(&updated, json!({"metadata": {"uid": uid}, "spec": {"suspend": true}}));
    assert_has(&updated, is_mirrored);
    a.remove_webhook("mirrored").await;
}

#[tokio::test]
async fn an_edit_that_depends_on_what_the_hub_removes_gives_way() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let with = |volumes: Value| {
        let mut web = deployment("default/dependent");
        web["spec"]["template"]["spec"]["volumes"] = volumes;
        json!([web])
    };
    hub.apply("dependent", with(json!([{"name": "cache", "emptyDir": {}}]))).await;
    let mounts = json!([{"name": "app", "image": "app:1", "volumeMounts": [{"name": "cache", "mountPath": "/cache"}]}]);
    a.patch(DEPLOYMENT, "default/dependent", json!({"spec": {"template": {"spec": {"containers": mounts}}}})).await;
    hub.apply("dependent", with(json!([]))).await;
    let pod = json!({"volumes": null, "containers": [{"volumeMounts": null}]});
    assert_has(&a.get(DEPLOYMENT, "default/dependent").await["spec"]["template"]["spec"], pod);
}
