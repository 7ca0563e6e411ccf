//! Puts stored objects straight into etcd, as an upgrade finds them. The API would give each a new uid and generation,
//! and uids are part of the fleet's hashes.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use wasmfleet_local::{ControlPlane, Options};

use super::releases::objects;
use crate::support::host::file;
use crate::support::kube::{Kube, key_of};
use crate::support::{compile_builtins, scratch, tools, until};

pub struct Plane {
    pub kube: Kube,
    pub plane: ControlPlane,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn title(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), key_of(object))
}

fn crd_of<'a>(object: &Value, crds: &'a [Value]) -> Option<&'a Value> {
    let group = text(&object["apiVersion"]).split('/').next().unwrap();
    crds.iter().find(|crd| crd["spec"]["group"] == group && crd["spec"]["names"]["kind"] == object["kind"])
}

fn etcd_key(object: &Value, crds: &[Value]) -> String {
    let folder = match (crd_of(object, crds), text(&object["kind"])) {
        (Some(crd), _) => format!("{}/{}", text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["plural"])),
        (None, "Service") => "services/specs".into(),
        (None, kind) => format!("{}s", kind.to_lowercase()),
    };
    format!("/registry/{folder}/{}", key_of(object))
}

impl Plane {
    /// With no CRD, whatever `WASMFLEET_TEST_CRDS` says, and as yet without its controllers.
    pub async fn start(name: &str, index: u8) -> Self {
        compile_builtins().await;
        let options = Options { index, audit: true, ..Options::default() };
        let plane = ControlPlane::start(&tools().await, &scratch("planes"), name, options).await.unwrap();
        Self { kube: Kube::of(&plane).await, plane }
    }

    pub async fn start_controllers(&mut self) {
        self.plane.start_controllers(&tools().await).unwrap();
    }

    fn list_file(&self, objects: &[&Value]) -> String {
        file(
            &format!("{}.json", self.plane.name),
            json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        )
    }

    /// With the release's own CRDs, which the host then has to upgrade.
    pub async fn restore(&self, release: &Path, stored: &[Value]) {
        let (mut crds, stored): (Vec<_>, Vec<_>) =
            stored.iter().cloned().partition(|object| object["kind"] == "CustomResourceDefinition");
        crds.extend(objects(&release.join("stored/crds.jsonl")));
        let is_needed = |crd: &&Value| {
            crd["spec"]["group"] == "wasmfleet.dev" || stored.iter().any(|object| crd_of(object, &crds) == Some(crd))
        };
        let needed = self.list_file(&crds.iter().filter(is_needed).collect::<Vec<_>>());
        self.kube.kubectl(&["create", "-f", &needed]).await;
        for object in &stored {
            let mut etcdctl = tokio::process::Command::new(tools().await.kubectl.with_file_name("etcdctl"));
            etcdctl.args(["--endpoints=unix://etcd:1", "--dial-timeout=60s", "--command-timeout=60s", "put"]);
            etcdctl
                .arg(etcd_key(object, &crds))
                .current_dir(&self.plane.dir)
                .stdin(Stdio::piped())
                .stdout(Stdio::null());
            let mut etcdctl = etcdctl.kill_on_drop(true).spawn().unwrap();
            etcdctl.stdin.take().unwrap().write_all(object.to_string().as_bytes()).await.unwrap();
            assert!(etcdctl.wait().await.unwrap().success(), "cannot store {}", title(object));
        }
        let all = self.list_file(&stored.iter().collect::<Vec<_>>());
        let get = async || self.kube.try_kubectl(&["get", "-f", &all, "-o=name"]).await;
        until("the stored objects to be served", get, Result::is_ok).await.unwrap();
    }

    /// Each of them as it is now, in their order. All must exist.
    pub async fn read(&self, stored: &[Value]) -> Vec<Value> {
        let all = self.list_file(&stored.iter().collect::<Vec<_>>());
        let list: Value = serde_json::from_str(&self.kube.kubectl(&["get", "-f", &all, "-o=json"]).await).unwrap();
        assert_eq!(list["items"].as_array().unwrap().len(), stored.len());
        serde_json::from_value(list["items"].clone()).unwrap()
    }
}

/// All of an object but its status and the server's bookkeeping.
pub fn substance(object: &Value) -> Value {
    let mut object = object.clone();
    if object["kind"] == "CustomResourceDefinition" {
        // It alone is restored through the API.
        object["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| !["uid", "creationTimestamp"].contains(&&**field));
    }
    object.as_object_mut().unwrap().remove("status");
    object["metadata"].as_object_mut().unwrap().retain(|field, _| !["managedFields", "generation"].contains(&&**field));
    object
}

/// What the release's CodeChunks hold, by digest.
pub fn stored_code(release: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut code = BTreeMap::<_, Vec<u8>>::new();
    for chunk in objects(&release.join("stored/code.jsonl")) {
        let digest = text(&chunk["metadata"]["name"]).rsplit_once('-').unwrap().0.replace('-', ":");
        let gzip = STANDARD.decode(text(&chunk["spec"]["gzip"])).unwrap();
        flate2::read::GzDecoder::new(&gzip[..]).read_to_end(code.entry(digest).or_default()).unwrap();
    }
    code
}

/// The guest in `sdk/rust`, as the release's own SDK built it. It is kept as stored code alone.
pub fn sdk_guest(release: &Path) -> Vec<u8> {
    let modules = objects(&release.join("stored/modules.jsonl"));
    let module = modules.iter().find(|object| title(object) == "Module everything").unwrap();
    stored_code(release).remove(text(&module["spec"]["source"]["stored"]["digest"])).unwrap()
}
