//! An administrator's hands on a cluster. It shares no code with the host, and panics on whatever is unexpected.

use std::path::PathBuf;

use http::Method;
use serde_json::{Value, json};
use wasmfleet_local::{ControlPlane, User};

use super::{condition, has, items, repository, until};

/// The API version, the kind and the plural.
#[derive(Clone, Copy, Debug)]
pub struct Kind(pub &'static str, pub &'static str, pub &'static str);

pub const API_SERVICE: Kind = Kind("apiregistration.k8s.io/v1", "APIService", "apiservices");
pub const APPLIED_WORK: Kind = Kind("multicluster.x-k8s.io/v1alpha1", "AppliedWork", "appliedworks");
pub const AUTOSCALER: Kind = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
pub const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const CLUSTER: Kind = Kind("cluster.karmada.io/v1alpha1", "Cluster", "clusters");
pub const CLUSTER_ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
pub const CLUSTER_ROLE_BINDING: Kind =
    Kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings");
pub const CODE_CHUNK: Kind = Kind("wasmfleet.dev/v1alpha1", "CodeChunk", "codechunks");
pub const CONFIG_MAP: Kind = Kind("v1", "ConfigMap", "configmaps");
pub const CRD: Kind = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const DAEMON_SET: Kind = Kind("apps/v1", "DaemonSet", "daemonsets");
pub const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment", "deployments");
pub const ENDPOINTS: Kind = Kind("v1", "Endpoints", "endpoints");
pub const EVENT: Kind = Kind("v1", "Event", "events");
pub const FERRY: Kind = Kind("operator.kubecarrier.io/v1alpha1", "Ferry", "ferries");
pub const INTERNAL_MEMBER: Kind = Kind("fleet.azure.com/v1alpha1", "InternalMemberCluster", "internalmemberclusters");
pub const JOB: Kind = Kind("batch/v1", "Job", "jobs");
pub const KARMADA_WORK: Kind = Kind("work.karmada.io/v1alpha1", "Work", "works");
pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease", "leases");
pub const MCS: Kind = Kind("networking.karmada.io/v1alpha1", "MultiClusterService", "multiclusterservices");
pub const MEMBER: Kind = Kind("fleet.azure.com/v1alpha1", "MemberCluster", "memberclusters");
pub const MODULE: Kind = Kind("wasmfleet.dev/v1alpha1", "Module", "modules");
pub const NAMESPACE: Kind = Kind("v1", "Namespace", "namespaces");
pub const NODE: Kind = Kind("v1", "Node", "nodes");
pub const PLACEMENT: Kind = Kind("fleet.azure.com/v1alpha1", "ClusterResourcePlacement", "clusterresourceplacements");
pub const POD: Kind = Kind("v1", "Pod", "pods");
pub const PREVIEW: Kind = Kind("wasmfleet.dev/v1alpha1", "Preview", "previews");
pub const REPLICA_SET: Kind = Kind("apps/v1", "ReplicaSet", "replicasets");
pub const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role", "roles");
pub const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings");
pub const SECRET: Kind = Kind("v1", "Secret", "secrets");
pub const SERVICE: Kind = Kind("v1", "Service", "services");
pub const SERVICE_ACCOUNT: Kind = Kind("v1", "ServiceAccount", "serviceaccounts");
pub const SERVICE_CLUSTER: Kind = Kind("kubecarrier.io/v1alpha1", "ServiceCluster", "serviceclusters");
pub const SLICE: Kind = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const STATEFUL_SET: Kind = Kind("apps/v1", "StatefulSet", "statefulsets");
pub const VOLUME: Kind = Kind("v1", "PersistentVolume", "persistentvolumes");
pub const WEBHOOKS: Kind =
    Kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
pub const WORK: Kind = Kind("multicluster.x-k8s.io/v1alpha1", "Work", "works");

impl Kind {
    /// `key` is `name` or `namespace/name`.
    pub fn object(self, key: &str, mut body: Value) -> Value {
        let (namespace, name) = split(key);
        (body["apiVersion"], body["kind"], body["metadata"]["name"]) = (json!(self.0), json!(self.1), json!(name));
        if let Some(namespace) = namespace {
            body["metadata"]["namespace"] = json!(namespace);
        }
        body
    }

    fn collection(self, namespace: Option<&str>) -> String {
        let root = if self.0.contains('/') { "apis" } else { "api" };
        format!(
            "/{root}/{}/{}{}",
            self.0,
            namespace.map_or(String::new(), |namespace| format!("namespaces/{namespace}/")),
            self.2
        )
    }

    fn path(self, key: &str) -> String {
        let (namespace, name) = split(key);
        format!("{}/{name}", self.collection(namespace))
    }
}

fn split(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name))
}

pub fn key_of(object: &Value) -> String {
    ["namespace", "name"].iter().filter_map(|field| object["metadata"][field].as_str()).collect::<Vec<_>>().join("/")
}

/// Of either project's Work.
pub fn work_of(manifests: &[Value]) -> Value {
    json!({"spec": {"workload": {"manifests": manifests}}})
}

/// A namespaced CRD of this group for the kind `Widget`, whose spec has these string fields.
pub fn widget_crd(group: &str, fields: &[&str]) -> Value {
    let properties: serde_json::Map<_, _> =
        fields.iter().map(|field| (field.to_string(), json!({"type": "string"}))).collect();
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    });
    CRD.object(&format!("widgets.{group}"), json!({"spec": spec}))
}

#[derive(Clone)]
pub struct Kube {
    client: kube::Client,
    pub kubeconfig: String,
    pub host_kubeconfig: String,
    pub audit_log: PathBuf,
}

impl Kube {
    pub async fn of(plane: &ControlPlane) -> Self {
        let path = |user| plane.kubeconfig(user).display().to_string();
        let client = plane.client(User::Admin).await.unwrap();
        Self {
            client,
            kubeconfig: path(User::Admin),
            host_kubeconfig: path(User::Host),
            audit_log: plane.dir.join("audit.log"),
        }
    }

    /// The body, or the status code and message of a refusal.
    async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value, (u16, String)> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        match self
            .client
            .request(request.body(if body.is_null() { vec![] } else { body.to_string().into() }).unwrap())
            .await
        {
            Ok(answer) => Ok(answer),
            Err(kube::Error::Api(status)) => Err((status.code, status.message)),
            Err(error) => panic!("{path}: {error}"),
        }
    }

    /// For a test that is about the very bytes, or needs another content type.
    pub async fn send_text(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: String,
    ) -> Result<String, (u16, String)> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        match self.client.request_text(request.body(body.into()).unwrap()).await {
            Ok(answer) => Ok(answer),
            Err(kube::Error::Api(status)) => Err((status.code, status.message)),
            Err(error) => panic!("{path}: {error}"),
        }
    }

    /// Null if there is no such object or kind.
    pub async fn get(&self, kind: Kind, key: &str) -> Value {
        match self.call(Method::GET, &kind.path(key), Value::Null).await {
            Err((404, _)) => Value::Null,
            answer => answer.unwrap(),
        }
    }

    pub async fn uid(&self, kind: Kind, key: &str) -> String {
        self.until(kind, key, json!({})).await["metadata"]["uid"].as_str().unwrap().into()
    }

    pub async fn list(&self, kind: Kind, namespace: Option<&str>) -> Vec<Value> {
        self.try_list(kind, namespace, "").await.unwrap()
    }

    /// Those with this value of the label `test`, or all for an empty one. None if there is no such kind.
    pub async fn try_list(&self, kind: Kind, namespace: Option<&str>, label: &str) -> Option<Vec<Value>> {
        let selector = if label.is_empty() { String::new() } else { format!("?labelSelector=test%3D{label}") };
        match self.call(Method::GET, &(kind.collection(namespace) + &selector), Value::Null).await {
            Err((404, _)) => None,
            answer => Some(items(&answer.unwrap()["items"]).to_vec()),
        }
    }

    pub async fn try_create(&self, kind: Kind, key: &str, body: Value) -> Result<Value, (u16, String)> {
        self.call(Method::POST, &kind.collection(split(key).0), kind.object(key, body)).await
    }

    /// As a client of that name would.
    pub async fn create_as(&self, manager: &str, kind: Kind, key: &str, body: Value) -> Value {
        let path = format!("{}?fieldManager={manager}", kind.collection(split(key).0));
        self.call(Method::POST, &path, kind.object(key, body)).await.unwrap()
    }

    pub async fn annotate(&self, kind: Kind, key: &str, name: &str, value: &str) {
        self.patch(kind, key, json!({"metadata": {"annotations": {name: value}}})).await;
    }

    /// Waits until a dry run of the deletion is refused, and returns the reason.
    pub async fn until_undeletable(&self, kind: Kind, key: &str) -> String {
        let delete = async || self.call(Method::DELETE, &format!("{}?dryRun=All", kind.path(key)), Value::Null).await;
        until(&format!("the deletion of {key} to be refused"), delete, Result::is_err).await.unwrap_err().1
    }

    /// What admission makes of the object. Nothing is stored.
    pub async fn admit(&self, kind: Kind, key: &str, body: Value) -> Result<Value, (u16, String)> {
        self.call(Method::POST, &format!("{}?dryRun=All", kind.collection(split(key).0)), kind.object(key, body)).await
    }

    /// Waits, since an API server takes a moment to hear of a webhook. Returns the status code.
    pub async fn until_refused(&self, kind: Kind, key: &str, body: Value, cause: &str) -> u16 {
        let is_refused =
            |answer: &Result<_, (u16, String)>| answer.as_ref().is_err_and(|(_, message)| message.contains(cause));
        until(cause, async || self.admit(kind, key, body.clone()).await, is_refused).await.unwrap_err().0
    }

    pub async fn until_admitted(&self, kind: Kind, key: &str, body: Value, pattern: Value) {
        let is_admitted = |answer: &Result<Value, _>| answer.as_ref().is_ok_and(|object| has(object, &pattern));
        until(
            &format!("{key} to be admitted with {pattern}"),
            async || self.admit(kind, key, body.clone()).await,
            is_admitted,
        )
        .await
        .unwrap();
    }

    pub async fn create(&self, kind: Kind, key: &str, body: Value) -> Value {
        self.try_create(kind, key, body).await.unwrap()
    }

    pub async fn namespace(&self, name: &str) {
        self.create(NAMESPACE, name, json!({})).await;
    }

    pub async fn ensure_namespace(&self, name: &str) {
        let created = self.try_create(NAMESPACE, name, json!({})).await;
        assert!(matches!(created, Ok(_) | Err((409, _))), "{created:?}");
    }

    /// Stores bytes that `wasmfleet deploy` would refuse, and returns their source.
    pub async fn store(&self, claimed_digest: &str, bytes: &[u8]) -> Value {
        let pieces = bytes.chunks(768 << 10);
        for (index, piece) in pieces.clone().enumerate() {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            std::io::Write::write_all(&mut gzip, piece).unwrap();
            let spec = json!({"chunks": pieces.len(), "gzip": k8s_openapi::ByteString(gzip.finish().unwrap())});
            let created = self
                .try_create(CODE_CHUNK, &format!("{}-{index}", claimed_digest.replace(':', "-")), json!({"spec": spec}))
                .await;
            assert!(matches!(created, Ok(_) | Err((409, _))), "{created:?}");
        }
        json!({"stored": {"digest": claimed_digest}})
    }

    /// Returns once the kind is served.
    pub async fn create_crd(&self, crd: &Value) {
        let name = crd["metadata"]["name"].as_str().unwrap();
        self.create(CRD, name, crd.clone()).await;
        let path = format!(
            "/apis/{}/v1/{}",
            crd["spec"]["group"].as_str().unwrap(),
            crd["spec"]["names"]["plural"].as_str().unwrap()
        );
        until(name, async || self.call(Method::GET, &path, Value::Null).await, Result::is_ok).await.unwrap();
    }

    /// Applies files of the repository, as a user would.
    pub async fn apply_samples(&self, names: &[&str]) {
        for name in names {
            self.kubectl(&["apply", "-f", repository().join("deploy/samples").join(name).to_str().unwrap()]).await;
        }
    }

    /// Runs one of our commands against this cluster.
    pub async fn wasmfleet(&self, arguments: &[&str]) -> Result<String, String> {
        super::host::wasmfleet(&[arguments, &["--kubeconfig", &self.kubeconfig]].concat()).await
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        self.try_kubectl(arguments).await.unwrap()
    }

    /// Its stdout if it succeeds, and otherwise its stderr.
    pub async fn try_kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        let mut kubectl = tokio::process::Command::new(super::tools().await.kubectl);
        kubectl.args(["--kubeconfig", &self.kubeconfig, "--cache-dir"]).arg(super::scratch("kubectl"));
        let output = kubectl.args(arguments).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// Creates the object, or merges `body` into it.
    pub async fn put(&self, kind: Kind, key: &str, body: Value) {
        if self.try_patch(kind, key, body.clone()).await.is_err() {
            self.create(kind, key, body).await;
        }
    }

    pub async fn try_patch(&self, kind: Kind, key: &str, patch: Value) -> Result<Value, (u16, String)> {
        self.call(Method::PATCH, &kind.path(key), patch).await
    }

    pub async fn patch(&self, kind: Kind, key: &str, patch: Value) -> Value {
        self.try_patch(kind, key, patch).await.unwrap()
    }

    pub async fn try_patch_status(&self, kind: Kind, key: &str, status: Value) -> Result<Value, (u16, String)> {
        self.call(Method::PATCH, &format!("{}/status", kind.path(key)), json!({"status": status})).await
    }

    pub async fn patch_status(&self, kind: Kind, key: &str, status: Value) {
        self.try_patch_status(kind, key, status).await.unwrap();
    }

    pub async fn delete(&self, kind: Kind, key: &str) {
        self.delete_in("Background", kind, key).await;
    }

    pub async fn delete_if_present(&self, kind: Kind, key: &str) {
        let deleted = self.call(Method::DELETE, &kind.path(key), Value::Null).await;
        assert!(matches!(deleted, Ok(_) | Err((404, _))), "{deleted:?}");
    }

    pub async fn delete_in(&self, propagation: &str, kind: Kind, key: &str) {
        self.call(Method::DELETE, &format!("{}?propagationPolicy={propagation}", kind.path(key)), Value::Null)
            .await
            .unwrap();
    }

    /// Waits until the object exists and [`has`] the pattern.
    pub async fn until(&self, kind: Kind, key: &str, pattern: Value) -> Value {
        until(
            &format!("{} {key} to have {pattern}", kind.1),
            async || self.get(kind, key).await,
            |object| has(object, &pattern),
        )
        .await
    }

    pub async fn until_gone(&self, kind: Kind, key: &str) {
        self.until(kind, key, Value::Null).await;
    }

    /// Waits for a condition at the object's own generation, given as `Type=Status` or `Type=Status/Reason`.
    pub async fn until_condition(&self, kind: Kind, key: &str, wanted: &str) -> Value {
        self.until_message(kind, key, wanted, "").await
    }

    /// As [`Self::until_condition`], with this text in the message.
    pub async fn until_message(&self, kind: Kind, key: &str, wanted: &str, text: &str) -> Value {
        let (name, rest) = wanted.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').map_or((rest, None), |(status, reason)| (status, Some(reason)));
        let holds = |object: &Value| {
            let found = condition(&object["status"], name);
            found["status"] == status
                && reason.is_none_or(|reason| found["reason"] == reason)
                && found["message"].as_str().is_some_and(|message| message.contains(text))
                && found.get("observedGeneration").is_none_or(|seen| *seen == object["metadata"]["generation"])
        };
        until(&format!("{} {key} to be {wanted} {text}", kind.1), async || self.get(kind, key).await, holds).await
    }

    /// The Events with this reason about objects of this name.
    pub async fn events(&self, namespace: &str, subject: &str, reason: &str) -> Vec<Value> {
        let mut events = self.list(EVENT, Some(namespace)).await;
        events.retain(|event| event["involvedObject"]["name"] == subject && event["reason"] == reason);
        events
    }

    pub async fn until_event(&self, namespace: &str, subject: &str, reason: &str) -> Value {
        until(reason, async || self.events(namespace, subject, reason).await, |events| !events.is_empty())
            .await
            .remove(0)
    }

    pub async fn until_event_saying(&self, namespace: &str, subject: &str, reason: &str, text: &str) -> Value {
        let says = |event: &Value| event["message"].as_str().unwrap().contains(text);
        let events = async || self.events(namespace, subject, reason).await;
        until(text, events, |events| events.iter().any(says)).await.into_iter().find(says).unwrap()
    }
}

/// Asking "who am I?" or "may I?" is a create that stores nothing.
pub fn is_write(audited: &str) -> bool {
    let is_question = audited.starts_with("create selfsubject");
    !is_question && ["create", "update", "patch", "delete"].iter().any(|verb| audited.starts_with(verb))
}
