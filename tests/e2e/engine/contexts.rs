//! Which cluster a command works on, and how it says so.

use serde_json::json;

use crate::support::credentials::Credentials;
use crate::support::host::{Host, file, wasmfleet};
use crate::support::stage::plane;
use crate::support::{assert_contains, guest};

/// Its current context is `c`. The context `other` leads to the same server.
fn with_two_contexts(name: &str, credentials: &Credentials) -> String {
    let mut kubeconfig = credentials.kubeconfig();
    let other = json!({"name": "other", "context": kubeconfig["contexts"][0]["context"]});
    kubeconfig["contexts"].as_array_mut().unwrap().push(other);
    file(name, kubeconfig.to_string())
}

#[tokio::test]
async fn a_command_that_changes_a_cluster_first_names_its_context() {
    // The server refuses this token, so each command ends at its first request.
    let credentials = Credentials { token: "unknown".into(), ..Credentials::of(&plane().await) };
    let (path, puppet) = (with_two_contexts("naming.kubeconfig", &credentials), guest("puppet"));
    let named = |role: &str, context: &str| format!("{role}: context {context}, at {}\n", credentials.server);
    for command in [&["deploy", &puppet, "--name=x"][..], &["promote", "x"], &["rollback", "x"]] {
        let said = wasmfleet(&[command, &["--kubeconfig", &path]].concat()).await.unwrap_err();
        assert!(said.starts_with(&named("Cluster", "c")), "{said}");
    }
    let join = ["join", "x", "--kubeconfig", &path, "--member-kubeconfig", &path, "--member-context=other"];
    let said = wasmfleet(&join).await.unwrap_err();
    assert!(said.starts_with(&(named("Hub", "c") + &named("Member", "other"))), "{said}");

    let host = Host::start("naming", &path, &["--context=other"]);
    host.until_logged(&format!("context other, at {}", credentials.server)).await;
}

#[tokio::test]
async fn the_cluster_flags_may_come_before_the_command() {
    let credentials = Credentials { token: "unknown".into(), ..Credentials::of(&plane().await) };
    let path = with_two_contexts("before.kubeconfig", &credentials);
    for arguments in [
        &["--kubeconfig", &path, "--context", "other", "promote", "x"][..],
        &["--context=other", "promote", "x", "--kubeconfig", &path],
        &["--context=c", "--kubeconfig", &path, "promote", "x", "--context=other"],
    ] {
        assert_contains(wasmfleet(arguments).await.unwrap_err(), "Cluster: context other,");
    }
    let refusal = wasmfleet(&["--context=other", "inspect", "work-applier"]).await.unwrap_err();
    assert_contains(refusal, "inspect takes no --context");
}
