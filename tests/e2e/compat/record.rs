//! For `make golden`: runs today's hosts, and keeps what they store as a release's fixtures.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::fleet::{CLUSTERS, join, placeholder, start_member, start_planes, until_shared};
use super::modules::{PROBE, start_host, to_be_judged, until_answered};
use super::releases::{repository, text};
use super::storage::Plane;
use crate::support::fleet::{deployment, start_hub};
use crate::support::host::{file, tool};
use crate::support::kube::*;
use crate::support::mesh::{service, sides, slice};
use crate::support::registry::Registry;
use crate::support::stage::digest;
use crate::support::{items, scratch};

pub async fn record(release: &Path) {
    static BEGUN: AtomicBool = AtomicBool::new(false);
    assert!(!BEGUN.swap(true, Ordering::SeqCst), "the recording has failed in another test");
    for folder in ["stored", "recordings"].map(|name| release.join(name)) {
        let _first_attempt = fs::remove_dir_all(&folder);
        fs::create_dir(folder).unwrap();
    }
    tokio::join!(modules(release), fleet(release));
}

/// Less what every cluster has of itself, and the credentials that `join` makes.
async fn dump(kube: &Kube, kinds: &[Kind]) -> Vec<Value> {
    let mut found = Vec::new();
    for kind in kinds {
        for mut object in kube.try_list(*kind, None, "").await.unwrap_or_default() {
            let key = key_of(&object);
            let is_the_clusters = ["kube-", "default", "wasmfleet-system"].iter().any(|start| key.starts_with(start));
            if !is_the_clusters
                && !key.ends_with("/kube-root-ca.crt")
                && (kind.1 != "Secret" || key.starts_with("app/"))
            {
                object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
                found.push(kind.object(&key, object));
            }
        }
    }
    found
}

fn lines<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    objects.into_iter().map(|object| format!("{object}\n")).collect()
}

/// Made larger than one CodeChunk by a custom section of zeroes.
fn sdk_guest() -> Vec<u8> {
    let built = wasmfleet_local::cache_dir().join("target/wasm32-unknown-unknown/guest/conformance.wasm");
    let section_of_512_kib = [0, 0x80, 0x80, 0x20];
    let guest = [fs::read(built).expect("run `make golden`"), section_of_512_kib.into(), vec![0; 512 << 10]].concat();
    assert!(guest.len() > 768 << 10);
    guest
}

/// Returns its reference, and leaves the key in the release.
async fn push_signed(registry: &Registry, component: &str, release: &Path) -> String {
    let reference = registry.reference(&format!("answer@{}", registry.push(component, "answer:1").await));
    let sign = "sign --yes --allow-http-registry --key=promise.key --signing-config=promise-signing.json";
    for command in [
        "generate-key-pair --output-key-prefix=promise",
        "signing-config create --out=promise-signing.json",
        "trusted-root create --out=promise-root.json",
        &format!("{sign} --trusted-root=promise-root.json {reference}"),
    ] {
        tool("cosign", &command.split(' ').collect::<Vec<_>>()).await.unwrap();
    }
    fs::copy(scratch("files").join("promise.pub"), release.join("stored/cosign.pub")).unwrap();
    reference
}

async fn modules(release: &Path) {
    let (plane, registry) = tokio::join!(Plane::start("compat-recording", 0), Registry::start("promise"));
    let (sdk, controller) = (file("promise.wasm", sdk_guest()), release.join("guests/rust/controller.wasm"));
    let (kube, controller) = (&plane.kube, controller.to_str().unwrap());
    let signed = push_signed(&registry, controller, release).await;
    let to_registry = ["--allow-egress=127.0.0.1", &registry.flag];
    let mut host = start_host("compat-recording", kube, release, &registry.address, &to_registry).await;
    for namespace in ["wasmfleet-system", "promise", "promise-pulled", "promise-rolled-back"] {
        kube.ensure_namespace(namespace).await;
    }
    let login = json!({"auths": {&registry.address: {"username": "any", "password": "any"}}}).to_string();
    let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login}});
    kube.create(SECRET, "wasmfleet-system/pull", secret).await;

    let mut specs = text(&repository().join("tests/compat/golden/source/modules.yaml"))
        .replace("SIGNED_REFERENCE", &format!("'{signed}'"));
    for (component, word, config) in [(&*sdk, "SDK_DIGEST", "{}"), (controller, "CONTROLLER_DIGEST", "namespace: none")]
    {
        let config = file("promise-config.yaml", config);
        kube.wasmfleet(&["deploy", component, "--name=none", "--config", &config, "--upload-only"]).await.unwrap();
        specs = specs.replace(word, &format!("'{}'", digest(&fs::read(component).unwrap())));
    }
    for (name, spec) in serde_saphyr::from_str::<BTreeMap<String, Value>>(&specs).unwrap() {
        kube.create(MODULE, &name, json!({"spec": spec})).await;
    }
    kube.until_condition(MODULE, "everything", "Proven=True").await;
    kube.patch(MODULE, "everything", json!({"spec": {"config": {"greeting": "second"}}})).await;
    kube.until_condition(MODULE, "everything", "Proven=True").await;
    until_answered(kube, "promise-pulled/early").await;
    until_answered(kube, "promise-rolled-back/early").await;
    kube.patch(MODULE, "rolled-back", json!({"spec": {"config": {"crash": true}}})).await;
    kube.until_condition(MODULE, "rolled-back", "Ready=False/RolledBack").await;
    save_recordings(kube, release).await;
    for name in ["everything", "pulled", "suspended"] {
        kube.until_condition(MODULE, name, "Previewed=True").await;
    }
    host.stop().await;

    let mut stored = dump(kube, &[CRD, NAMESPACE, CONFIG_MAP, PROBE, MODULE, PREVIEW]).await;
    stored.retain(|object| object["spec"]["group"] != "wasmfleet.dev");
    fs::write(release.join("stored/modules.jsonl"), lines(&stored)).unwrap();
    fs::write(release.join("stored/code.jsonl"), lines(&dump(kube, &[CODE_CHUNK]).await)).unwrap();
}

/// The first reconcile of each thing that a Probe can do, and a review at each point.
async fn save_recordings(kube: &Kube, release: &Path) {
    kube.create(CONFIG_MAP, "promise/patch-target", json!({"data": {"a": "1"}})).await;
    kube.create(CONFIG_MAP, "promise/errors-target", json!({})).await;
    let judged = json!({"metadata": {"labels": {"judged": "second"}}});
    kube.until_admitted(CONFIG_MAP, "promise/review", to_be_judged(), judged).await;
    let deeds =
        ["children", "read", "patch", "errors", "report", "later", "system", "cluster", "consult", "fail", "crash"];
    for deed in deeds {
        let spec = json!({"do": deed, "data": {"k": "é"}, "selector": "", "get": "patch-target"});
        kube.create(PROBE, &format!("promise/{deed}"), json!({"spec": spec})).await;
    }
    for name in deeds.iter().chain(&["review"]) {
        let key = format!("promise/{name}");
        let list = async || {
            let listed = kube.wasmfleet(&["recordings", "everything", "--key", &key, "-o=json"]).await.unwrap();
            let listed: Value = serde_json::from_str(&listed).unwrap();
            items(&listed)
                .iter()
                .find(|entry| entry["by"] != "words")
                .map(|entry| entry["id"].as_str().unwrap().to_owned())
        };
        let (id, folder) = (crate::support::until(&key, list, Option::is_some).await.unwrap(), scratch("compat-saved"));
        let saved =
            kube.wasmfleet(&["recordings", "everything", &id, "--save", folder.to_str().unwrap()]).await.unwrap();
        fs::write(release.join(format!("recordings/{name}.json")), text(Path::new(saved.trim()))).unwrap();
    }
    // These would not stay as they are.
    for deed in ["crash", "fail", "patch", "read"] {
        kube.delete(PROBE, &format!("promise/{deed}")).await;
    }
}

async fn fleet(release: &Path) {
    let (name, mut crds) = ("compat-recording-fleet", BTreeMap::new());
    let mut planes = start_planes(name).await;
    let [hub, one, two] = &planes.each_ref().map(|plane| plane.kube.clone());
    let mut hub_host = start_hub(name, hub, &hub.host_kubeconfig).await;
    for plane in &mut planes {
        plane.start_controllers().await;
    }
    let mut member_host = start_member(name, one, &join(name, &planes).await).await;
    hub.until_condition(MEMBER, "one", "Joined=True").await;

    hub.namespace("app").await;
    hub.create(CONFIG_MAP, "app/settings", json!({"data": {"kept": "<é>", "dropped": "later"}})).await;
    hub.create(CONFIG_MAP, "app/dropped", json!({})).await;
    hub.create(SECRET, "app/key", json!({"stringData": {"k": "no secret"}})).await;
    hub.create(DEPLOYMENT, "app/web", deployment("app/web")).await;
    hub.create(SERVICE, "app/web", service()).await;
    // Or the placement would change once more, when the hub's controller numbers the Deployment.
    hub.until(DEPLOYMENT, "app/web", json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "1"}}}))
        .await;
    hub.place_namespace("app", &["one"]).await;

    hub.namespace("shop").await;
    hub.create(SERVICE, "shop/orders", service()).await;
    hub.create(MCS, "shop/orders", json!({"spec": sides(&["one"], &["two"])})).await;
    one.until(SERVICE, "shop/orders", json!({})).await;
    one.create(SLICE, "shop/orders", slice("orders", "10.1.0.1")).await;
    until_shared(two, "10.1.0.1").await;
    hub.until_condition(MCS, "shop/orders", "EndpointSliceDispatched=True").await;
    hub.until_condition(SERVICE_CLUSTER, "fleet-system/one", "Ready=True").await;
    hub_host.stop().await;
    member_host.stop().await;

    let built_in = [NAMESPACE, CONFIG_MAP, SECRET, DEPLOYMENT, SERVICE, SLICE, ROLE, ROLE_BINDING];
    let ours = [
        MODULE,
        MEMBER,
        INTERNAL_MEMBER,
        PLACEMENT,
        WORK,
        APPLIED_WORK,
        CLUSTER,
        MCS,
        KARMADA_WORK,
        SERVICE_CLUSTER,
        FERRY,
    ];
    for (cluster, Plane { kube, .. }) in CLUSTERS.iter().zip(&planes) {
        let stored = lines(&dump(kube, &[&built_in[..], &ours].concat()).await);
        let stored = CLUSTERS
            .iter()
            .zip(&planes)
            .fold(stored, |text, (name, at)| text.replace(&at.plane.server(), &placeholder(name)));
        fs::write(release.join(format!("stored/{cluster}.jsonl")), stored).unwrap();
        for crd in dump(kube, &[CRD]).await {
            let metadata = json!({"name": crd["metadata"]["name"], "annotations": crd["metadata"]["annotations"]});
            let key = key_of(&crd);
            crds.entry(key.clone()).or_insert(CRD.object(&key, json!({"metadata": metadata, "spec": crd["spec"]})));
        }
    }
    fs::write(release.join("stored/crds.jsonl"), lines(crds.values())).unwrap();
}
