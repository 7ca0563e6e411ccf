//! Which objects and which members a placement gets, as both come and go.

use serde_json::{Value, json};

use crate::support::fleet::{Exclusive, Fleet, by_label, by_name, in_member_namespace, job, labelled};
use crate::support::kube::*;
use crate::support::{assert_has, until};

#[tokio::test]
async fn what_every_cluster_makes_for_itself_stays_behind_and_what_the_hub_allocated_is_cleaned_off() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    hub.namespace("cleaned").await;
    hub.place_namespace("cleaned", &["a"]).await;
    let uid = a.uid(NAMESPACE, "cleaned").await;

    let service = |spec: Value| json!({"spec": {"selector": {"a": "b"}, "ports": [{"port": 80}], "clusterIP": spec["clusterIP"], "type": spec["type"]}});
    let mut manual = job("cleaned/manual", "job:1");
    let labels = json!({"controller-uid": "chosen"});
    (manual["spec"]["manualSelector"], manual["spec"]["selector"], manual["spec"]["template"]["metadata"]) =
        (json!(true), json!({"matchLabels": labels}), json!({"labels": labels}));
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "robot"}}});
    for (kind, name, body) in [
        (Kind("coordination.k8s.io/v1", "Lease", "leases"), "lease", json!({})),
        (EVENT, "event", json!({"involvedObject": {"namespace": "cleaned"}})),
        (SERVICE_ACCOUNT, "robot", json!({})),
        (SECRET, "token", token),
        (SERVICE, "headless", service(json!({"clusterIP": "None"}))),
        (SERVICE, "web", service(json!({"type": "NodePort"}))),
        (JOB, "manual", manual),
        (JOB, "plain", job("cleaned/plain", "job:1")),
    ] {
        hub.create(kind, &format!("cleaned/{name}"), body).await;
    }
    until("the hub's slices", async || hub.list(SLICE, Some("cleaned")).await.len(), |slices| *slices == 2).await;
    hub.create(CONFIG_MAP, "cleaned/held", json!({"metadata": {"finalizers": ["tests/hub-only"]}})).await;
    let expected = [
        "Namespace/cleaned",
        "ServiceAccount/robot",
        "Secret/token",
        "ConfigMap/held",
        "Service/headless",
        "Service/web",
        "Job/manual",
        "Job/plain",
    ];
    let work = hub.until_manifests("a", "cleaned", &expected).await;
    let generated = json!({"selector": {"matchLabels": {"batch.kubernetes.io/controller-uid": null}}, "template": {"metadata": {"labels": {"controller-uid": null}}}});
    let manifests = json!([{}, {}, {"data": null}, {"metadata": {"finalizers": ["tests/hub-only"]}}, {"spec": {"clusterIP": "None"}}, {"spec": {"clusterIP": null, "ports": [{"nodePort": null}]}}, {"spec": {"selector": {"matchLabels": labels}}}, {"spec": generated}]);
    assert_has(&work["spec"]["workload"]["manifests"], manifests);
    hub.until_condition(WORK, "fleet-member-a/cleaned", "Applied=True").await;

    let (web, plain) = (a.get(SERVICE, "cleaned/web").await, a.get(JOB, "cleaned/plain").await);
    assert!(!plain.to_string().contains(&hub.uid(JOB, "cleaned/plain").await));
    assert_eq!(a.get(SERVICE, "cleaned/headless").await["spec"]["clusterIP"], "None");
    hub.patch(SERVICE, "cleaned/web", json!({"spec": {"selector": {"a": "c"}}})).await;
    a.until(
        SERVICE,
        "cleaned/web",
        json!({"spec": {"selector": {"a": "c"}, "clusterIP": web["spec"]["clusterIP"], "ports": web["spec"]["ports"]}}),
    )
    .await;

    // While it terminates on the hub it stays placed, and the hub's finalizer never holds it on the member.
    hub.delete(CONFIG_MAP, "cleaned/held").await;
    hub.patch(CONFIG_MAP, "cleaned/held", json!({"data": {"v": "terminating"}})).await;
    a.until(CONFIG_MAP, "cleaned/held", json!({"data": {"v": "terminating"}, "metadata": {"finalizers": null}})).await;
    hub.patch(CONFIG_MAP, "cleaned/held", json!({"metadata": {"finalizers": null}})).await;
    a.until_gone(CONFIG_MAP, "cleaned/held").await;
    assert_eq!(a.uid(NAMESPACE, "cleaned").await, uid);
    let token = async |cluster: &Kube| {
        let issued = async || cluster.get(SECRET, "cleaned/token").await["data"]["token"].take();
        until("a token", issued, Value::is_string).await
    };
    assert_ne!(token(&a).await, token(&hub).await);
}

#[tokio::test]
async fn labelled_namespaces_and_roles_come_change_and_go_in_every_placement_that_selects_them() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.silent_member("tidal").await;
    hub.create(CLUSTER_ROLE, "tidal", labelled("tidal")).await;
    hub.place("tidal", &["tidal"], json!([by_name(CLUSTER_ROLE, "tidal"), by_label(NAMESPACE, "tidal")])).await;
    hub.place("tidal-roles", &["tidal"], json!([by_label(CLUSTER_ROLE, "tidal")])).await;
    hub.create(NAMESPACE, "tidal", labelled("tidal")).await;
    hub.create(SECRET, "tidal/s", json!({})).await;
    hub.until_manifests("tidal", "tidal", &["Namespace/tidal", "Secret/s", "ClusterRole/tidal"]).await;
    hub.delete(NAMESPACE, "tidal").await;
    hub.until_manifests("tidal", "tidal", &["ClusterRole/tidal"]).await;

    let changed = json!({"metadata": {"annotations": {"changed": "yes"}}});
    hub.patch(CLUSTER_ROLE, "tidal", changed.clone()).await;
    for name in ["tidal", "tidal-roles"] {
        hub.until(WORK, &in_member_namespace("tidal", name), json!({"spec": {"workload": {"manifests": [changed]}}}))
            .await;
        hub.until_condition(PLACEMENT, name, "Applied=Unknown").await;
    }
    hub.create(CLUSTER_ROLE, "tidal-2", labelled("tidal")).await;
    hub.until_manifests("tidal", "tidal-roles", &["ClusterRole/tidal", "ClusterRole/tidal-2"]).await;
    hub.delete(CLUSTER_ROLE, "tidal").await;
    hub.patch(CLUSTER_ROLE, "tidal-2", labelled("other")).await;
    for name in ["tidal", "tidal-roles"] {
        assert_is_empty(&hub, name, "tidal").await;
        hub.until_condition(PLACEMENT, name, "Applied=Unknown/ApplyPending").await;
    }
}

async fn assert_is_empty(hub: &Kube, name: &str, member: &str) {
    let placement = hub.until_message(PLACEMENT, name, "Scheduled=False/ScheduleFailed", "matches the").await;
    assert_has(&placement["status"], json!({"targetClusters": null, "selectedResources": null}));
    assert!(hub.get(WORK, &in_member_namespace(member, name)).await.is_null());
}

#[tokio::test]
async fn a_member_has_its_work_exactly_while_it_is_chosen_and_joined() {
    let Fleet { hub, .. } = Fleet::shared().await;
    let (early, late) = ("chosen-early", "chosen-late");
    hub.silent_member(early).await;
    hub.create_member(late, "Join").await;
    hub.create(CLUSTER_ROLE, "chosen", json!({})).await;
    let selectors = json!([by_name(CLUSTER_ROLE, "chosen")]);
    hub.place("by-names", &["nobody"], selectors.clone()).await;
    let terms = json!([{"labelSelector": {"matchLabels": {"test": "chosen"}}}]);
    hub.create(PLACEMENT, "by-labels", json!({"spec": {"resourceSelectors": selectors, "policy": {"affinity": {"clusterAffinity": {"clusterSelectorTerms": terms}}}}})).await;
    let until_targets = async |targets: &[&str]| {
        for name in ["by-names", "by-labels"] {
            match targets {
                [] => assert_is_empty(&hub, name, late).await,
                _ => drop(hub.until(PLACEMENT, name, json!({"status": {"targetClusters": targets}})).await),
            }
            for member in [early, late] {
                hub.until(
                    WORK,
                    &in_member_namespace(member, name),
                    if targets.contains(&member) { json!({}) } else { Value::Null },
                )
                .await;
            }
        }
    };
    until_targets(&[]).await;
    hub.patch(PLACEMENT, "by-names", json!({"spec": {"policy": {"clusterNames": [early, late, early]}}})).await;
    for member in [early, late] {
        hub.patch(MEMBER, member, labelled("chosen")).await;
    }
    until_targets(&[early]).await;
    for (member, joined, targets) in
        [(late, "True", &[early, late][..]), (early, "False", &[late]), (late, "False", &[])]
    {
        hub.report_agents(member, &[("MemberAgent", joined)]).await;
        until_targets(targets).await;
    }
}

#[tokio::test]
async fn a_kind_that_comes_at_run_time_fails_alone_until_its_crd_is_placed_too_and_can_go_again() {
    const WIDGET: Kind = Kind("late.test/v1", "Widget", "widgets");
    let fleet = Fleet::shared().await;
    let Fleet { hub, a, b, .. } = &fleet;
    hub.namespace("late-kind").await;
    hub.place_namespace("late-kind", &["a"]).await;
    hub.create_crd(&widget_crd("late.test", &[])).await;
    hub.create(WIDGET, "late-kind/w", json!({})).await;
    let failed = hub
        .until_message(
            PLACEMENT,
            "late-kind",
            "Applied=False/ApplyFailed",
            "On a, Widget late-kind/w: the local cluster does not serve",
        )
        .await;
    assert_has(&failed["status"]["failedPlacements"], json!([{"clusterName": "a", "kind": "Widget", "name": "w"}]));
    let status = crate::support::host::wasmfleet(&["status", "--kubeconfig", &hub.kubeconfig]).await.unwrap();
    for part in ["MEMBER ", "HEARTBEAT", "PLACEMENT ", "late-kind: failed on a: Widget late-kind/w"] {
        crate::support::assert_contains(&status, part);
    }

    let selectors = json!([by_name(NAMESPACE, "late-kind"), by_name(CRD, "widgets.late.test")]);
    hub.patch(PLACEMENT, "late-kind", json!({"spec": {"resourceSelectors": selectors}})).await;
    assert!(hub.until_condition(PLACEMENT, "late-kind", "Applied=True").await["status"]["failedPlacements"].is_null());
    hub.patch(PLACEMENT, "late-kind", json!({"spec": {"policy": {"clusterNames": ["a", "latecomer"]}}})).await;
    hub.until_condition(PLACEMENT, "late-kind", "Applied=True").await;
    // It joins only now, on b's plane.
    let _latecomer = fleet.add_member("latecomer").await;
    b.until(WIDGET, "late-kind/w", json!({})).await;

    hub.delete(CRD, "widgets.late.test").await;
    hub.until_manifests("a", "late-kind", &["Namespace/late-kind"]).await;
    a.until_gone(CRD, "widgets.late.test").await;
    hub.until_condition(PLACEMENT, "late-kind", "Applied=True").await;
}

#[tokio::test]
async fn a_selection_too_large_for_one_work_or_for_its_status_names_the_size_and_leaves_what_was_placed() {
    let fleet = Exclusive::new("oversized").await;
    let Exclusive { hub, member, .. } = &fleet;
    let put = async |name: &str, bytes: usize| {
        hub.put(CONFIG_MAP, &format!("oversized/{name}"), json!({"data": {"v": "x".repeat(bytes)}})).await
    };
    hub.namespace("oversized").await;
    put("0", 700 << 10).await;
    put("1", 700 << 10).await;
    hub.place_namespace("oversized", &["solo"]).await;
    let uid = member.uid(CONFIG_MAP, "oversized/0").await;
    let writes = || hub.audit().iter().filter(|line| *line == "patch works fleet-member-solo/oversized").count();
    let before = writes();

    put("2", 130 << 10).await;
    hub.until_message(PLACEMENT, "oversized", "Scheduled=False/ScheduleFailed", "its 4 objects have a size of 15")
        .await;
    for name in ["2", "3", "4"] {
        put(name, 700 << 10).await;
    }
    hub.until_message(PLACEMENT, "oversized", "Scheduled=False", "size of 35").await;
    assert_eq!(writes(), before);
    for name in ["4", "3", "2"] {
        hub.delete(CONFIG_MAP, &format!("oversized/{name}")).await;
    }
    hub.until_condition(PLACEMENT, "oversized", "Scheduled=True").await;
    assert_eq!(member.uid(CONFIG_MAP, "oversized/0").await, uid);
}

#[tokio::test]
async fn the_longest_names_are_placed_apart_or_refused_with_the_reason() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let long = |length: usize, last: char| format!("{}{last}", "n".repeat(length - 1));
    for last in ['a', 'b'] {
        hub.create(CLUSTER_ROLE, &long(253, last), json!({})).await;
        let selectors = json!([by_name(CLUSTER_ROLE, &long(253, last))]);
        hub.place(&long(63, last), &["a"], selectors.clone()).await;
        hub.place(&long(253, last), &["a"], selectors).await;
        hub.until_condition(PLACEMENT, &long(63, last), "Applied=True").await;
        a.until(CLUSTER_ROLE, &long(253, last), json!({"metadata": {"ownerReferences": [{"name": long(63, last)}]}}))
            .await;
        hub.until_message(PLACEMENT, &long(253, last), "Scheduled=False", "63 characters at most").await;
    }
    hub.create_member(&long(60, 'm'), "Join").await;
    hub.until_message(MEMBER, &long(60, 'm'), "ReadyToJoin=False", "1 to 50").await;
}

#[tokio::test]
async fn an_edited_or_deleted_work_is_repaired_but_not_while_its_placement_or_member_is_going() {
    let Fleet { hub, .. } = Fleet::shared().await;
    let (key, hold) = ("fleet-member-mended/mended", json!({"metadata": {"finalizers": ["tests/held"]}}));
    hub.silent_member("mended").await;
    hub.create(CLUSTER_ROLE, "mended", json!({})).await;
    hub.place("mended", &["mended"], json!([by_name(CLUSTER_ROLE, "mended")])).await;
    let work = hub.until(WORK, key, json!({})).await;
    let sound = json!({"spec": work["spec"], "metadata": {"labels": work["metadata"]["labels"], "ownerReferences": work["metadata"]["ownerReferences"]}});
    for edit in [work_of(&[]), json!({"metadata": {"labels": null}}), json!({"metadata": {"ownerReferences": null}})] {
        hub.patch(WORK, key, edit).await;
        hub.until(WORK, key, sound.clone()).await;
    }
    hub.delete(WORK, key).await;
    hub.until(WORK, key, sound).await;

    let creations = || hub.audit().iter().filter(|line| *line == "create works fleet-member-mended").count();
    let before = creations();
    hub.patch(PLACEMENT, "mended", hold.clone()).await;
    hub.delete_in("Foreground", PLACEMENT, "mended").await;
    hub.until(PLACEMENT, "mended", hold.clone()).await;
    hub.patch(MEMBER, "mended", hold).await;
    hub.delete(MEMBER, "mended").await;
    hub.place("too-late", &["mended", "a"], json!([by_name(CLUSTER_ROLE, "mended")])).await;
    hub.until(PLACEMENT, "too-late", json!({"status": {"targetClusters": ["a"]}})).await;
    assert_eq!((creations(), hub.get(WORK, key).await), (before, Value::Null));
}

#[tokio::test]
async fn the_settings_skip_kinds_and_namespaces_and_warn_where_kubefleet_skips_more() {
    let fleet = Exclusive::new("settings").await;
    let hub = &fleet.hub;
    let mut namesake = widget_crd("namesake.test", &[]);
    (namesake["metadata"]["name"], namesake["spec"]["names"]) =
        (json!("secrets.namesake.test"), json!({"kind": "Secret", "plural": "secrets"}));
    hub.create_crd(&namesake).await;
    hub.namespace("settings").await;
    for kind in [SECRET, CONFIG_MAP, ROLE, Kind("namesake.test/v1", "Secret", "secrets")] {
        hub.create(kind, "settings/x", json!({})).await;
    }
    let configure = async |config: Value| {
        hub.kubectl(&[
            "patch",
            "module",
            "work-propagation",
            "--type=json",
            "-p",
            &json!([{"op": "add", "path": "/spec/config", "value": config}]).to_string(),
        ])
        .await;
        hub.until_condition(MODULE, "work-propagation", "Ready=True").await;
    };
    configure(json!({"skippedPropagatingAPIs": "namesake.test;v1/ConfigMap"})).await;
    hub.place_namespace("settings", &["solo"]).await;
    hub.until_manifests("solo", "settings", &["Namespace/settings", "Secret/x", "Role/x"]).await;
    fleet.hub_host.until_logged("the core kind Secret is placed").await;
    configure(json!({"allowedPropagatingAPIs": ["v1/Namespace,ConfigMap"]})).await;
    hub.until_manifests("solo", "settings", &["Namespace/settings", "ConfigMap/x"]).await;
    configure(json!({"skippedPropagatingNamespaces": "other,settings"})).await;
    hub.until_message(PLACEMENT, "settings", "Scheduled=False", "namespace settings is reserved").await;
    hub.patch(MODULE, "work-propagation", json!({"spec": {"probation": {"period": "1ms"}}})).await;
    hub.until_condition(MODULE, "work-propagation", "Proven=True").await;
    hub.delete(CRD, "secrets.namesake.test").await;
    configure(json!({})).await;
}
