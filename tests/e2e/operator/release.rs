//! The chart on real API servers, through the real helm. A Pod's host runs as a process, with its ServiceAccount's token.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};
use wasmfleet_local::{ControlPlane, Port};

use crate::support::credentials::Credentials;
use crate::support::host::{Host, file, tool};
use crate::support::kube::{CONFIG_MAP, DEPLOYMENT, Kube, MEMBER, MODULE, NAMESPACE, POD, SECRET, WEBHOOKS};
use crate::support::shared::Shared;
use crate::support::{control_plane, items, repository, scratch, tools, until};

pub const HOME: &str = "wasmfleet-system";
pub const MEMBER_NAME: &str = "eu-1";
pub const V1BETA1_MEMBER_MODULES: [&str; 2] = ["fleet-agent", "fleet-applier"];

pub fn chart() -> String {
    repository().join("deploy/chart").display().to_string()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn audit_log(kube: &Kube) -> String {
    fs::read_to_string(&kube.audit_log).unwrap()
}

/// Two clusters with no release, which a test has to itself. [`HOME`] enforces the restricted Pod Security level.
pub struct Planes {
    pub hub: Kube,
    pub member: Kube,
    _planes: OwnedMutexGuard<Vec<ControlPlane>>,
}

impl Planes {
    pub async fn take() -> Self {
        static PLANES: Shared<Mutex<Vec<ControlPlane>>> = Shared::new();
        Self::lock(PLANES.get(async || Mutex::default()).await, "chart").await
    }

    /// For a test that leaves CRDs behind which change what the chart renders.
    pub async fn unshared(name: &str) -> Self {
        Self::lock(Arc::default(), name).await
    }

    async fn lock(planes: Arc<Mutex<Vec<ControlPlane>>>, name: &str) -> Self {
        let mut planes = planes.lock_owned().await;
        if planes.is_empty() {
            let (hub, member) = (format!("{name}-hub"), format!("{name}-member"));
            *planes = <[_; 2]>::from(tokio::join!(control_plane(&hub, 0), control_plane(&member, 1))).into();
            for plane in planes.iter_mut() {
                plane.start_controllers(&tools().await).unwrap();
            }
        }
        let (hub, member) = (Kube::of(&planes[0]).await, Kube::of(&planes[1]).await);
        tokio::join!(clear(&hub), clear(&member));
        Self { hub, member, _planes: planes }
    }

    /// Runs `wasmfleet join`, and then the Helm command that it prints.
    pub async fn join(&self, member_context: &str, more: &[&str]) {
        let kubeconfig = file(&format!("{member_context}'s kubeconfig"), fs::read(&self.member.kubeconfig).unwrap());
        let flags = ["--member-context", member_context, "--image-repository=registry.example.com/wasmfleet"];
        let join = ["join", MEMBER_NAME, "--heartbeat-period-seconds=1", "--member-kubeconfig", &kubeconfig];
        let printed = self.hub.wasmfleet(&[&join[..], &flags, more].concat()).await.unwrap();
        let helm = printed.lines().find(|line| line.trim().starts_with("helm ")).unwrap();
        tool("sh", &["-c", &format!("cd \"$0\" && {helm}"), repository().to_str().unwrap()]).await.unwrap();
    }
}

async fn clear(kube: &Kube) {
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    kube.put(NAMESPACE, HOME, restricted).await;
    for name in Release::at(kube, "").helm(&["list", "--short"]).await.unwrap().lines() {
        Release::at(kube, name).uninstall().await;
    }
    for kind in [MODULE, WEBHOOKS] {
        for object in kube.try_list(kind, None, "").await.unwrap_or_default() {
            kube.delete_if_present(kind, text(&object["metadata"]["name"])).await;
        }
    }
}

/// Its name must contain `wasmfleet`, and is then its Deployment's too.
pub struct Release {
    kube: Kube,
    name: String,
    webhook: Port,
    /// How long the audit log was at first.
    earlier_requests: usize,
}

impl Release {
    pub fn at(kube: &Kube, name: &str) -> Self {
        let earlier_requests = audit_log(kube).rfind('\n').map_or(0, |end| end + 1);
        Self { kube: kube.clone(), name: name.into(), webhook: Port::reserve().unwrap(), earlier_requests }
    }

    pub async fn helm(&self, arguments: &[&str]) -> Result<String, String> {
        tool("helm", &[arguments, &["--kubeconfig", &self.kube.kubeconfig, "--namespace", HOME]].concat()).await
    }

    /// Installs or upgrades. Webhooks go to a loopback port, since nothing may dial a Service here.
    pub async fn try_apply(&self, values: &Value, flags: &[&str]) -> Result<String, String> {
        let values = file(&format!("values-{}.json", self.webhook.address.port()), values.to_string());
        let url = format!("--set=webhook.url=https://{}", self.webhook.address);
        self.helm(&[&["upgrade", "--install", &self.name, &chart(), "--values", &values, &url], flags].concat()).await
    }

    pub async fn apply(&self, values: &Value) -> String {
        self.try_apply(values, &[]).await.unwrap()
    }

    pub async fn uninstall(&self) {
        self.helm(&["uninstall", &self.name]).await.unwrap();
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{HOME}:{}", self.name)
    }

    pub async fn may(&self, request: &str) -> bool {
        let user = format!("--as={}", self.user());
        let arguments: Vec<_> = ["auth", "can-i", &user].into_iter().chain(request.split(' ')).collect();
        self.kube.try_kubectl(&arguments).await.is_ok()
    }

    pub async fn pod(&self) -> Value {
        self.kube.get(DEPLOYMENT, &format!("{HOME}/{}", self.name)).await["spec"]["template"]["spec"].take()
    }

    /// What stands for this path of the Pod's.
    pub fn path(&self, in_pod: &str) -> PathBuf {
        scratch(&format!("pod-{}", self.webhook.address.port())).join(in_pod.trim_start_matches('/'))
    }

    /// Has the Pod admitted, fills its volumes, and runs its arguments.
    pub async fn start(&self) -> Host {
        let pod = self.pod().await;
        self.kube.admit(POD, &format!("{HOME}/trial"), json!({"spec": pod})).await.unwrap();
        let container = &pod["containers"][0];
        let mounts = items(&container["volumeMounts"]);
        let relocated = |given: &str| {
            let mut paths = mounts.iter().map(|mount| format!("{}/", text(&mount["mountPath"])));
            let moved = |given: String, path: String| given.replace(&path, self.path(&path).to_str().unwrap());
            paths.by_ref().fold(given.to_owned(), moved)
        };
        for mount in mounts {
            let folder = self.path(text(&mount["mountPath"]));
            fs::create_dir_all(&folder).unwrap();
            let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            for (name, contents) in self.files(volume).await {
                fs::write(folder.join(name), relocated(&contents)).unwrap();
            }
        }

        // The tests share compiled code, log everything and listen on loopback alone.
        let replaced = ["--cache-dir=", "--log-level=", "--webhook-bind-address="];
        let given = items(&container["args"])[1..].iter().map(text);
        let mut flags: Vec<_> =
            given.filter(|flag| !replaced.iter().any(|name| flag.starts_with(name))).map(relocated).collect();
        flags.extend([format!("--namespace={HOME}"), format!("--webhook-bind-address={}", self.webhook.address)]);
        let token = self.kube.kubectl(&["create", "token", text(&pod["serviceAccountName"]), "-n", HOME]).await;
        let account = Credentials { token: token.trim().into(), ..Credentials::of(&self.kube) };
        let name = format!("chart-{}", self.webhook.address.port());
        let kubeconfig = file(&format!("{name}.kubeconfig"), account.kubeconfig().to_string());
        Host::start(&name, &kubeconfig, &flags.iter().map(String::as_str).collect::<Vec<_>>()).ready().await
    }

    async fn files(&self, volume: &Value) -> Vec<(String, String)> {
        let (kind, name) = match (volume["secret"]["secretName"].as_str(), volume["configMap"]["name"].as_str()) {
            (Some(name), _) => (SECRET, name),
            (_, Some(name)) => (CONFIG_MAP, name),
            _ => return Vec::new(),
        };
        let object = self.kube.get(kind, &format!("{HOME}/{name}")).await;
        let decoded = |value: &Value| match kind.1 {
            "Secret" => String::from_utf8(STANDARD.decode(text(value)).unwrap()).unwrap(),
            _ => text(value).into(),
        };
        object["data"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), decoded(value))).collect()
    }

    /// Waits until these, and no others, are the release's Modules, and all is well with them.
    pub async fn until_serving(&self, host: &Host, names: &[&str]) {
        let mut modules = self.kube.list(MODULE, None).await;
        modules.retain(|module| module["metadata"]["labels"]["app.kubernetes.io/instance"] == self.name);
        let (found, mut wanted) =
            (modules.iter().map(|module| text(&module["metadata"]["name"])).collect::<Vec<_>>(), names.to_vec());
        wanted.sort_unstable();
        assert_eq!(found, wanted);
        for name in names {
            let ready = async || host.metric("wasmfleet_module_ready", &format!("\"{name}\"")).await;
            until(&format!("this host to run {name}"), ready, |ready| *ready == Some(1.0)).await;
            for condition in ["Ready=True", "Authorized=True", "Synced=True"] {
                self.kube.until_condition(MODULE, name, condition).await;
            }
        }
    }

    /// The requests that RBAC has refused this release's ServiceAccount so far.
    pub fn refusals(&self) -> Vec<String> {
        let log = audit_log(&self.kube).split_off(self.earlier_requests);
        let refused = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains("\"forbid\""));
        let entries = refused.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let ours = entries.filter(|entry| entry["user"]["username"] == self.user());
        ours.map(|entry| format!("{} {}", entry["verb"], entry["requestURI"])).collect()
    }
}

/// Waits for a heartbeat that the member's present host has sent.
pub async fn until_heard(hub: &Kube, name: &str) {
    let heartbeat = async || hub.get(MEMBER, name).await["status"]["agentStatus"][0]["lastReceivedHeartbeat"].clone();
    for _ in 0..2 {
        let before = heartbeat().await;
        until("a heartbeat", heartbeat, |now| *now != before).await;
    }
    hub.until_condition(MEMBER, name, "Joined=True").await;
}
