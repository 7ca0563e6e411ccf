//! A hub's credentials in files, which rotate under a running host.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_local::{ControlPlane, User};

use crate::support::host::file;
use crate::support::kube::*;
use crate::support::stage::Stage;
use crate::support::{control_plane, tools, until};

/// Passes TCP on as it is, and can drop every connection.
struct Wire {
    address: SocketAddr,
    connections: Arc<Mutex<JoinSet<()>>>,
    _task: AbortOnDropHandle<()>,
}

impl Wire {
    async fn to(plane: &ControlPlane) -> Self {
        let (listener, server) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), plane.server().replace("https://", ""));
        let (address, connections) = (listener.local_addr().unwrap(), Arc::<Mutex<JoinSet<()>>>::default());
        let open = connections.clone();
        let task = tokio::spawn(async move {
            loop {
                let mut near = listener.accept().await.unwrap().0;
                let Ok(mut far) = TcpStream::connect(&server).await else { continue };
                open.lock().spawn(async move { drop(tokio::io::copy_bidirectional(&mut near, &mut far).await) });
            }
        });
        Self { address, connections, _task: AbortOnDropHandle::new(task) }
    }
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "a new CA");
    CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate for loopback and for an administrator, and its key.
fn issue(ca: &CertifiedIssuer<KeyPair>) -> (String, String) {
    let (key, mut certificate) =
        (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".to_owned()]).unwrap());
    certificate.distinguished_name.push(DnType::OrganizationName, "system:masters");
    (certificate.signed_by(&key, ca).unwrap().pem(), key.serialize_pem())
}

/// With a restart, since a client that resumes a TLS session is shown no certificate.
async fn serve_under(ca: &CertifiedIssuer<'_, KeyPair>, plane: &mut ControlPlane) {
    let ((certificate, key), admin) = (issue(ca), plane.kubeconfig(User::Admin));
    let (old, new) = (STANDARD.encode(fs::read(plane.dir.join("ca.crt")).unwrap()), STANDARD.encode(ca.pem()));
    fs::write(&admin, fs::read_to_string(&admin).unwrap().replace(&old, &new)).unwrap();
    fs::write(plane.dir.join("server.key"), key).unwrap();
    fs::write(plane.dir.join("server.crt"), certificate).unwrap();
    plane.restart_api_server(&tools().await).await.unwrap();
}

/// A host whose puppet watches and writes on `plane`, which it knows as the cluster `hub`.
async fn member(name: &'static str, plane: &ControlPlane, user: Value) -> (Stage, Wire) {
    let wire = Wire::to(plane).await;
    let cluster = json!({"server": format!("https://{}", wire.address), "certificate-authority": file(&format!("{name}.ca"), fs::read(plane.dir.join("ca.crt")).unwrap())});
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}], "current-context": "c",
    });
    let to_hub = format!("--cluster=hub={}", file(&format!("{name}.kubeconfig"), kubeconfig.to_string()));
    let stage = Stage::empty(name, &[&to_hub, "--log-level=info"]).await;
    let on_hub = json!({"cluster": "hub", "apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]});
    stage.add_puppet(name, json!({"permissions": [stage.own_config_maps(), on_hub]})).await;
    let at = json!({"cluster": "hub", "namespace": "default", "name": name, "body": {"data": {"written": "yes"}}});
    stage.script_with("key", json!([{"get": at}, {"patch": at}]), json!({"strict": ""})).await;
    (stage, wire)
}

async fn watches_and_writes(stage: &Stage, hub: &Kube, round: &str) {
    let key = format!("default/{}", stage.name);
    hub.put(CONFIG_MAP, &key, json!({"data": {"round": round, "written": "no"}})).await;
    hub.until(CONFIG_MAP, &key, json!({"data": {"written": "yes"}})).await;
    stage.until_answers("key", json!([{"round": round}, "done"])).await;
}

/// Call it while the files still hold the old credential: a dropped connection is enough to have them read again.
async fn loses_its_watch(stage: &Stage, wire: &Wire, cause: &str) {
    let look = async || {
        wire.connections.lock().abort_all();
        (stage.host.log().contains(cause), stage.host.metric("wasmfleet_broken_watches", "").await)
    };
    until(&format!("a watch that is broken by {cause:?}"), look, |seen| *seen == (true, Some(1.0))).await;
    assert_eq!((stage.host.probe("/healthz").await.0, stage.host.probe("/readyz").await.0), (200, 200));
}

#[tokio::test]
async fn a_token_a_client_certificate_and_the_ca_rotate_with_no_restart() {
    let mut plane = control_plane("rotating", 0).await;
    let hub = Kube::of(&plane).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    hub.create(
        CLUSTER_ROLE_BINDING,
        "members",
        json!({"roleRef": role, "subjects": [{"kind": "Group", "name": "system:serviceaccounts"}]}),
    )
    .await;
    let token_of = async |account: &str| {
        hub.create(SERVICE_ACCOUNT, &format!("default/{account}"), json!({})).await;
        file("rotating.token", hub.kubectl(&["create", "token", account]).await)
    };
    let (by_token, wire) = member("by-token", &plane, json!({"tokenFile": token_of("first").await})).await;
    watches_and_writes(&by_token, &hub, "1").await;
    hub.delete(SERVICE_ACCOUNT, "default/first").await;
    loses_its_watch(&by_token, &wire, "Unauthorized").await;
    assert!(by_token.host.metric("rest_client_requests_total", r#"code="401""#).await.is_some());
    token_of("second").await;
    watches_and_writes(&by_token, &hub, "2").await;

    let trust_new_client = || {
        let ca = authority();
        fs::write(plane.dir.join("client-ca.crt"), ca.pem()).unwrap();
        issue(&ca)
    };
    let give = |(certificate, key)| json!({"client-certificate": file("rotating.crt", certificate), "client-key": file("rotating.key", key)});
    let (by_certificate, other_wire) = member("by-certificate", &plane, give(trust_new_client())).await;
    watches_and_writes(&by_certificate, &hub, "1").await;
    let next = trust_new_client();
    loses_its_watch(&by_certificate, &other_wire, "Unauthorized").await;
    give(next);
    watches_and_writes(&by_certificate, &hub, "2").await;

    let ca = authority();
    serve_under(&ca, &mut plane).await;
    loses_its_watch(&by_token, &wire, "invalid peer certificate").await;
    file("by-token.ca", ca.pem());
    watches_and_writes(&by_token, &Kube::of(&plane).await, "3").await;
}
