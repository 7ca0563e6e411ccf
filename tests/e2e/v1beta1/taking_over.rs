//! Replacing KubeFleet's agents. The fleet is built by our own hosts, and then made to look like KubeFleet's work.

use super::overriding::adding;
use super::prelude::*;
use super::staging::{external, stage};
use crate::support::fleet::serving;
use crate::support::host::{Host, wasmfleet};
use crate::support::proxy::{Fault, Seen};
use crate::support::v1beta1::{OVERRIDE_SNAPSHOT, POLICY_SNAPSHOT};

const LAST_APPLIED: &str = "kubernetes-fleet.io/last-applied-configuration";
const ON_THE_HUB: [Kind; 5] = [POLICY_SNAPSHOT, SNAPSHOT, OVERRIDE_SNAPSHOT, BINDING, WORK];
const ON_THE_MEMBER: [Kind; 6] = [NAMESPACE, CONFIG_MAP, SECRET, CLAIM, DEPLOYMENT, SERVICE];

async fn objects(cluster: &Kube, kinds: &[Kind]) -> Vec<(Kind, Value)> {
    let mut all = Vec::new();
    for kind in kinds {
        let listed = cluster.list(*kind, None).await.into_iter().filter(|object| key_of(object).contains("taken"));
        all.extend(listed.map(|object| (*kind, object)));
    }
    all
}

/// Takes out all that only we write, and words each success differently.
async fn disguise(cluster: &Kube, kinds: &[Kind]) {
    for (kind, mut object) in objects(cluster, kinds).await {
        let ours = object["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
        let removals: Value =
            ours.filter(|key| key.starts_with("wasmfleet.dev/")).map(|key| (key, Value::Null)).collect();
        cluster.patch(kind, &key_of(&object), json!({"metadata": {"annotations": removals}})).await;
        let key = key_of(&object);
        if let Some(conditions) = object["status"]["conditions"].as_array_mut() {
            for success in conditions.iter_mut().filter(|condition| condition["status"] == "True") {
                success["message"] = json!("In other words");
            }
            cluster.patch_status(kind, &key, json!({"conditions": conditions})).await;
        }
    }
}

async fn versions(cluster: &Kube, kinds: &[Kind]) -> Vec<String> {
    let version = |(kind, object): &(Kind, Value)| {
        format!("{} {} {}", kind.1, key_of(object), object["metadata"]["resourceVersion"])
    };
    objects(cluster, kinds).await.iter().map(version).collect()
}

/// A Deployment of KubeFleet's that has been scaled down.
async fn put_agent(cluster: &Kube, containers: Value) {
    let mut agent = deployment("default/agent");
    agent["spec"]["replicas"] = json!(0);
    agent["spec"]["template"]["spec"]["containers"] = containers;
    cluster.put(DEPLOYMENT, "default/agent", agent).await;
}

fn values_in(output: &str) -> Value {
    serde_saphyr::from_str(output).unwrap()
}

#[tokio::test]
async fn a_takeover_is_foreseen_rewrites_nothing_and_carries_on_what_was_under_way() {
    let mut fleet = Solo::new("taken").await;
    let (hub, member) = (&fleet.hub.clone(), &fleet.member.clone());
    let application = Placement::new(hub, Scope::Cluster, "taken").await;
    hub.fill_application("taken").await;
    for name in ["large-1", "large-2"] {
        application.put(name, &"x".repeat(420 << 10)).await;
    }
    application
        .put_override(CONFIG_MAP, "settings", &[adding(&[], "/data", json!({"on": "${MEMBER-CLUSTER-NAME}"}))])
        .await;
    application.create(json!({"policy": {"placementType": "PickN", "numberOfClusters": 1}})).await;
    let mut others = Vec::new();
    for (name, spec) in [
        ("taken-ssa", json!({"policy": fixed(&["solo"]), "strategy": {"applyStrategy": {"type": "ServerSideApply"}}})),
        ("taken-drift", json!({"strategy": {"applyStrategy": {"whenToApply": "IfNotDrifted"}}})),
        ("taken-diff", json!({"strategy": {"applyStrategy": {"type": "ReportDiff"}}})),
        ("taken-halted", json!({"strategy": {"rollingUpdate": {"maxUnavailable": 0}}})),
        ("taken-staged", external(Value::Null)),
    ] {
        let placement = Placement::new(hub, Scope::Cluster, name).await;
        placement.put("app", "0").await;
        hub.create(
            ENVELOPE,
            &placement.inside("e"),
            json!({"data": {"c": CONFIG_MAP.object(&placement.inside("wrapped"), json!({}))}}),
        )
        .await;
        placement.create(spec).await;
        others.push(placement);
    }
    let [applied, drifted, compared, halted, staged] = &others[..] else { unreachable!() };
    let tasks = json!({"afterStageTasks": [{"type": "Approval"}, {"type": "TimedWait", "waitTime": "8s"}]});
    let run = staged.run("1", json!([stage("one", &["solo"], tasks)]), json!({})).await;
    let waiting = run.until("Progressing=False/UpdateRunWaiting", "").await;
    for placement in [&application, applied, drifted, halted, staged] {
        placement.until_complete(0).await;
    }
    compared.until("DiffReported=True", "").await;
    halted.put("app", "1").await;
    halted.until_members(&["RolloutNotStartedYet"]).await;
    member.patch(CONFIG_MAP, &drifted.inside("app"), json!({"data": {"v": "by hand"}})).await;
    drifted.until("Applied=False", "drifted").await;
    hub.patch(MEMBER, "solo", json!({"spec": {"taints": [{"key": "late", "effect": "NoSchedule"}]}})).await;

    tokio::join!(fleet.hub_host.stop(), fleet.member_host.stop());
    disguise(hub, &ON_THE_HUB).await;
    disguise(member, &[APPLIED_WORK, NAMESPACE, CONFIG_MAP, SECRET]).await;
    // KubeFleet records a Secret with its values, and has old heartbeats after a pause.
    let secret = objects(member, &[SECRET]).await.remove(0).1;
    let mut record: Value = serde_json::from_str(text(&secret["metadata"]["annotations"][LAST_APPLIED])).unwrap();
    record["data"] = secret["data"].clone();
    member.annotate(SECRET, &key_of(&secret), LAST_APPLIED, &format!("{record}\n")).await;
    for (kind, key) in [(MEMBER, "solo"), (INTERNAL_MEMBER, "fleet-member-solo/solo")] {
        let mut status = hub.get(kind, key).await["status"].take();
        status["agentStatus"][0]["lastReceivedHeartbeat"] = json!("2020-01-01T00:00:00Z");
        hub.patch_status(kind, key, status).await;
    }
    let before = (versions(hub, &ON_THE_HUB).await, versions(member, &ON_THE_MEMBER).await);
    let links = [&fleet.proxy, &fleet.member_proxy, &fleet.to_hub];
    let writes = links.map(|link| link.writes());

    let check_hub = async |flags: Value| {
        put_agent(hub, json!([{"name": "agent", "image": "kubefleet/hub-agent:v0.3.1", "args": flags}])).await;
        wasmfleet(&["migrate", "--check", "--kubeconfig", &fleet.proxy.kubeconfig]).await
    };
    let dropping = check_hub(json!(["--skipped-propagating-apis=v1/Secret"]));
    assert_contains(
        dropping.await.unwrap_err(),
        "would do more than report and annotate; see the comments on fleet-placement",
    );
    let hidden = check_hub(json!(["--skipped-propagating-apis=$(SKIPPED)"])).await.unwrap_err();
    assert_contains(hidden, "--skipped-propagating-apis comes from a variable");
    put_agent(hub, json!([{"name": "web", "image": "shop", "args": ["--port=80"]}])).await;
    let stranger = ["migrate", "--check", "--kubeconfig", &fleet.proxy.kubeconfig, "--deployment", "default/agent"];
    assert_contains(wasmfleet(&stranger).await.unwrap_err(), "default/agent is not KubeFleet's agent");
    let flags = ["--enable-guard-rail", "--whitelisted-users=a,b", "-force-delete-wait-time", "2m", "--v=$(LEVEL)"];
    let report = check_hub(json!(flags)).await.unwrap();
    let modules = json!({
        "fleet-admission": {"enabled": true},
        "fleet-guard-rail": {"enabled": true, "config": {"whitelistedUsers": ["a", "b"]}},
        "fleet-membership": {"config": {"forceDeleteWaitTime": "2m"}},
    });
    assert_eq!(values_in(&report), json!({"role": "hub", "fleetAPI": ["v1beta1"], "modules": modules}));
    assert_contains(&report, "not carried over: v");

    let swapped = ["migrate", "--check", "--kubeconfig", &fleet.proxy.kubeconfig, "--hub-context", "member"];
    assert_contains(wasmfleet(&swapped).await.unwrap_err(), "is a hub's agent");

    let variables = [
        ("MEMBER_CLUSTER_NAME", "solo"),
        ("HUB_SERVER_URL", "https://127.0.0.1:1"),
        ("CONFIG_PATH", "/config/token"),
        ("HUB_KUBE_HEADER", "Key: hush"),
    ];
    let env = variables.map(|(name, value)| json!({"name": name, "value": value}));
    put_agent(member, json!([{"name": "member-agent", "image": "a", "env": env}, {"name": "refresh-token", "image": "b", "args": ["secret"]}])).await;
    let check_member = [
        "migrate",
        "--check",
        "--kubeconfig",
        &fleet.member_proxy.kubeconfig,
        "--hub-kubeconfig",
        &fleet.to_hub.kubeconfig,
    ];
    assert_contains(wasmfleet(&check_member[..4]).await.unwrap_err(), "add --hub-context");
    let echo = fleet.to_hub.inject(Fault::Echo, |seen| seen.resource() == "internalmemberclusters");
    let refusal =
        wasmfleet(&[&check_member[..], &["--hub-headers", "Key: for-the-gateway"]].concat()).await.unwrap_err();
    assert_contains(refusal, r#""key": "[redacted]""#);
    drop(echo);
    let report = wasmfleet(&check_member).await.unwrap();
    let access = json!({"server": "https://127.0.0.1:1", "tokenFile": "/config/token", "tokenSidecar": {"image": "b", "args": ["secret"]}});
    assert_has(
        &values_in(&report),
        json!({"role": "member", "member": {"name": "solo", "hub": access}, "extraEnv": [{"name": "HUB_KUBE_HEADER"}]}),
    );
    assert!(report.contains("change AppliedWork taken-work") && !report.contains("hush"), "{report}");
    crate::operator::render(&report).await;
    assert_eq!(links.map(|link| link.writes()), writes);

    fleet.start_hub().await;
    let start = fleet.to_hub.seen().len();
    let flags = ["--preset=member", "--member-name=solo", &format!("--cluster=hub={}", fleet.to_hub.kubeconfig)];
    let host = Host::start_with(
        "v1beta1-taken-member",
        &fleet.member_proxy.kubeconfig,
        &flags,
        &[("HUB_KUBE_HEADER", "Key: one\nOther: two\n")],
    );
    fleet.member_host = serving(host, member, &MEMBER_MODULES).await;
    fleet.heartbeats(2).await;
    assert_eq!((versions(hub, &ON_THE_HUB).await, versions(member, &ON_THE_MEMBER).await), before);
    let has_headers =
        |seen: &Seen| seen.headers.get("key").is_some_and(|it| it == "one") && seen.headers.contains_key("other");
    assert!(fleet.to_hub.seen()[start..].iter().all(has_headers) && fleet.member_proxy.count(has_headers) == 0);

    run.approve("-after-one").await.unwrap();
    let ended = run.until("Succeeded=True", "").await;
    let began = |status: &Value| {
        condition(&status["stagesStatus"][0]["afterStageTaskStatus"][0], "ApprovalRequestCreated").clone()
    };
    assert_eq!(began(&ended), began(&waiting));
    halted.edit(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})).await;
    member.until(CONFIG_MAP, &halted.inside("app"), json!({"data": {"v": "1"}})).await;
    assert_eq!(member.get(CONFIG_MAP, &drifted.inside("app")).await["data"]["v"], "by hand");
    hub.patch(MEMBER, "solo", json!({"spec": {"taints": null}})).await;
}
