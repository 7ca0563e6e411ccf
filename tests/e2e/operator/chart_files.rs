//! The chart's values, and the files that are generated for it and from it.

use std::fs;

use serde_json::{Value, json};

use super::release::{HOME, Planes, Release, V1BETA1_MEMBER_MODULES, chart};
use crate::support::fleet::MEMBER_MODULES;
use crate::support::host::{file, tool};
use crate::support::kube::{Kind, MODULE};
use crate::support::{assert_contains, assert_has, binary, compile_builtins, repository, scratch};

fn read(path: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(repository().join(path)).unwrap()).unwrap()
}

async fn render(values: &str) -> Result<String, String> {
    tool("helm", &["template", "wasmfleet", &chart(), "--set-json", values]).await
}

#[tokio::test]
async fn the_generated_files_are_current() {
    compile_builtins().await;
    let (script, binary) = (repository().join("scripts/generate_deploy.py"), binary());
    let cache = format!("WASMFLEET_CACHE={}", scratch("cache").display());
    let mut command = vec![&cache, "python3", script.to_str().unwrap(), binary.to_str().unwrap()];
    command.extend(std::env::var_os("WASMFLEET_REGENERATE").is_none().then_some("--check"));
    if let Err(cause) = tool("env", &command).await {
        panic!("{cause}Run `make manifests`, or WASMFLEET_REGENERATE=1 make e2e ONLY=generated_files");
    }
}

#[test]
fn the_schema_describes_every_value_and_knows_the_modules_fields_and_the_hosts_version() {
    fn check(schema: &Value, path: &str) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert_eq!(schema["additionalProperties"], false, "{path} takes unknown values");
            assert!(field["description"].is_string(), "{path}.{name} has no description");
            for inner in [field, &field["items"], &field["additionalProperties"]] {
                check(inner, &format!("{path}.{name}"));
            }
        }
    }
    let schema = read("deploy/chart/values.schema.json");
    check(&schema, "");

    let fields = |schema: &Value| schema["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let crd = read("host/engine/crds/modules.yaml");
    let mut wanted = fields(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]);
    wanted.extend(["enabled", "labels", "annotations"].map(String::from));
    let mut found = fields(&schema["properties"]["modules"]["additionalProperties"]);
    wanted.sort();
    found.sort();
    assert_eq!(found, wanted);
    let version = env!("CARGO_PKG_VERSION");
    assert_has(&read("deploy/chart/Chart.yaml"), json!({"version": version, "appVersion": version}));
}

#[tokio::test]
async fn bad_values_are_refused_with_their_name() {
    let member = |hub: Value| json!({"role": "member", "member": {"name": "a", "hub": hub}});
    let misspelt = json!({"namespace": "a", "apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]});
    for (values, cause) in [
        (json!({"role": "spoke"}), "/role"),
        (json!({"role": "hub", "fleetAPI": "v1beta"}), "'/fleetAPI': value must be one of 'v1beta1', 'v1alpha1'"),
        (json!({"role": "hub", "fleetAPI": ["v1beta1", "v1"]}), "'/fleetAPI/1': value must be one of"),
        (json!({"fleetAPI": "v1beta1"}), "fleetAPI needs role=hub or role=member"),
        (json!({"replicaCount": 1}), "replicaCount"),
        (json!({"resources": {"limits": {"memory": "1GB"}}}), "/resources/limits/memory"),
        (json!({"role": "member"}), "needs member.name"),
        (json!({"role": "member", "member": {"name": "EU_1"}}), "/member/name"),
        (json!({"member": {"name": "a"}}), "needs role=member"),
        (json!({"role": "member", "member": {"name": "a", "acceptModules": true}}), "and fleetAPI=v1beta1"),
        (json!({"modules": {"fleet-installer": {"enabled": true}}}), "needs member.acceptModules"),
        (member(json!({"server": "https://hub.test"})), "needs one of"),
        (member(json!({"server": "http://hub.test", "tokenFile": "/config/token"})), "/member/hub/server"),
        (member(json!({"tokenFile": "/config/token"})), "needs either a server"),
        (member(json!({"tokenSidecar": {"image": "a"}})), "needs member.hub.tokenFile"),
        (json!({"modules": {"work-propogation": {"suspend": true}}}), "modules.work-propogation needs a source"),
        (json!({"modules": {"work-applier": {"enabled": true}}}), "needs role=member"),
        (json!({"modules": {"a": {"source": {"builtin": "a"}, "permissions": [misspelt]}}}), "'namespace'"),
        (json!({"placement": {"kinds": [{"apiVersion": "v1", "kind": "Secret"}]}}), "'resource'"),
    ] {
        assert_contains(render(&values.to_string()).await.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn the_host_is_told_the_size_of_the_volume_for_its_compile_cache() {
    for (limit, flag) in [(json!("300Mi"), "--cache-size=300Mi"), (json!(3_000_000_000u64), "--cache-size=3e+09")] {
        assert_contains(render(&json!({"cache": {"sizeLimit": limit}}).to_string()).await.unwrap(), flag);
        assert!(wasmfleet_engine::api::parse_size(flag.split_once('=').unwrap().1).is_ok(), "{flag}");
    }
    assert!(!render(r#"{"cache": {"sizeLimit": "0"}}"#).await.unwrap().contains("--cache-size"));
}

#[tokio::test]
async fn the_chart_refuses_a_kubernetes_that_would_drop_the_match_conditions_of_webhooks() {
    let render_for = async |version| tool("helm", &["template", &chart(), "--kube-version", version]).await;
    assert_contains(render_for("1.27.16").await.unwrap_err(), ">=1.28.0");
    render_for("1.28.0-eks-1").await.unwrap();
}

#[tokio::test]
async fn the_optional_objects_are_accepted_and_lead_to_the_hosts_pods() {
    let planes = Planes::take().await;
    let (kube, release) = (&planes.member, Release::at(&planes.member, "wasmfleet"));
    let monitoring = "monitoring.coreos.com/v1";
    let (monitor, rules) =
        (Kind(monitoring, "ServiceMonitor", "servicemonitors"), Kind(monitoring, "PrometheusRule", "prometheusrules"));
    for Kind(_, kind, plural) in [monitor, rules] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        kube.create_crd(&json!({"metadata": {"name": format!("{plural}.monitoring.coreos.com")}, "spec": spec})).await;
    }
    let (on, peers) = (json!({"enabled": true}), json!([{"podSelector": {"matchLabels": {"app": "prometheus"}}}]));
    let policy = json!({"enabled": true, "metricsFrom": peers, "egress": [{"ports": [{"port": 443}]}]});
    release
        .apply(&json!({"replicas": 1, "networkPolicy": policy, "serviceMonitor": on, "prometheusRule": on, "dashboard": on, "nodeSelector": {"a": "b"}}))
        .await;

    let key = format!("{HOME}/wasmfleet");
    let selected = async |kind: &str, selector: &Value| {
        let labels = selector["matchLabels"].as_object().unwrap().iter();
        let terms: Vec<_> = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())).collect();
        kube.kubectl(&["get", kind, "-n", HOME, "-l", &terms.join(","), "-o=name"]).await
    };
    assert_eq!(
        selected("services", &kube.get(monitor, &key).await["spec"]["selector"]).await,
        "service/wasmfleet-metrics\n"
    );
    assert_eq!(kube.get(rules, &key).await["spec"], read("deploy/monitoring/alerts.yaml"));
    // With one replica, none has to stay.
    let budget = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    kube.until(budget, &key, json!({"status": {"expectedPods": 1, "desiredHealthy": 0}})).await;
    let policy = kube.get(Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"), &key).await;
    assert_contains(selected("pods", &policy["spec"]["podSelector"]).await, "pod/wasmfleet-");
    let ingress =
        json!([{"ports": [{"port": "metrics"}], "from": peers}, {"ports": [{"port": "webhook"}], "from": null}]);
    assert_has(&policy["spec"], json!({"policyTypes": ["Ingress", "Egress"], "ingress": ingress}));
}

#[tokio::test]
async fn kustomize_builds_the_plain_manifests_and_names_a_member_as_the_chart_does() {
    let planes = Planes::take().await;
    let (kube, deploy) = (&planes.member, repository().join("deploy"));
    let path = |part: &str| deploy.join(part).display().to_string();
    kube.kubectl(&["apply", "--server-side", "-k", &path("kustomize/crds")]).await;
    kube.kubectl(&["wait", "--for=condition=Established", "-f", &path("manifests/crds.yaml")]).await;
    for role in ["engine", "hub", "hub-v1beta1"] {
        let built = tool("kustomize", &["build", &path(&format!("kustomize/{role}"))]).await.unwrap();
        let mut applied = Vec::new();
        for source in [file(&format!("kustomized-{role}.yaml"), built), path(&format!("manifests/{role}.yaml"))] {
            let names = kube.kubectl(&["create", "--dry-run=server", "-o=name", "-f", &source]).await;
            applied.push(names.lines().map(String::from).collect::<std::collections::BTreeSet<_>>());
        }
        assert!(applied[0] == applied[1] && applied[0].contains("deployment.apps/wasmfleet"), "{applied:?}");
    }

    let values = json!({"role": "member", "fleetAPI": ["v1beta1", "v1alpha1"], "member": {"name": "eu-west-1"}});
    let mut kustomized = Vec::<Value>::new();
    for base in ["member", "member-v1beta1"] {
        // Kustomize takes no absolute path.
        let overlay = scratch(&format!("overlay-{base}"));
        std::os::unix::fs::symlink(deploy.join("kustomize"), overlay.join("bases")).unwrap();
        let name = json!({"name": "wasmfleet-member", "namespace": HOME, "literals": ["name=eu-west-1"]});
        let kustomization = json!({"resources": [format!("bases/{base}")], "components": ["bases/member-name"], "configMapGenerator": [name]});
        fs::write(overlay.join("kustomization.yaml"), kustomization.to_string()).unwrap();
        let built = tool("kustomize", &["build", overlay.to_str().unwrap()]).await.unwrap();
        let built = file(&format!("kustomized-{base}.yaml"), built);
        let created = kube.kubectl(&["create", "--dry-run=server", "-o=json", "-f", &built]).await;
        kustomized.extend(serde_json::Deserializer::from_str(&created).into_iter::<Value>().map(Result::unwrap));
    }
    Release::at(kube, "wasmfleet").apply(&values).await;
    for name in [MEMBER_MODULES, V1BETA1_MEMBER_MODULES].concat() {
        let module = kustomized.iter().find(|object| object["metadata"]["name"] == name).unwrap();
        assert_eq!(module["spec"], kube.get(MODULE, name).await["spec"]);
    }
}
