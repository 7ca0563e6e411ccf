//! A test's own namespace, host, proxy and puppet, on a control plane that the engine's tests share.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use wasmfleet_local::{ControlPlane, Options};

use super::host::{Host, file, wasmfleet};
use super::kube::{CONFIG_MAP, Kube, MODULE, key_of};
use super::proxy::Proxy;
use super::shared::hold_until_the_test_ends;
use super::{control_plane_with, guest, has, tools, until};

/// The shared plane. It serves Modules, and has the puppet's code stored.
pub async fn plane() -> Kube {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = async || {
        let plane = start_plane("engine").await;
        // No host selects it. Code that no Module names would be collected.
        Kube::of(&plane).await.create(MODULE, "keeps-the-puppet", json!({"spec": {"source": puppet_source()}})).await;
        plane
    };
    Kube::of(PLANE.get_or_init(start).await).await
}

/// Deletes the Modules of the stages whose tests have ended, and notes this one. The API server decodes every Module
/// for each host that starts, whatever its selector.
async fn sweep(kube: &Kube, stage: &str) {
    static STAGES: Mutex<Vec<Arc<String>>> = Mutex::new(Vec::new());
    let stage = Arc::new(stage.to_owned());
    hold_until_the_test_ends(stage.clone());
    let ended: Vec<_> = {
        let mut stages = STAGES.lock();
        stages.push(stage);
        stages.extract_if(.., |stage| Arc::strong_count(stage) == 1).collect()
    };
    for stage in ended {
        for module in kube.try_list(MODULE, None, &stage).await.unwrap() {
            kube.delete_if_present(MODULE, &key_of(&module)).await;
        }
    }
}

pub async fn start_plane(name: &str) -> ControlPlane {
    start_plane_with(name, &[]).await
}

pub async fn start_plane_with(name: &str, api_server_flags: &'static [&'static str]) -> ControlPlane {
    let mut plane = control_plane_with(name, Options { audit: true, api_server_flags, ..Options::default() }).await;
    let kube = Kube::of(&plane).await;
    Host::start(&format!("{name}-setup"), &kube.host_kubeconfig, &[]).ready().await.stop().await;
    plane.start_controllers(&tools().await).unwrap();
    let config = file(&format!("{name}-setup.yaml"), "namespace: none");
    let upload = [
        "deploy",
        &guest("puppet"),
        "--name",
        "none",
        "--config",
        &config,
        "--upload-only",
        "--kubeconfig",
        &kube.kubeconfig,
    ];
    wasmfleet(&upload).await.unwrap();
    plane
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

fn puppet_source() -> Value {
    json!({"stored": {"digest": digest(&std::fs::read(guest("puppet")).unwrap())}})
}

pub struct Stage {
    /// Of the namespace, the Module and the host.
    pub name: &'static str,
    pub kube: Kube,
    pub proxy: Proxy,
    pub host: Host,
    pub flags: Vec<String>,
}

impl Stage {
    /// With a puppet that may do anything to the ConfigMaps of its namespace.
    pub async fn new(name: &'static str) -> Self {
        Self::with_spec(name, json!({})).await
    }

    /// With these fields in place of the puppet's usual ones.
    pub async fn with_spec(name: &'static str, spec: Value) -> Self {
        let stage = Self::empty(name, &[]).await;
        stage.add_puppet(name, spec).await;
        stage
    }

    /// With no Module yet.
    pub async fn empty(name: &'static str, flags: &[&str]) -> Self {
        let kube = plane().await;
        sweep(&kube, name).await;
        Self::on(kube, name, flags).await
    }

    pub async fn on(kube: Kube, name: &'static str, flags: &[&str]) -> Self {
        kube.namespace(name).await;
        let proxy = Proxy::to(&kube.host_kubeconfig).await;
        let flags: Vec<_> =
            flags.iter().map(ToString::to_string).chain([format!("--module-selector=test={name}")]).collect();
        let host =
            Host::start(name, &proxy.kubeconfig, &flags.iter().map(String::as_str).collect::<Vec<_>>()).ready().await;
        Self { name, kube, proxy, host, flags }
    }

    /// Stops the host, and starts another with these variables.
    pub async fn restart(&mut self, environment: &[(&str, &str)]) {
        self.host.stop().await;
        self.start_again(environment).await;
    }

    pub async fn start_again(&mut self, environment: &[(&str, &str)]) {
        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        self.host = Host::start_with(self.name, &self.proxy.kubeconfig, &flags, environment).ready().await;
    }

    pub fn puppet_spec(&self, overrides: Value) -> Value {
        let mut spec = json!({"source": puppet_source(), "config": {"namespace": self.name}, "permissions": [self.own_config_maps()]});
        spec.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        spec
    }

    pub fn own_config_maps(&self) -> Value {
        config_maps_in(self.name)
    }

    pub async fn add_module(&self, name: &str, spec: Value) {
        self.kube.create(MODULE, name, json!({"metadata": {"labels": {"test": self.name}}, "spec": spec})).await;
    }

    /// Returns once it serves and its watch is filled.
    pub async fn add_puppet(&self, name: &str, overrides: Value) {
        self.add_module(name, self.puppet_spec(overrides)).await;
        self.kube.until_condition(MODULE, name, "Synced=True").await;
    }

    /// A second puppet on the same host, with a namespace of this name.
    pub async fn add_neighbour(&self, name: &str) {
        self.kube.namespace(name).await;
        self.add_puppet(name, json!({"config": {"namespace": name}, "permissions": [config_maps_in(name)]})).await;
    }

    pub async fn edit(&self, spec: Value) -> Value {
        self.kube.patch(MODULE, self.name, json!({"spec": spec})).await
    }

    pub async fn active(&self) -> Value {
        self.kube.get(MODULE, self.name).await["status"]["active"].take()
    }

    /// A puppet with no keys, whose policy follows `script`. Returns once it is attached.
    pub async fn add_policy(&self, name: &str, script: Value, mut attachment: Value) {
        attachment["name"] = json!("puppet");
        let config = json!({"namespace": "none", "policy": script});
        self.add_puppet(name, json!({"config": config, "permissions": [config_maps_in("none"), self.own_config_maps()], "policies": [attachment]})).await;
        self.kube.until_condition(MODULE, name, "Attached=True").await;
    }

    pub async fn until_module(&self, condition: &str, text: &str) -> Value {
        self.kube.until_message(MODULE, self.name, condition, text).await
    }

    /// A name alone is in the stage's namespace.
    pub fn key(&self, name: &str) -> String {
        if name.contains('/') { name.into() } else { format!("{}/{name}", self.name) }
    }

    /// Creates or changes a ConfigMap.
    pub async fn put(&self, name: &str, body: Value) {
        self.kube.put(CONFIG_MAP, &self.key(name), body).await;
    }

    /// Creates or changes a key of the puppet's, whose reconciles take these steps.
    pub async fn script(&self, name: &str, steps: Value) {
        self.script_with(name, steps, json!({})).await;
    }

    pub async fn script_with(&self, name: &str, steps: Value, mut data: Value) {
        data["script"] = json!(steps.to_string());
        self.put(name, json!({"metadata": {"labels": {"puppet": ""}}, "data": data})).await;
    }

    /// All that the puppet has logged of this key, in order.
    pub fn said(&self, name: &str) -> Vec<Value> {
        let log = self.host.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line.split_once(": puppet ")?.1).ok());
        lines.filter(|said| said["name"] == name.rsplit('/').next().unwrap()).collect()
    }

    /// What the steps answered in each reconcile of this key that reached its end.
    pub fn answers(&self, name: &str) -> Vec<Value> {
        self.said(name).iter().filter(|said| said["at"] == "end").map(|said| said["answers"].clone()).collect()
    }

    /// Waits until the latest reconcile's answers have the pattern.
    pub async fn until_answers(&self, name: &str, pattern: Value) -> Value {
        let latest = async || self.answers(name).pop().unwrap_or_default();
        until(&format!("{name} to answer {pattern}"), latest, |answers| has(answers, &pattern)).await
    }

    pub async fn until_said(&self, name: &str, pattern: Value) {
        until(
            &format!("{name} to say {pattern}"),
            async || self.said(name),
            |said| said.iter().any(|line| has(line, &pattern)),
        )
        .await;
    }

    /// Returns once the host has seen, and had the time to act on, every ConfigMap change of the namespace so far.
    pub async fn barrier(&self) {
        let mark = self.answers("barrier").len().to_string();
        self.script_with("barrier", json!([{"get": {"name": "barrier"}}]), json!({"mark": mark})).await;
        self.until_answers("barrier", json!([{"mark": mark}])).await;
    }
}

pub fn config_maps_in(namespace: &str) -> Value {
    json!({"apiGroups": [""], "resources": ["configmaps"], "namespaces": [namespace], "verbs": ["*"]})
}
