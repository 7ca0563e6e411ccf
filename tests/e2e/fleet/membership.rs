//! Joining, reporting, leaving and deleting members.

use serde_json::{Value, json};

use crate::support::fleet::{Fleet, in_member_namespace};
use crate::support::host::{file, wasmfleet};
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{assert_contains, assert_has, condition, host, items, scratch, seconds, tools, until};

const AGENT: &str = "MemberAgent";

#[tokio::test]
async fn a_new_member_gets_its_namespace_role_binding_and_record() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.create_member("fresh", "Join").await;
    let member = hub.until_condition(MEMBER, "fresh", "ReadyToJoin=True/MemberClusterReadyToJoin").await;
    assert_eq!(member["metadata"]["finalizers"], json!(["work.fleet.azure.com/membercluster-finalizer"]));

    let owner = json!({"apiVersion": MEMBER.0, "kind": "MemberCluster", "name": "fresh", "uid": member["metadata"]["uid"], "controller": true});
    let all = |group: &str| json!({"apiGroups": [group], "resources": ["*"], "verbs": ["*"]});
    let events = json!({"apiGroups": [""], "resources": ["events"], "verbs": ["get", "list", "update", "patch", "watch", "create"]});
    let rules =
        json!([all("fleet.azure.com"), events, all("networking.fleet.azure.com"), all("multicluster.x-k8s.io")]);
    let binding = json!({"roleRef": {"kind": "Role", "name": "fleet-role-fresh"}, "subjects": [{"kind": "User", "name": "fresh"}]});
    for (kind, key, content) in [
        (
            NAMESPACE,
            "fleet-member-fresh",
            json!({"metadata": {"labels": {"kubernetes-fleet.io/is-fleet-resource": "true"}}}),
        ),
        (ROLE, "fleet-member-fresh/fleet-role-fresh", json!({"rules": rules})),
        (ROLE_BINDING, "fleet-member-fresh/fleet-rolebinding-fresh", binding),
        (INTERNAL_MEMBER, "fleet-member-fresh/fresh", json!({"spec": {"state": "Join", "heartbeatPeriodSeconds": 60}})),
    ] {
        let object = hub.get(kind, key).await;
        assert_has(&object, content);
        assert_eq!(object["metadata"]["ownerReferences"], json!([owner]));
        assert_eq!(object["metadata"]["managedFields"][0]["manager"], "member-cluster-controller");
        let event = hub.until_event("default", "fresh", &format!("{}Created", kind.1)).await;
        assert_has(&event, json!({"type": "Normal", "source": {"component": "mcv1alpha1"}}));
    }
}

#[tokio::test]
async fn the_hub_mirrors_a_members_report_through_joining_and_leaving() {
    let Fleet { hub, hub_host, .. } = Fleet::shared().await;
    let key = in_member_namespace("mirror", "mirror");
    hub.create_member("mirror", "Join").await;
    let agents = hub.report_agents("mirror", &[(AGENT, "True"), ("SomeOtherAgent", "False")]).await;
    let usage = json!({"capacity": {"cpu": 4, "memory": "1.5Gi"}, "observationTime": "2026-01-01T00:00:00Z"});
    hub.patch_status(INTERNAL_MEMBER, &key, json!({"resourceUsage": usage})).await;
    hub.until(MEMBER, "mirror", json!({"status": {"resourceUsage": usage, "agentStatus": agents}})).await;
    hub.until_condition(MEMBER, "mirror", "Joined=True/MemberClusterJoined").await;

    hub.set_state("mirror", "Leave").await;
    hub.until(INTERNAL_MEMBER, &key, json!({"spec": {"state": "Leave"}})).await;
    hub.report_agents("mirror", &[(AGENT, "False")]).await;
    hub.until_condition(MEMBER, "mirror", "Joined=False/MemberClusterLeft").await;
    hub.until_condition(MEMBER, "mirror", "ReadyToJoin=False/MemberClusterNotReadyToJoin").await;
    hub.until_event("default", "mirror", "MemberClusterLeft").await;
    assert!(hub_host.metric("leave_result_counter", "success").await >= Some(1.0));
}

#[tokio::test]
async fn a_members_namespace_label_role_and_binding_are_repaired() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.silent_member("repaired").await;
    let label = |value| json!({"metadata": {"labels": {"kubernetes-fleet.io/is-fleet-resource": value}}});
    hub.patch(NAMESPACE, "fleet-member-repaired", label(Value::Null)).await;
    hub.until(NAMESPACE, "fleet-member-repaired", label(json!("true"))).await;

    let (role, binding) =
        ("fleet-member-repaired/fleet-role-repaired", "fleet-member-repaired/fleet-rolebinding-repaired");
    let rules = hub.get(ROLE, role).await["rules"].clone();
    hub.patch(ROLE, role, json!({"rules": []})).await;
    hub.until(ROLE, role, json!({"rules": rules})).await;

    let foreign = json!({"labels": {"theirs": "kept"}});
    hub.patch(ROLE_BINDING, binding, json!({"metadata": foreign, "subjects": []})).await;
    hub.until(ROLE_BINDING, binding, json!({"metadata": foreign, "subjects": [{"name": "repaired"}]})).await;

    // The roleRef cannot be patched, so the test makes the wrong one under the name of a member that is yet to come.
    let (binding, role) =
        ("fleet-member-rebound/fleet-rolebinding-rebound", |name| json!({"kind": "Role", "name": name}));
    hub.namespace("fleet-member-rebound").await;
    hub.create(ROLE_BINDING, binding, json!({"metadata": foreign, "roleRef": role("another")})).await;
    hub.silent_member("rebound").await;
    assert_has(
        &hub.get(ROLE_BINDING, binding).await,
        json!({"metadata": foreign, "roleRef": role("fleet-role-rebound")}),
    );
    assert!(!hub.audit().contains(&format!("update rolebindings {binding}")));
}

#[tokio::test]
async fn with_networking_a_member_joins_and_leaves_only_with_all_three_agents() {
    let stage = Stage::empty("networking", &[]).await;
    let described = host::wasmfleet(&["inspect", "member-cluster", "-o", "json"]).await.unwrap();
    let permissions = &serde_json::from_str::<Value>(&described).unwrap()["description"]["permissions"];
    let spec = json!({"source": {"builtin": "member-cluster"}, "config": {"networkingAgentsEnabled": true}, "permissions": permissions});
    stage.add_module("networking", spec).await;
    stage.until_module("Synced=True", "").await;

    let hub = &stage.kube;
    hub.create_member("net", "Join").await;
    let expect = async |reports: &[&str], joined: &str, ready: &str| {
        let agents: Vec<_> = [AGENT, "MultiClusterServiceAgent", "ServiceExportImportAgent"]
            .into_iter()
            .zip(reports.iter().copied())
            .collect();
        let entries = hub.report_agents("net", &agents).await;
        let status = &hub.until(MEMBER, "net", json!({"status": {"agentStatus": entries}})).await["status"];
        assert_eq!(
            [&condition(status, "Joined")["status"], &condition(status, "ReadyToJoin")["status"]],
            [joined, ready],
            "{reports:?}"
        );
    };
    expect(&["True"], "Unknown", "True").await;
    expect(&["True", "True"], "Unknown", "True").await;
    expect(&["True", "True", "Unknown"], "Unknown", "True").await;
    expect(&["True", "True", "True"], "True", "True").await;

    hub.set_state("net", "Leave").await;
    hub.until(INTERNAL_MEMBER, "fleet-member-net/net", json!({"spec": {"state": "Leave"}})).await;
    expect(&["False", "False", "True"], "Unknown", "True").await;
    expect(&["False", "False", "False"], "False", "False").await;
}

/// In seconds since the epoch.
fn heartbeat(internal: &Value) -> i64 {
    seconds(&internal["status"]["agentStatus"][0]["lastReceivedHeartbeat"])
}

#[tokio::test]
async fn a_member_reports_its_health_and_resources_in_heartbeats_that_advance() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    for (name, cpu) in [("one", "2"), ("two", "500m")] {
        let status = json!({"capacity": {"cpu": cpu, "memory": "1Gi", "pods": "110"}, "allocatable": {"cpu": "1", "memory": "512Mi"}});
        a.create(NODE, name, json!({"status": status})).await;
    }
    let usage = json!({"capacity": {"cpu": "2500m", "memory": "2Gi", "pods": null}, "allocatable": {"cpu": "2", "memory": "1Gi"}});
    let mut internal =
        hub.until(INTERNAL_MEMBER, "fleet-member-a/a", json!({"status": {"resourceUsage": usage}})).await;
    let agent = &internal["status"]["agentStatus"][0];
    assert_has(condition(agent, "Joined"), json!({"status": "True", "reason": "InternalMemberClusterJoined"}));
    assert_has(condition(agent, "Healthy"), json!({"status": "True", "reason": "InternalMemberClusterHealthy"}));

    // The period is 2 s and the times are whole seconds. A busy machine can stretch a gap, but hardly all of them.
    let mut times = Vec::new();
    for _ in 0..5 {
        let advanced = |now: &Value| heartbeat(now) > heartbeat(&internal);
        internal = until("a heartbeat", async || hub.get(INTERNAL_MEMBER, "fleet-member-a/a").await, advanced).await;
        times.push(heartbeat(&internal));
    }
    assert!(times[4] - times[0] >= 7 && times.windows(2).any(|pair| pair[1] - pair[0] <= 3), "{times:?}");
    hub.until(MEMBER, "a", json!({"status": {"resourceUsage": usage}})).await;
}

#[tokio::test]
async fn a_member_that_has_left_says_so_and_sends_no_more_heartbeats() {
    let fleet = Fleet::shared().await;
    let (hub, key) = (&fleet.hub, "fleet-member-leaver/leaver");
    let (host, _proxy) = fleet.add_member("leaver").await;
    hub.set_state("leaver", "Leave").await;
    hub.until_condition(MEMBER, "leaver", "Joined=False").await;
    let left = hub.get(INTERNAL_MEMBER, key).await;
    assert_has(
        condition(&left["status"]["agentStatus"][0], "Joined"),
        json!({"status": "False", "reason": "InternalMemberClusterLeft"}),
    );
    hub.until_event("fleet-member-leaver", "leaver", "InternalMemberClusterLeft").await;

    // Member a has the same period, so three of its heartbeats show that this one's would have been due.
    let timed_reconciles = async || host.metric("controller_runtime_reconcile_total", "requeue_after").await;
    let before = timed_reconciles().await;
    let clock = || {
        hub.audit().iter().filter(|request| *request == "update internalmemberclusters/status fleet-member-a/a").count()
    };
    let start = clock();
    until("three periods", async || clock(), |now| *now >= start + 3).await;
    assert_eq!((hub.get(INTERNAL_MEMBER, key).await, timed_reconciles().await), (left, before));
}

#[tokio::test]
async fn deleting_a_member_that_no_longer_responds_removes_it_and_its_works() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.silent_member("lost").await;
    let held = |labels| json!({"metadata": {"labels": labels, "finalizers": ["fleet.azure.com/work-cleanup"]}});
    hub.create(WORK, "fleet-member-lost/placed", held(json!({"kubernetes.azure.com/managed-by": "fleet"}))).await;
    hub.create(WORK, "fleet-member-lost/by-hand", held(json!({}))).await;
    hub.delete(MEMBER, "lost").await;
    hub.until_gone(MEMBER, "lost").await;
    hub.until_gone(NAMESPACE, "fleet-member-lost").await;
    assert_eq!(hub.list(WORK, Some("fleet-member-lost")).await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_member_that_never_had_a_namespace_can_be_deleted() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.create_member("never", "Leave").await;
    until(
        "the finalizer",
        async || hub.get(MEMBER, "never").await,
        |member| !items(&member["metadata"]["finalizers"]).is_empty(),
    )
    .await;
    hub.delete(MEMBER, "never").await;
    hub.until_gone(MEMBER, "never").await;
    assert!(hub.get(NAMESPACE, "fleet-member-never").await.is_null());
}

#[tokio::test]
async fn a_misspelt_state_or_an_unusable_name_is_reported_with_its_cause() {
    let Fleet { hub, .. } = Fleet::shared().await;
    hub.create_member("typo", "join").await;
    assert_contains(&hub.until_event("default", "typo", "InvalidState").await["message"], "Join or Leave");
    assert!(hub.get(NAMESPACE, "fleet-member-typo").await.is_null());

    hub.create_member("with.dot", "Join").await;
    hub.until_message(MEMBER, "with.dot", "ReadyToJoin=False", "cannot name a member").await;
}

#[tokio::test]
async fn join_gives_a_member_credentials_for_its_own_namespace_alone() {
    let Fleet { hub, a, .. } = Fleet::shared().await;
    let secret = a.get(SECRET, "wasmfleet-system/hub-kubeconfig").await;
    let kubeconfig: k8s_openapi::ByteString = serde_json::from_value(secret["data"]["kubeconfig"].clone()).unwrap();
    let kubeconfig = file("from-secret.kubeconfig", kubeconfig.0);
    let may = async |namespace: &str| {
        let mut kubectl = tokio::process::Command::new(tools().await.kubectl);
        kubectl
            .args(["auth", "can-i", "list", "works", "-n", namespace, "--kubeconfig", &kubeconfig, "--cache-dir"])
            .arg(scratch("kubectl"));
        String::from_utf8(kubectl.output().await.unwrap().stdout).unwrap()
    };
    assert_eq!([may("fleet-member-a").await, may("fleet-member-b").await], ["yes\n", "no\n"]);

    let printed: Value =
        serde_json::from_str(&wasmfleet(&["join", "a", "--dry-run", "-o", "json"]).await.unwrap()).unwrap();
    assert_has(&hub.get(MEMBER, "a").await, printed["items"][3].clone());
    let with =
        ["join", "a", "--with=multi-cluster-service,service-cluster", "--member-server=https://a.test", "-o=json"];
    for (side, kinds) in
        [("hub", "MemberCluster Cluster ServiceCluster"), ("member", "Secret ClusterRole ClusterRoleBinding")]
    {
        let printed: Value =
            serde_json::from_str(&wasmfleet(&[&with[..], &[&format!("--dry-run={side}")]].concat()).await.unwrap())
                .unwrap();
        let printed: Vec<_> = items(&printed["items"]).iter().map(|item| item["kind"].as_str().unwrap()).collect();
        assert!(printed.join(" ").ends_with(kinds), "{printed:?}");
    }
    hub.create_member("someone-elses", "Leave").await;
    let taken =
        wasmfleet(&["join", "someone-elses", "--kubeconfig", &hub.kubeconfig, "--member-kubeconfig", &a.kubeconfig])
            .await;
    assert_contains(taken.unwrap_err(), "another identity");
}
