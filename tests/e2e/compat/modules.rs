//! Modules and their code, as a release's host left them.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::releases::objects;
use super::storage::{Plane, substance, title};
use super::{recorded_releases, unique};
use crate::support::host::Host;
use crate::support::kube::{CONFIG_MAP, Kind, Kube, MODULE, key_of};
use crate::support::{assert_has, condition, has, items};

pub const PROBE: Kind = Kind("conformance.test/v1", "Probe", "probes");
const MUTATING_WEBHOOKS: Kind =
    Kind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

/// It takes only uploaded code, and what the release's key has signed in this registry.
pub async fn start_host(name: &str, kube: &Kube, release: &Path, registry: &str, more: &[&str]) -> Host {
    let flags = [
        &format!("--cluster=other={}", kube.host_kubeconfig),
        &format!("--verify-key={}", release.join("stored/cosign.pub").display()),
        &format!("--allow-source=stored,oci://{registry}"),
    ];
    Host::start(name, &kube.host_kubeconfig, &[&flags.map(String::as_str), more].concat()).ready().await
}

pub async fn until_answered(kube: &Kube, key: &str) {
    kube.create(CONFIG_MAP, key, json!({"metadata": {"labels": {"ask": ""}}, "data": {"question": "why"}})).await;
    kube.until(CONFIG_MAP, key, json!({"data": {"answer": "rust heard why"}})).await;
}

pub fn to_be_judged() -> Value {
    json!({"metadata": {"labels": {"judge": "me"}}, "data": {"verdict": "change"}})
}

/// The host rewrites each status whole, so what it has failed to read is then gone.
async fn assert_status_survives(kube: &Kube, stored: &Value) {
    let (name, was) = (key_of(stored), &stored["status"]);
    kube.patch(MODULE, &name, json!({"spec": {"logLevel": "Warn"}})).await;
    for kind in ["Ready", "Proven", "Previewed"].map(|kind| condition(was, kind)).iter().filter(|kind| !kind.is_null())
    {
        let [kind, status, reason] = ["type", "status", "reason"].map(|field| kind[field].as_str().unwrap());
        kube.until_condition(MODULE, &name, &format!("{kind}={status}/{reason}")).await;
    }
    // A builtin's code, and so its revision, changes with the host.
    if stored["spec"]["source"]["builtin"].is_null() {
        let kept = ["active", "lastGood", "rejected", "history"].map(|field| (field, was[field].clone()));
        let status = kube.get(MODULE, &name).await["status"].take();
        assert_has(&status, kept.into_iter().collect());
        assert_eq!(status["candidate"]["id"], was["candidate"]["id"]);
    }
}

#[tokio::test]
async fn stored_modules_keep_their_revisions_and_run_their_stored_code() {
    for release in recorded_releases().await {
        let name = unique("modules", &release);
        let stored = ["modules", "code"].map(|file| objects(&release.join(format!("stored/{file}.jsonl")))).concat();
        let plane = Plane::start(&name, 0).await;
        plane.restore(&release, &stored).await;
        // Its pull Secret is not stored, so the host never dials this address, and `pulled` has only its stored copy.
        let pulled = stored.iter().find(|object| title(object) == "Module pulled").unwrap();
        let registry = pulled["spec"]["source"]["oci"]["reference"].as_str().unwrap().split('/').next().unwrap();
        let (kube, _host) = (&plane.kube, start_host(&name, &plane.kube, &release, registry, &[]).await);

        until_answered(kube, "promise-pulled/later").await;
        until_answered(kube, "promise-rolled-back/later").await;
        kube.create(PROBE, "promise/after", json!({"spec": {"do": "consult"}})).await;
        kube.until(PROBE, "promise/after", json!({"status": {"words": "well, second"}})).await;
        let judged = json!({"metadata": {"labels": {"judged": "second"}}});
        kube.until_admitted(CONFIG_MAP, "promise/later", to_be_judged(), judged).await;
        // During an upgrade, the earlier host's webhooks lead to this one.
        let url = kube.get(MUTATING_WEBHOOKS, "judges").await["webhooks"][0]["clientConfig"]["url"].take();
        assert_eq!(url.as_str().unwrap().splitn(4, '/').last(), Some("everything/judge.promise.test"));

        // Each host withdraws the Previews that it finds, and rehearses afresh.
        let kept: Vec<_> = stored.iter().filter(|object| object["kind"] != "Preview").cloned().collect();
        for (was, is) in kept.iter().zip(plane.read(&kept).await) {
            assert!(has(&is, &substance(was)), "{} is not whole: {is:.2000}", title(was));
        }
        for module in stored.iter().filter(|object| object["kind"] == "Module") {
            assert_status_survives(kube, module).await;
        }
    }
}

/// The fields of the schema that none of the values has.
fn unused(path: &str, schema: &Value, values: &[&Value]) -> BTreeSet<String> {
    let mut found = BTreeSet::from_iter(values.is_empty().then(|| path.to_owned()));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let values: Vec<_> = values.iter().filter_map(|value| value.get(name)).collect();
        found.extend(unused(&format!("{path}.{name}"), field, &values));
    }
    if schema["items"].is_object() {
        found.extend(unused(path, &schema["items"], &values.iter().flat_map(|list| items(list)).collect::<Vec<_>>()));
    }
    found
}

#[tokio::test]
async fn the_stored_modules_use_every_field_of_their_spec() {
    for release in recorded_releases().await {
        let [crds, stored] = ["crds", "modules"].map(|file| objects(&release.join(format!("stored/{file}.jsonl"))));
        let crd = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == "Module").unwrap();
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let specs: Vec<_> = stored.iter().filter(|object| object["kind"] == "Module").map(|one| &one["spec"]).collect();
        assert_eq!(
            unused("spec", schema, &specs),
            BTreeSet::new(),
            "add them to tests/compat/golden/source/modules.yaml"
        );
        assert!(unused("spec", schema, &specs[..1]).contains("spec.candidate.source.oci.pullSecret"));
    }
}
