//! Installing, upgrading and uninstalling the chart.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::release::{HOME, MEMBER_NAME, Planes, Release, chart, until_heard};
use crate::support::admission::{BINDING, POLICY};
use crate::support::credentials::Credentials;
use crate::support::fleet::{HUB_MODULES, MEMBER_MODULES, by_name, deployment};
use crate::support::host::{Host, file};
use crate::support::kube::{
    CLUSTER_ROLE, CONFIG_MAP, CRD, DEPLOYMENT, Kind, Kube, MEMBER, MODULE, NAMESPACE, PLACEMENT, POD, SECRET,
    SERVICE_ACCOUNT, WEBHOOKS, WORK,
};
use crate::support::{assert_contains, assert_has, guest, repository, until};

const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease", "leases");
const HUB_LEASE: &str = "136224848560.hub.fleet.azure.com";

/// A hub, and a member that was installed by the command that `wasmfleet join` prints.
struct Fleet {
    hub: Release,
    member: Release,
    hub_host: Host,
    member_host: Host,
}

impl Fleet {
    async fn install(planes: &Planes, hub_values: &Value) -> Self {
        let (hub, member) = (Release::at(&planes.hub, "wasmfleet"), Release::at(&planes.member, "wasmfleet"));
        hub.apply(hub_values).await;
        let hub_host = hub.start().await;
        planes.hub.until_condition(MODULE, "member-cluster", "Synced=True").await;

        planes.join("chart-member", &[]).await;
        planes.hub.until_condition(MEMBER, MEMBER_NAME, "ReadyToJoin=True").await;
        let member_host = member.start().await;
        member.until_serving(&member_host, &MEMBER_MODULES).await;
        planes.hub.until_condition(MEMBER, MEMBER_NAME, "Joined=True").await;
        Self { hub, member, hub_host, member_host }
    }

    /// Hands the Leases over, so that the next test does not wait for them.
    async fn stop(mut self) {
        tokio::join!(self.hub_host.stop(), self.member_host.stop());
    }
}

async fn place_application(hub: &Kube, name: &str) {
    hub.namespace(name).await;
    hub.create(CONFIG_MAP, &format!("{name}/app"), json!({"data": {"v": "1"}})).await;
    hub.create(SECRET, &format!("{name}/key"), json!({})).await;
    hub.create(DEPLOYMENT, &format!("{name}/web"), deployment(&format!("{name}/web"))).await;
    hub.place_namespace(name, &[MEMBER_NAME]).await;
}

async fn until_copied(kube: &Kube, namespace: &str) {
    let marked = json!({"metadata": {"labels": {"example.wasmfleet.dev/copy": "true"}}, "data": {"a": "b"}});
    kube.create(CONFIG_MAP, &format!("{namespace}/original"), marked).await;
    kube.until(CONFIG_MAP, &format!("{namespace}/original-copy"), json!({"data": {"a": "b"}})).await;
}

#[tokio::test]
async fn with_no_values_the_pods_are_admitted_and_deploy_works_and_a_second_release_runs_its_own_modules() {
    let planes = Planes::take().await;
    let kube = &planes.hub;
    let (first, second) = (Release::at(kube, "wasmfleet-first"), Release::at(kube, "wasmfleet-second"));
    first.helm(&["install", "wasmfleet-first", &chart()]).await.unwrap();
    let is_ours = |pod: &&Value| pod["metadata"]["labels"]["app.kubernetes.io/instance"] == "wasmfleet-first";
    until("two Pods", async || kube.list(POD, Some(HOME)).await, |pods| pods.iter().filter(is_ours).count() == 2).await;
    let mut careless = first.pod().await;
    careless["containers"][0]["securityContext"] = Value::Null;
    kube.until_refused(POD, &format!("{HOME}/careless"), json!({"spec": careless}), "restricted").await;

    let mut first_host = first.start().await;
    for namespace in ["deployed", "in-values"] {
        kube.namespace(namespace).await;
    }
    for request in ["list secrets -A", "get configmaps -n deployed", "create pods", "update modules.wasmfleet.dev"] {
        assert!(!first.may(request).await, "{request}");
    }
    let config = file("chart-copier.yaml", "namespace: deployed");
    kube.wasmfleet(&["deploy", &guest("rust-controller"), "--name=deployed", "--config", &config, "--yes"])
        .await
        .unwrap();
    until_copied(kube, "deployed").await;

    assert_contains(second.try_apply(&json!({}), &[]).await.unwrap_err(), "wasmfleet:host");
    let rule = json!({"namespaces": ["in-values"], "apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "create", "update"]});
    let source = kube.get(MODULE, "deployed").await["spec"]["source"].take();
    let own = json!({"source": source, "config": {"namespace": "in-values"}, "permissions": [rule]});
    second
        .apply(&json!({"class": "second", "modules": {"in-values": own, "service-cluster": {"enabled": true}}}))
        .await;
    let mut second_host = second.start().await;
    second.until_serving(&second_host, &["in-values", "service-cluster"]).await;
    until_copied(kube, "in-values").await;
    assert_eq!(second.refusals(), [""; 0]);
    assert!(!second.may("get configmaps -n deployed").await && !first.may("get configmaps -n in-values").await);
    assert_eq!(first_host.metric("wasmfleet_module_ready", "in-values").await, None);
    assert_eq!(second_host.metric("wasmfleet_module_ready", "deployed").await, None);
    for name in ["wasmfleet-first", "wasmfleet-second"] {
        assert!(kube.get(LEASE, &format!("{HOME}/{name}")).await["spec"]["holderIdentity"].is_string());
    }
    tokio::join!(first_host.stop(), second_host.stop());
}

#[tokio::test]
async fn a_fleet_works_on_the_charts_rbac_and_uninstalling_leaves_all_but_the_webhooks() {
    let planes = Planes::take().await;
    let (hub, member) = (&planes.hub, &planes.member);
    let modules = json!({"fleet-admission": {"enabled": true}, "fleet-guard-rail": {"enabled": true}});
    let fleet = Fleet::install(&planes, &json!({"role": "hub", "modules": modules})).await;
    let with_webhooks = [&HUB_MODULES[..], &["fleet-admission", "fleet-guard-rail"]].concat();
    fleet.hub.until_serving(&fleet.hub_host, &with_webhooks).await;
    assert_contains(&fleet.member.pod().await["containers"][0]["image"], "registry.example.com/wasmfleet:");

    place_application(hub, "kept").await;
    // It grants more than the member's host has.
    hub.create(CLUSTER_ROLE, "kept", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]}]}))
        .await;
    hub.place("kept-role", &[MEMBER_NAME], json!([by_name(CLUSTER_ROLE, "kept")])).await;
    hub.until_condition(PLACEMENT, "kept-role", "Applied=True").await;
    hub.wasmfleet(&["explain", "member-cluster", MEMBER_NAME]).await.unwrap();
    assert_eq!([fleet.hub.refusals(), fleet.member.refusals()].concat(), [""; 0]);
    let pod = json!({"spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    hub.until(SERVICE_ACCOUNT, "kept/default", json!({})).await;
    hub.until_refused(POD, "kept/pod", pod.clone(), "a hub runs no pods").await;

    let guard = format!("{HOME}.wasmfleet-crd-guard");
    let on_hub = [
        (POLICY, guard.clone()),
        (BINDING, guard.clone()),
        (CRD, "modules.wasmfleet.dev".into()),
        (CRD, "memberclusters.fleet.azure.com".into()),
        (NAMESPACE, HOME.into()),
        (NAMESPACE, "fleet-system".into()),
        (LEASE, format!("fleet-system/{HUB_LEASE}")),
        (MEMBER, MEMBER_NAME.into()),
        (PLACEMENT, "kept".into()),
        (WORK, format!("fleet-member-{MEMBER_NAME}/kept")),
    ];
    let on_member = [
        (POLICY, guard.clone()),
        (BINDING, guard),
        (CRD, "appliedworks.multicluster.x-k8s.io".into()),
        (LEASE, format!("kube-system/{HUB_LEASE}")),
        (SECRET, format!("{HOME}/hub-kubeconfig")),
        (DEPLOYMENT, "kept/web".into()),
        (CLUSTER_ROLE, "kept".into()),
    ];
    let before = [identities(hub, &on_hub).await, identities(member, &on_member).await];
    // No host is left to tidy up.
    fleet.stop().await;
    for kube in [hub, member] {
        Release::at(kube, "wasmfleet").uninstall().await;
        until("the host's Pods to go", async || kube.list(POD, Some(HOME)).await, Vec::is_empty).await;
    }
    until("the webhooks to go", async || hub.list(WEBHOOKS, None).await, Vec::is_empty).await;
    hub.until_admitted(POD, "kept/pod", pod, json!({})).await;
    for (kube, crd) in [(hub, "works.multicluster.x-k8s.io"), (member, "appliedworks.multicluster.x-k8s.io")] {
        assert_contains(kube.until_undeletable(CRD, crd).await, "wasmfleet.dev/allow-deletion=true");
    }
    assert_eq!([identities(hub, &on_hub).await, identities(member, &on_member).await], before);
}

#[tokio::test]
async fn the_webhooks_of_a_module_that_outlives_the_release_hold_while_the_host_is_down_and_lapse_on_uninstalling() {
    let planes = Planes::take().await;
    let (kube, key) = (&planes.hub, "default/lapsing");
    let release = Release::at(kube, "wasmfleet-lapsing");
    let rule = json!({"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"], "verbs": ["*"]});
    release.apply(&json!({"rbac": {"extraRules": [rule]}})).await;
    let mut host = release.start().await;
    kube.apply_samples(&["policies/workload-rules.yaml"]).await;
    let mut foreign = deployment(key);
    foreign["spec"]["template"]["spec"]["containers"][0]["image"] = json!("elsewhere.test/app");
    kube.until_refused(DEPLOYMENT, key, foreign.clone(), "is not from").await;
    host.stop().await;
    kube.until_refused(DEPLOYMENT, key, foreign.clone(), "failed calling webhook").await;

    release.uninstall().await;
    kube.until_admitted(DEPLOYMENT, key, foreign, json!({})).await;
    kube.get(MODULE, "workload-rules").await;
    assert_eq!(kube.list(WEBHOOKS, None).await.len(), 1);
}

/// The uids of objects that must exist, and not be on their way out.
async fn identities(kube: &Kube, objects: &[(Kind, String)]) -> Vec<Value> {
    let mut uids = Vec::new();
    for (kind, key) in objects {
        let mut metadata = kube.get(*kind, key).await["metadata"].take();
        assert!(metadata["uid"].is_string() && metadata["deletionTimestamp"].is_null(), "{} {key}", kind.1);
        uids.push(metadata["uid"].take());
    }
    uids
}

#[tokio::test]
async fn an_upgrade_keeps_the_fleet_and_what_was_edited_in_the_cluster() {
    let planes = Planes::take().await;
    let (hub, member) = (&planes.hub, &planes.member);
    let mut values = json!({"role": "hub", "modules": {"work-propagation": {"config": {"maxBackoff": "30s"}}}});
    let mut fleet = Fleet::install(&planes, &values).await;
    place_application(hub, "upgraded").await;
    let config = file("chart-backoff.yaml", "maxBackoff: 20s");
    hub.wasmfleet(&["deploy", &guest("member-cluster"), "--name=member-cluster", "--yes"]).await.unwrap();
    hub.wasmfleet(&["deploy", "work-propagation", "--name=work-propagation", "--config", &config]).await.unwrap();
    hub.patch(MODULE, "service-cluster", json!({"spec": {"limits": {"concurrency": 3}}})).await;
    let mut on_hub = Vec::from(HUB_MODULES.map(|name| (MODULE, name.to_owned())));
    on_hub.extend([(MEMBER, MEMBER_NAME.into()), (WORK, format!("fleet-member-{MEMBER_NAME}/upgraded"))]);
    let on_member = [(MODULE, "work-applier".into()), (DEPLOYMENT, "upgraded/web".into())];
    let before = [identities(hub, &on_hub).await, identities(member, &on_member).await];
    // As an earlier version would have left it. Helm does not upgrade a CRD, so the host has to.
    let outdated = json!([
        {"op": "add", "path": "/metadata/annotations/wasmfleet.dev~1installed", "value": "earlier"},
        {"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/recording"},
    ]);
    hub.kubectl(&["patch", "crd/modules.wasmfleet.dev", "--type=json", "-p", &outdated.to_string()]).await;

    values["image"] = json!({"tag": "next"});
    values["modules"]["multi-cluster-service"] = json!({"limits": {"concurrency": 5}});
    assert_contains(fleet.hub.apply(&values).await, "member-cluster differs from the values");
    fleet.member.helm(&["upgrade", "wasmfleet", &chart(), "--reuse-values", "--set=image.tag=next"]).await.unwrap();
    let next = fleet.hub.start().await;
    std::mem::replace(&mut fleet.hub_host, next).stop().await;
    fleet.hub.until_serving(&fleet.hub_host, &HUB_MODULES).await;
    for (name, spec) in [
        ("member-cluster", json!({"source": {"builtin": null, "stored": {}}})),
        ("work-propagation", json!({"config": {"maxBackoff": "20s"}})),
        ("service-cluster", json!({"limits": {"concurrency": 3}})),
        ("multi-cluster-service", json!({"limits": {"concurrency": 5}})),
    ] {
        assert_has(&hub.get(MODULE, name).await["spec"], spec);
    }
    hub.kubectl(&["patch", "module/service-cluster", "--type=merge", "-p", r#"{"spec":{"recording":{}}}"#]).await;
    assert!(hub.get(MODULE, "service-cluster").await["spec"]["recording"].is_object());
    hub.patch(CONFIG_MAP, "upgraded/app", json!({"data": {"v": "2"}})).await;
    member.until(CONFIG_MAP, "upgraded/app", json!({"data": {"v": "2"}})).await;
    assert_eq!([identities(hub, &on_hub).await, identities(member, &on_member).await], before);

    // Where the values and the cluster have both changed, the user has to choose.
    values["modules"]["work-propagation"]["config"]["maxBackoff"] = json!("10s");
    assert_contains(fleet.hub.try_apply(&values, &[]).await.unwrap_err(), "conflict");
    fleet.hub.try_apply(&values, &["--force-conflicts"]).await.unwrap();
    assert_has(&hub.get(MODULE, "work-propagation").await["spec"], json!({"config": {"maxBackoff": "10s"}}));
    hub.wasmfleet(&["deploy", "member-cluster", "--name=member-cluster"]).await.unwrap();
    assert!(!fleet.hub.apply(&values).await.contains("differs from the values"));
    hub.wasmfleet(&["deploy", &guest("member-cluster"), "--name=member-cluster", "--yes"]).await.unwrap();
    fleet.hub.try_apply(&values, &["--set=keepEdits=false", "--force-conflicts"]).await.unwrap();
    assert_eq!(hub.get(MODULE, "member-cluster").await["spec"]["source"], json!({"builtin": "member-cluster"}));
    // An install applies the CRD again, which the host has written meanwhile.
    Release::at(hub, "wasmfleet-later").apply(&json!({"class": "later"})).await;
    fleet.stop().await;
}

#[tokio::test]
async fn narrowed_placement_carries_the_named_kinds_and_can_touch_no_other() {
    let planes = Planes::take().await;
    let (hub, member) = (&planes.hub, &planes.member);
    let narrow: Value =
        serde_saphyr::from_str(&fs::read_to_string(repository().join("deploy/chart/examples/narrow.yaml")).unwrap())
            .unwrap();
    let with = |more: Value| {
        let mut values = narrow.clone();
        values.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        values
    };
    let fleet = Fleet::install(&planes, &with(json!({"role": "hub"}))).await;
    fleet.member.apply(&with(json!({"role": "member", "member": {"name": MEMBER_NAME}}))).await;
    fleet.hub.until_serving(&fleet.hub_host, &["member-cluster", "work-propagation"]).await;
    fleet.member.until_serving(&fleet.member_host, &MEMBER_MODULES).await;

    place_application(hub, "narrow").await;
    hub.until_manifests(MEMBER_NAME, "narrow", &["Namespace/narrow", "ConfigMap/app", "Deployment/web"]).await;
    hub.delete(CONFIG_MAP, "narrow/app").await;
    member.until_gone(CONFIG_MAP, "narrow/app").await;
    member.until(DEPLOYMENT, "narrow/web", json!({})).await;
    for release in [&fleet.hub, &fleet.member] {
        assert!(release.may("get deployments -n narrow").await);
        for request in ["get secrets -n narrow", "create clusterrolebindings", "update crd/others.example.com"] {
            assert!(!release.may(request).await, "{request}");
        }
    }
    fleet.stop().await;
}

#[tokio::test]
async fn a_member_reaches_its_hub_with_a_rotated_token_or_a_client_certificate() {
    let planes = Planes::take().await;
    let (hub, member) = (Release::at(&planes.hub, "wasmfleet"), Release::at(&planes.member, "wasmfleet"));
    hub.apply(&json!({"role": "hub"})).await;
    let mut hub_host = hub.start().await;
    hub.until_serving(&hub_host, &HUB_MODULES).await;
    let Credentials { server, ca, .. } = Credentials::of(&planes.hub);
    let install = async |name: &str, identity: Value, mut access: Value| {
        let spec = json!({"state": "Join", "heartbeatPeriodSeconds": 1, "identity": identity});
        planes.hub.create(MEMBER, name, json!({"spec": spec})).await;
        planes.hub.until_condition(MEMBER, name, "ReadyToJoin=True").await;
        (access["server"], access["caBundle"]) = (json!(server), json!(ca));
        member.apply(&json!({"role": "member", "member": {"name": name, "hub": access}})).await;
    };

    let sidecar = json!({"image": "registry.example.com/refresh-token:1"});
    let identity = json!({"kind": "ServiceAccount", "namespace": HOME, "name": "by-token"});
    install("by-token", identity, json!({"tokenFile": "/config/token", "tokenSidecar": sidecar})).await;
    assert_has(
        &member.pod().await["containers"][1]["volumeMounts"],
        json!([{"mountPath": "/config", "readOnly": null}]),
    );
    let mut host = member.start().await;
    for _ in 0..2 {
        // A new account of the same name revokes the earlier token.
        planes.hub.delete_if_present(SERVICE_ACCOUNT, &format!("{HOME}/by-token")).await;
        planes.hub.create(SERVICE_ACCOUNT, &format!("{HOME}/by-token"), json!({})).await;
        let path = member.path("/config/token");
        if let Ok(token) = fs::read_to_string(&path) {
            let earlier = ["get", "--raw=/api", "--token", &token];
            until("the token to be refused", async || planes.hub.try_kubectl(&earlier).await, Result::is_err)
                .await
                .unwrap_err();
        }
        fs::write(path, planes.hub.kubectl(&["create", "token", "by-token", "-n", HOME]).await.trim()).unwrap();
        until_heard(&planes.hub, "by-token").await;
    }
    host.stop().await;

    let pair = client_certificate(&planes.hub, "by-certificate");
    planes.member.create(SECRET, &format!("{HOME}/identity"), json!({"stringData": pair})).await;
    let identity = json!({"kind": "User", "name": "by-certificate"});
    install("by-certificate", identity, json!({"clientCertificateSecret": "identity"})).await;
    let mut host = member.start().await;
    until_heard(&planes.hub, "by-certificate").await;
    member.until_serving(&host, &MEMBER_MODULES).await;
    tokio::join!(host.stop(), hub_host.stop());
}

/// From a new CA, which the API server is made to trust.
fn client_certificate(kube: &Kube, user: &str) -> Value {
    let named = |name: &str| {
        let mut params = rcgen::CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params
    };
    let (mut ca, key) = (named("members"), rcgen::KeyPair::generate().unwrap());
    ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let ca = rcgen::CertifiedIssuer::self_signed(ca, rcgen::KeyPair::generate().unwrap()).unwrap();
    fs::write(Path::new(&kube.kubeconfig).with_file_name("client-ca.crt"), ca.pem()).unwrap();
    json!({"tls.crt": named(user).signed_by(&key, &ca).unwrap().pem(), "tls.key": key.serialize_pem()})
}
