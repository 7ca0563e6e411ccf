//! The sample Modules, as a user would apply them.

use serde_json::{Value, json};

use crate::support::fleet::{Exclusive, by_name, deployment, in_member_namespace};
use crate::support::host::file;
use crate::support::kube::*;
use crate::support::project::Project;
use crate::support::stage::{Stage, digest, start_plane};
use crate::support::{assert_contains, assert_has, guest, repository, until};

const REGION: &str = "topology.kubernetes.io/region";

async fn apply(kube: &Kube, name: &str) {
    kube.apply_samples(&[&format!("policies/{name}.yaml")]).await;
    kube.patch(MODULE, name, json!({"metadata": {"labels": {"wasmfleet.dev/preset": "none", "test": name}}})).await;
    kube.until_condition(MODULE, name, "Ready=True").await;
}

async fn label(kube: &Kube, kind: Kind, key: &str, label: &str, value: Option<&str>) {
    kube.patch(kind, key, json!({"metadata": {"labels": {label: value}}})).await;
}

async fn until_targets(hub: &Kube, name: &str, members: &[&str]) {
    hub.until(PLACEMENT, name, json!({"status": {"targetClusters": members}})).await;
    let expected: Vec<_> = members.iter().map(|member| in_member_namespace(member, name)).collect();
    let works = async || {
        hub.list(WORK, None)
            .await
            .iter()
            .filter(|work| work["metadata"]["name"] == name)
            .map(key_of)
            .collect::<Vec<_>>()
    };
    until("the Works", works, |works| *works == expected).await;
}

async fn remove_members(hub: &Kube, members: &[&str]) {
    for member in members {
        hub.delete(MEMBER, member).await;
    }
    for member in members {
        hub.until_gone(MEMBER, member).await;
    }
}

#[tokio::test]
async fn each_sample_grants_and_attaches_exactly_what_its_config_asks_for() {
    for sample in std::fs::read_dir(repository().join("deploy/samples/policies")).unwrap() {
        let mut module: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(sample.unwrap().path()).unwrap()).unwrap();
        let config = file("sample-config.json", module["spec"]["config"].to_string());
        let asked = crate::support::host::wasmfleet(&[
            "deploy",
            "example-policies",
            "--name=any",
            "--config",
            &config,
            "--dry-run",
            "-o=json",
        ])
        .await;
        let asked: Value = serde_json::from_str(&asked.unwrap()).unwrap();
        // A sample may narrow its policy to some placements.
        if let Some(narrowed) = module.pointer_mut("/spec/policies/0").filter(|it| it["point"] == "fleet/gate") {
            narrowed.as_object_mut().unwrap().remove("match");
        }
        for field in ["permissions", "policies", "http"] {
            assert_eq!(module["spec"][field], asked["spec"][field]);
        }
    }
}

#[tokio::test]
async fn the_samples_for_rollouts_pass_their_cases() {
    let (project, mut config) = (Project::named("example-policies").await, json!({}));
    for name in ["readiness", "prometheus", "freeze", "cost"] {
        config[name] = sample(name)["spec"]["config"][name].take();
    }
    project.copy(guest("example-policies"), "module.wasm");
    project.write("module.json", MODULE.object("examples", json!({"spec": {"config": config}})).to_string());
    project.copy(repository().join("guests/examples/policies/cases"), "cases");
    assert_contains(project.succeeds(&["test"]).await, "26 passed, 0 failed");
}

pub fn sample(name: &str) -> Value {
    let path = repository().join(format!("deploy/samples/policies/{name}.yaml"));
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

#[tokio::test]
async fn a_labelled_placement_stays_in_its_region_even_when_the_policys_code_is_lost_in_a_restart() {
    let mut fleet = Exclusive::new("resident").await;
    let hub = fleet.hub.clone();
    for (member, region) in [("eu", "europe"), ("us", "america")] {
        hub.silent_member(member).await;
        label(&hub, MEMBER, member, REGION, Some(region)).await;
    }
    apply(&hub, "residency").await;
    hub.wasmfleet(&["deploy", &guest("example-policies"), "--name=residency"]).await.unwrap();
    hub.namespace("resident").await;
    let placement = json!({"metadata": {"labels": {REGION: "america"}}, "spec": {"resourceSelectors": [by_name(NAMESPACE, "resident")]}});
    hub.create(PLACEMENT, "resident", placement.clone()).await;
    until_targets(&hub, "resident", &["us"]).await;
    label(&hub, PLACEMENT, "resident", REGION, Some("europe")).await;
    until_targets(&hub, "resident", &["eu"]).await;

    fleet.hub_host.stop().await;
    let code = digest(&std::fs::read(guest("example-policies")).unwrap());
    hub.delete(CODE_CHUNK, &format!("{}-0", code.replace(':', "-"))).await;
    hub.create(CONFIG_MAP, "resident/new", json!({})).await;
    hub.create(PLACEMENT, "resident-too", placement).await;
    let start = hub.audit().len();
    fleet.restart_hub().await;
    hub.until_condition(MODULE, "residency", "Ready=False/SourceUnavailable").await;
    for name in ["resident", "resident-too"] {
        hub.until_message(PLACEMENT, name, "Scheduled=False", "the policy residency/residency failed").await;
    }
    assert_eq!(
        hub.audit().split_off(start).iter().find(|request| is_write(request) && request.contains(" works ")),
        None
    );

    hub.wasmfleet(&["deploy", &guest("example-policies"), "--name=residency"]).await.unwrap();
    hub.until_manifests("eu", "resident", &["Namespace/resident", "ConfigMap/new"]).await;
    until_targets(&hub, "resident-too", &["us"]).await;
    remove_members(&hub, &["eu", "us"]).await;
}

#[tokio::test]
async fn the_roomiest_members_are_picked_and_kept_while_they_qualify() {
    let fleet = Exclusive::new("picked").await;
    let (hub, members) = (&fleet.hub, ["m1", "m2", "m3"]);
    let report = async |member: &str, cpu: &str| {
        let usage = json!({"resourceUsage": {"allocatable": {"cpu": cpu}}});
        hub.patch_status(INTERNAL_MEMBER, &in_member_namespace(member, member), usage.clone()).await;
        hub.until(MEMBER, member, json!({"status": usage})).await;
    };
    for (member, cpu) in members.iter().zip(["2500m", "8", "16"]) {
        hub.silent_member(member).await;
        report(member, cpu).await;
    }
    apply(hub, "pick").await;
    hub.namespace("picked").await;
    let count = |count| json!({"annotations": {"wasmfleet.dev/pick": count}});
    hub.create(
        PLACEMENT,
        "picked",
        json!({"metadata": count("2"), "spec": {"resourceSelectors": [by_name(NAMESPACE, "picked")]}}),
    )
    .await;
    until_targets(hub, "picked", &["m2", "m3"]).await;
    report("m1", "64").await;
    hub.create(CONFIG_MAP, "picked/later", json!({})).await;
    hub.until_manifests("m2", "picked", &["Namespace/picked", "ConfigMap/later"]).await;
    until_targets(hub, "picked", &["m2", "m3"]).await;
    report("m3", "1").await;
    until_targets(hub, "picked", &["m1", "m2"]).await;

    hub.patch(PLACEMENT, "picked", json!({"metadata": count("two")})).await;
    hub.until_message(PLACEMENT, "picked", "Scheduled=False", "must be a number").await;
    until_targets(hub, "picked", &["m1", "m2"]).await;
    remove_members(hub, &members).await;
}

#[tokio::test]
async fn a_members_label_gives_it_another_registry_and_replica_count_for_as_long_as_the_policy_is_there() {
    let fleet = Exclusive::new("overridden").await;
    let (hub, key) = (&fleet.hub, "overridden/web");
    let shape = |replicas, image| json!({"spec": {"replicas": replicas, "template": {"spec": {"containers": [{"image": image}]}}}});
    hub.namespace("overridden").await;
    hub.create(DEPLOYMENT, key, deployment(key)).await;
    hub.patch(DEPLOYMENT, key, json!({"spec": {"replicas": 3}})).await;
    hub.until(DEPLOYMENT, key, json!({"status": {"observedGeneration": 2}})).await;
    hub.place_namespace("overridden", &["solo"]).await;
    let plain = hub.get(WORK, "fleet-member-solo/overridden").await["spec"].take();

    apply(hub, "overrides").await;
    label(hub, MEMBER, "solo", "tier", Some("edge")).await;
    fleet.member.until(DEPLOYMENT, key, shape(1, "mirror.example.com/library/app:1")).await;
    hub.until_condition(PLACEMENT, "overridden", "Applied=True").await;
    assert_has(&hub.get(DEPLOYMENT, key).await, shape(3, "app:1"));
    hub.delete(MODULE, "overrides").await;
    fleet.member.until(DEPLOYMENT, key, shape(3, "app:1")).await;
    assert_eq!(hub.get(WORK, "fleet-member-solo/overridden").await["spec"], plain);
    label(hub, MEMBER, "solo", "tier", None).await;
}

#[tokio::test]
async fn protected_data_outlives_its_manifest_and_its_placement_until_the_label_is_taken_off() {
    let fleet = Exclusive::new("protected").await;
    let Exclusive { hub, member, .. } = &fleet;
    let (claim, work, protected) = ("protected/data", "fleet-member-solo/protected", "wasmfleet.dev/protected");
    fleet.place_application("protected").await;
    hub.create(
        CLAIM,
        claim,
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
    )
    .await;
    let uid = member.uid(CLAIM, claim).await;
    apply(member, "protect").await;
    label(member, CLAIM, claim, protected, Some("true")).await;
    label(member, NAMESPACE, "protected", protected, Some("true")).await;

    hub.annotate(PLACEMENT, "protected", "wasmfleet.dev/delete-data", "true").await;
    hub.until(WORK, work, json!({"metadata": {"annotations": {"wasmfleet.dev/delete-data": "true"}}})).await;
    hub.delete(CLAIM, claim).await;
    hub.delete(CONFIG_MAP, "protected/app").await;
    member.until_gone(CONFIG_MAP, "protected/app").await;
    hub.until_event("fleet-member-solo", "protected", "PolicyDenied").await;
    hub.delete(PLACEMENT, "protected").await;
    hub.until_message(
        WORK,
        work,
        "Applied=False/DeletionRefused",
        "the policy protect/protect denies this: the Namespace protected would go",
    )
    .await;
    label(member, NAMESPACE, "protected", protected, None).await;
    hub.until_message(WORK, work, "Applied=False/DeletionRefused", "the PersistentVolumeClaim protected/data would go")
        .await;
    assert_has(&member.get(CLAIM, claim).await, json!({"metadata": {"uid": uid, "deletionTimestamp": null}}));

    label(member, CLAIM, claim, protected, None).await;
    hub.until_gone(WORK, work).await;
    member.until_gone(CLAIM, claim).await;
}

#[tokio::test]
async fn only_images_from_the_allowed_registries_are_admitted_and_missing_labels_are_added() {
    let plane = start_plane("workload-rules").await;
    let stage = Stage::on(Kube::of(&plane).await, "workload-rules", &[]).await;
    let (kube, key) = (&stage.kube, "default/web");
    let with = |image: &str, labels: Value| {
        let mut object = deployment(key);
        object["spec"]["template"]["spec"]["initContainers"] = json!([{"name": "init", "image": image}]);
        object["metadata"]["labels"] = labels;
        object
    };
    kube.create(DEPLOYMENT, "default/old", with("elsewhere.test/app", json!({}))).await;
    apply(kube, "workload-rules").await;
    for image in ["elsewhere.test/app", "registry.example.com.evil/app", "someone/app"] {
        assert_eq!(
            kube.until_refused(DEPLOYMENT, key, with(image, json!({})), &format!("the image {image} is not from"))
                .await,
            403
        );
    }
    for (given, expected) in [(json!(null), "shared"), (json!({"cost-centre": "mine"}), "mine")] {
        let admitted = json!({"metadata": {"labels": {"cost-centre": expected}}, "spec": {"replicas": 1}});
        kube.until_admitted(DEPLOYMENT, key, with("registry.example.com/team/app", given), admitted).await;
    }
    kube.patch(DEPLOYMENT, "default/old", json!({"spec": {"replicas": 0}})).await;
    kube.admit(DEPLOYMENT, "kube-system/any", with("elsewhere.test/app", json!({}))).await.unwrap();
}
