//! Kubeconfigs whose credentials come from an `exec` plugin.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use wasmfleet_local::Port;

use crate::support::credentials::{Credentials, changed};
use crate::support::host::{Host, file, wasmfleet};
use crate::support::kube::Kube;
use crate::support::stage::{plane, start_plane};
use crate::support::{assert_contains, assert_has, scratch, until};

const API_VERSION: &str = "client.authentication.k8s.io/v1";
/// It counts its runs, and waits for its answer to be there.
const SCRIPT: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
printf '%s\n' "$KUBERNETES_EXEC_INFO" >> runs
until [ -e answer ]; do kill -0 $PPID || exit; sleep 0.05; done
cat answer
exit $STATUS
"#;

struct Plugin {
    dir: PathBuf,
    kubeconfig: String,
}

impl Plugin {
    fn new(name: &str, credentials: &Credentials, exit_status: &str) -> Self {
        let dir = scratch(&format!("plugins/{name}"));
        fs::write(dir.join("login"), SCRIPT).unwrap();
        fs::set_permissions(dir.join("login"), fs::Permissions::from_mode(0o755)).unwrap();
        let exec = json!({
            "apiVersion": API_VERSION, "command": "./login", "interactiveMode": "IfAvailable", "provideClusterInfo": true,
            "env": [{"name": "STATUS", "value": exit_status}],
        });
        let kubeconfig = changed(&credentials.kubeconfig(), json!({}), json!({"token": null, "exec": exec}));
        fs::write(dir.join("kubeconfig"), kubeconfig.to_string()).unwrap();
        Self { kubeconfig: dir.join("kubeconfig").display().to_string(), dir }
    }

    fn answer(&self, status: Value) {
        let answer = json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status});
        fs::write(self.dir.join("next"), answer.to_string()).unwrap();
        fs::rename(self.dir.join("next"), self.dir.join("answer")).unwrap();
    }

    /// What each run was told.
    fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.dir.join("runs")).unwrap_or_default().lines().map(Into::into).collect()
    }
}

fn in_seconds(seconds: u64) -> String {
    Timestamp::try_from(SystemTime::now() + Duration::from_secs(seconds)).unwrap().to_string()
}

async fn until_requests(host: &Host, labels: &str, at_least: f64) {
    let count = async || host.metric("rest_client_requests_total", labels).await;
    until("more requests", count, |count| *count >= Some(at_least)).await;
}

#[tokio::test]
async fn a_slow_plugin_holds_up_no_probe_and_runs_once_while_its_cluster_is_down() {
    let closed = Port::reserve().unwrap();
    let down = Credentials { server: format!("https://{}", closed.address), ..Credentials::of(&plane().await) };
    let plugin = Plugin::new("down", &down, "0");
    // With one thread, a plugin that ran on it would stop everything.
    let flags = ["--leader-elect", "--request-timeout=1s"];
    let host = Host::start_with("plugin-down", &plugin.kubeconfig, &flags, &[("TOKIO_WORKER_THREADS", "1")]);
    host.until_logged("login has not finished yet").await;
    assert_eq!(host.probe("/healthz").await.0, 200);

    plugin.answer(json!({"token": "any"}));
    host.until_logged("Connection refused").await;
    until_requests(&host, "", 8.0).await;
    assert_eq!(plugin.runs().len(), 1);
}

#[tokio::test]
async fn a_plugin_whose_token_is_refused_runs_again_but_not_for_each_refusal() {
    let credentials = Credentials::of(&plane().await);
    let plugin = Plugin::new("refused", &credentials, "0");
    plugin.answer(json!({"token": "revoked", "expirationTimestamp": in_seconds(3600)}));
    let began = std::time::Instant::now();
    let host = Host::start("plugin-refused", &plugin.kubeconfig, &["--module-selector=test=plugin-refused"]);
    host.until_logged("cannot start yet").await;
    until_requests(&host, r#"code="401""#, 4.0).await;
    plugin.answer(json!({"token": credentials.token}));
    host.ready().await;
    assert!(plugin.runs().len() as u64 <= 1 + began.elapsed().as_secs() / 10, "{} runs", plugin.runs().len());
    let told =
        json!({"kind": "ExecCredential", "spec": {"interactive": false, "cluster": {"server": credentials.server}}});
    assert_has(&serde_json::from_str(&plugin.runs()[0]).unwrap(), told);
}

#[tokio::test]
async fn a_plugins_certificate_is_replaced_when_it_expires() {
    let mut plane = start_plane("plugin-certificates").await;
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    fs::write(plane.dir.join("client-ca.crt"), ca.pem()).unwrap();
    plane.restart_api_server(&crate::support::tools().await).await.unwrap();
    let status = |user: &str, seconds| {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let certificate = params.signed_by(&key, &ca).unwrap().pem();
        json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem(), "expirationTimestamp": in_seconds(seconds)})
    };
    let plugin = Plugin::new("certificates", &Credentials::of(&Kube::of(&plane).await), "0");
    let has_called = |user: &str| fs::read_to_string(plane.dir.join("audit.log")).unwrap().contains(user);

    plugin.answer(status("first-user", 5));
    let _host = Host::start("plugin-certificates", &plugin.kubeconfig, &["--leader-elect"]);
    until("a call by the first user", async || has_called("first-user"), |called| *called).await;
    plugin.answer(status("second-user", 3600));
    until("a call by the second user", async || has_called("second-user"), |called| *called).await;
}

#[tokio::test]
async fn a_plugin_that_fails_or_is_missing_is_named_and_its_output_is_not_shown() {
    let credentials = Credentials::of(&plane().await);
    for (name, exit_status, status, cause) in [
        ("failing", "3", json!({"token": "hunter2"}), "login failed (exit status: 3)"),
        ("malformed", "0", json!("hunter2"), "not an ExecCredential"),
        ("undated", "0", json!({"token": "hunter2", "expirationTimestamp": "hunter2"}), "expirationTimestamp"),
        ("two-lines", "0", json!({"token": "hunter2\nmore"}), "a line break"),
    ] {
        let plugin = Plugin::new(name, &credentials, exit_status);
        plugin.answer(status);
        let refusal = wasmfleet(&["status", "--kubeconfig", &plugin.kubeconfig]).await.unwrap_err();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "expected {cause:?} in: {refusal}");
        assert_eq!(plugin.runs().len(), 1);
    }
    let exec = json!({"apiVersion": API_VERSION, "command": "absent-login", "installHint": "Ask IT for it.\n"});
    let missing = changed(&credentials.kubeconfig(), json!({}), json!({"token": null, "exec": exec}));
    let refusal =
        wasmfleet(&["status", "--kubeconfig", &file("missing-plugin", missing.to_string())]).await.unwrap_err();
    assert_contains(refusal, "the exec plugin absent-login was not found. Ask IT for it.");
}
