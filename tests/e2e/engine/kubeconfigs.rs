//! Kubeconfigs in the forms that kubectl takes, from files and from Secrets. kubectl is asked about each.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use wasmfleet_local::{ControlPlane, User};

use crate::support::credentials::{Credentials, changed};
use crate::support::host::{file, tool, wasmfleet};
use crate::support::kube::*;
use crate::support::stage::{Stage, plane, start_plane};
use crate::support::{assert_contains, binary, repository, scratch, tools};

async fn kubectl(kubeconfig: &str) -> Result<String, String> {
    tool(tools().await.kubectl.to_str().unwrap(), &["--kubeconfig", kubeconfig, "get", "--raw=/api/v1/namespaces"])
        .await
}

/// Returns the file's path.
async fn assert_both_accept(name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = file(&format!("{name}.kubeconfig"), contents);
    assert_eq!(kubectl(&path).await.err(), None, "kubectl refuses {name}");
    assert_eq!(wasmfleet(&["status", "--kubeconfig", &path]).await.err(), None, "{name}");
    path
}

async fn refusal(name: &str, kubeconfig: &Value) -> String {
    let path = file(&format!("{name}.kubeconfig"), kubeconfig.to_string());
    wasmfleet(&["status", "--kubeconfig", &path]).await.expect_err(name)
}

/// As `base64` prints it.
fn wrapped(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().chunks(57).map(|line| STANDARD.encode(line) + "\n").collect()
}

/// A line of a shell's, in which `$0` is the program.
async fn in_shell(program: &Path, line: &str) -> Result<String, String> {
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", line]).arg(program).current_dir(scratch("files")).env("HOME", scratch("home"));
    let output = shell.env_remove("KUBECONFIG").stdin(Stdio::null()).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[tokio::test]
async fn a_kubeconfig_file_works_in_the_forms_that_kubectl_takes() {
    let credentials = Credentials::of(&plane().await);
    let (base, Credentials { ca, token, .. }) = (credentials.kubeconfig(), &credentials);
    file("forms.token", format!("{token}\n"));
    file("forms.ca", ca.replace('\n', "\r\n"));
    let damaged = format!("A comment\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{ca}");
    let empty_user = json!({"client-certificate": "", "client-key-data": "", "as": "", "tokenFile": "", "exec": null});
    for (name, cluster, user) in [
        ("token-file", json!({}), json!({"token": null, "tokenFile": "forms.token"})),
        ("token-file-first", json!({}), json!({"token": "outdated", "tokenFile": "forms.token"})),
        ("token-file-missing", json!({}), json!({"tokenFile": "absent"})),
        ("wrapped", json!({"certificate-authority-data": wrapped(ca)}), json!({})),
        ("ca-file", json!({"certificate-authority-data": "", "certificate-authority": "forms.ca"}), json!({})),
        ("damaged-bundle", json!({"certificate-authority-data": STANDARD.encode(damaged)}), json!({})),
        ("empty-fields", json!({"certificate-authority": "", "proxy-url": "", "tls-server-name": ""}), empty_user),
        ("server-name", json!({"tls-server-name": "localhost"}), json!({})),
        ("unchecked", json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true}), json!({})),
        ("key-alone", json!({}), json!({"client-key": "forms.ca"})),
        ("impersonating", json!({}), json!({"as": "someone", "as-groups": ["system:masters"]})),
    ] {
        assert_both_accept(name, changed(&base, cluster, user).to_string()).await;
    }
    assert_contains(refusal("nobody", &changed(&base, json!({}), json!({"as": "nobody"}))).await, "\"nobody\" cannot");

    let mut untidy = base.clone();
    untidy["contexts"].as_array_mut().unwrap().push(json!({"name": "unfinished", "context": {}}));
    untidy["users"].as_array_mut().unwrap().push(json!({"user": null}));
    assert_both_accept("untidy", untidy.to_string()).await;
    let yaml = serde_saphyr::to_string(&base).unwrap();
    assert_both_accept("repeated", format!("current-context: gone\n{yaml}")).await;
    let powershell = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    assert_both_accept("utf-16", powershell.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_kubeconfig_is_found_as_kubectl_finds_it() {
    let base = Credentials::of(&plane().await).kubeconfig();
    file("found.kubeconfig", base.to_string());
    file("blank.kubeconfig", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n");
    file("empty.kubeconfig", "");
    file("later.kubeconfig", changed(&base, json!({}), json!({"token": "shadowed"})).to_string());
    for start in [
        "KUBECONFIG=absent:found.kubeconfig $0",
        "KUBECONFIG=blank.kubeconfig:found.kubeconfig $0",
        "KUBECONFIG=:empty.kubeconfig:found.kubeconfig:later.kubeconfig: $0",
        "KUBECONFIG=found.kubeconfig $0 --kubeconfig '' --context ''",
        "cat found.kubeconfig | $0 --kubeconfig /dev/stdin",
    ] {
        let theirs = in_shell(&tools().await.kubectl, &format!("{start} get --raw=/api/v1/namespaces")).await;
        assert_eq!(theirs.err(), None, "kubectl refuses {start}");
        assert_eq!(in_shell(&binary(), &format!("{start} status")).await.err(), None, "{start}");
    }
    assert_contains(in_shell(&binary(), "KUBECONFIG=one:two $0 status").await.unwrap_err(), "no file one or two");
}

#[tokio::test]
async fn a_bad_kubeconfig_is_refused_with_its_cause_and_none_of_its_secrets() {
    let credentials = Credentials::of(&plane().await);
    let (base, bare) = (credentials.kubeconfig(), credentials.server.replace("https://", ""));
    for (cluster, user, cause) in [
        (json!({"server": bare}), json!({}), "not a URL such as https://"),
        (json!({"server": "localhost"}), json!({}), "not a URL such as https://"),
        (json!({"server": "/hunter2"}), json!({}), "not a URL such as https://"),
        (json!({"server": null}), json!({}), "not a URL such as https://"),
        (json!({"proxy-url": "me:hunter2@localhost:1"}), json!({}), "the proxy's address"),
        (json!({"tls-server-name": "a b"}), json!({}), "tls-server-name"),
        (json!({"certificate-authority-data": "aHVudGVyMg=="}), json!({}), "the CA is not a certificate"),
        (json!({}), json!({"token": "hunter2\nmore"}), "the token holds a line break"),
        (json!({}), json!({"token": ["hunter2"]}), "token is not a string"),
        (json!({}), json!({"token": null, "tokenFile": "absent"}), "absent: No such file"),
        (json!({}), json!({"client-certificate": "hunter2"}), "its client-certificate: No such file"),
        (json!({}), json!({"token": null, "exec": {"command": "x", "args": "hunter2"}}), "exec.args is malformed"),
        (json!({}), json!({"token": null, "auth-provider": {"name": "gcp"}}), "use an exec plugin"),
    ] {
        let refusal = refusal("bad", &changed(&base, cluster, user)).await;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "expected {cause:?} in: {refusal}");
    }
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(repository().join("tests/e2e/engine/certificates").join(name)).unwrap()
}

fn trusting(name: &str) -> Value {
    json!({"certificate-authority-data": wrapped(fixture(&format!("{name}.crt")))})
}

fn user_with(name: &str) -> Value {
    let [certificate, key] = ["crt", "key"].map(|extension| wrapped(fixture(&format!("{name}.{extension}"))));
    json!({"token": null, "client-certificate-data": certificate, "client-key-data": key})
}

/// Restarts the API server with that certificate. The plane's own clients stop checking it.
async fn serve_with(plane: &mut ControlPlane, name: &str) {
    let admin = plane.kubeconfig(User::Admin);
    let unchecked = json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true});
    let kubeconfig = changed(&serde_json::from_slice(&fs::read(&admin).unwrap()).unwrap(), unchecked, json!({}));
    fs::write(admin, kubeconfig.to_string()).unwrap();
    for extension in ["crt", "key"] {
        fs::write(plane.dir.join(format!("server.{extension}")), fixture(&format!("{name}.{extension}"))).unwrap();
    }
    plane.restart_api_server(&tools().await).await.unwrap();
}

#[tokio::test]
async fn certificates_that_kubectl_takes_work_in_commands_named_clusters_and_secrets() {
    let mut far = start_plane("certificates").await;
    let base = Credentials::of(&Kube::of(&far).await).kubeconfig();
    fs::write(far.dir.join("client-ca.crt"), fixture("self-signed.crt")).unwrap();

    let named = file("certificates.kubeconfig", "");
    let stage = Stage::empty("certificates", &["--allow-egress=127.0.0.1/32", &format!("--cluster=far={named}")]).await;
    let reading = |place: &str| json!({place: "far", "apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]});
    let connection = json!({"name": "far", "keys": ["kubeconfig"], "servers": ["*"]});
    let permissions = [stage.own_config_maps(), reading("cluster"), reading("connection")];
    stage.add_puppet("certificates", json!({"connections": [connection], "permissions": permissions})).await;
    let get = |place: &str, name: &str| json!({"get": {place: name, "namespace": "default", "name": "far"}});
    stage.script("reader", json!([get("cluster", "far"), get("kubeconfig", "access")])).await;

    for name in ["self-signed", "leaf"] {
        serve_with(&mut far, name).await;
        let kubeconfig = changed(&base, trusting(name), user_with("version-1"));
        fs::copy(assert_both_accept(name, kubeconfig.to_string()).await, &named).unwrap();
        stage.kube.put_kubeconfig("certificates/access", &kubeconfig).await;
        Kube::of(&far).await.put(CONFIG_MAP, "default/far", json!({"data": {"value": name}})).await;
        stage.until_answers("reader", json!([{"value": name}, {"value": name}])).await;

        let by_another_name = changed(&kubeconfig, json!({"tls-server-name": "localhost"}), json!({}));
        assert_contains(refusal("another-name", &by_another_name).await, "not valid for name");
    }
}

#[tokio::test]
async fn a_p521_key_is_refused_by_name_wherever_it_is() {
    let mut plane = start_plane("p521").await;
    let base = Credentials::of(&Kube::of(&plane).await).kubeconfig();
    let client = changed(&base, json!({}), user_with("p521"));
    assert_contains(refusal("p521", &client).await, "client certificate has a P-521 key");

    let trusting = changed(&base, trusting("p521"), json!({}));
    for (name, cause) in [("below-p521", "CA has a P-521 key"), ("p521", "server's certificate has a P-521 key")] {
        serve_with(&mut plane, name).await;
        assert_contains(refusal("p521", &trusting).await, cause);
    }
}
