//! What a description may ask for is what a Module can hold, and what docs/reference/limits.md says.

use serde_json::{Map, Value, json};

use super::rogue::{Rogue, rule, with};
use crate::support::host::{file, wasmfleet};
use crate::support::kube::MODULE;
use crate::support::stage::plane;
use crate::support::{assert_contains, guest, items, repository};

/// The rogue's config for a description with these members.
fn config(name: &str, wanted: &Value) -> String {
    let members = wanted.as_object().unwrap().iter().map(|(name, value)| (name.clone(), json!(value.to_string())));
    file(&format!("{name}.json"), json!({"namespace": name, "describe": members.collect::<Map<_, _>>()}).to_string())
}

fn connection(name: &str) -> Value {
    json!({"name": name, "keys": ["k"], "servers": ["*"]})
}

fn permissions(count: usize) -> Value {
    json!({"permissions": (0..count).map(|index| json!({"points": [format!("a/{index}")]})).collect::<Value>()})
}

fn connections(count: usize) -> Value {
    json!({"connections": (0..count).map(|index| connection(&format!("c{index}"))).collect::<Value>()})
}

fn attachments(names: Vec<String>, point: &str) -> Value {
    let attachments: Value = names.iter().map(|name| json!({"name": name, "point": point})).collect();
    json!({"policies": names, "attachments": attachments})
}

#[tokio::test]
async fn the_host_and_the_crd_take_and_refuse_the_same_requests() {
    let kube = plane().await;
    let text = |length| "x".repeat(length);
    let in_namespace = |name: &str| json!({"permissions": [rule("pods", name, &["get"])]});
    let connection_with = |more| json!({"connections": [with(connection("c"), &more)]});
    let server = |length: usize| connection_with(json!({"servers": [format!("https://{}", text(length - 8))]}));
    let on_cluster = |name| json!({"permissions": [with(rule("pods", "a", &["get"]), &json!({"cluster": name}))]});
    let policies = |count| attachments((0..count).map(|index| format!("p{index}")).collect(), "a/b");
    let at_point = |length: usize| attachments(vec!["p".into()], &format!("a/{}", text(length - 2)));
    let webhook = |webhook| {
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]);
        json!({"attachments": [{"name": "rogue", "point": "admission", "match": {"rules": rules}, "webhook": webhook}]})
    };
    let mut disagreements = Vec::new();
    for (what, taken, refused) in [
        ("permissions", permissions(4096), permissions(4097)),
        ("connections", connections(256), connections(257)),
        ("attachments", policies(64), policies(65)),
        ("a long namespace", in_namespace(&text(63)), in_namespace(&text(64))),
        ("an odd namespace", in_namespace("a-1"), in_namespace("*")),
        ("a cluster", on_cluster("hub"), on_cluster("")),
        ("a connection's name", connection_with(json!({"name": text(63)})), connection_with(json!({"name": text(64)}))),
        (
            "its namespace",
            connection_with(json!({"namespaces": ["a"]})),
            connection_with(json!({"namespaces": ["a-"]})),
        ),
        ("its server", server(300), server(301)),
        ("a policy's name", attachments(vec![text(63)], "a/b"), attachments(vec![text(64)], "a/b")),
        ("its point", at_point(128), at_point(129)),
        ("its webhook", webhook(json!({"name": "a.b.c"})), webhook(json!({"name": ""}))),
        ("its configuration", webhook(json!({"configuration": "a"})), webhook(json!({"configuration": ""}))),
    ] {
        for (wanted, should_fit) in [(taken, true), (refused, false)] {
            let loads = wasmfleet(&["inspect", &guest("rogue"), "--config", &config("agreeing", &wanted)]).await;
            let spec = json!({
                "source": {"builtin": "any"},
                "permissions": wanted["permissions"],
                "connections": wanted["connections"],
                "policies": wanted["attachments"],
            });
            let stored = kube.admit(MODULE, "agreeing", json!({"spec": spec})).await;
            if loads.is_ok() != should_fit || stored.is_ok() != should_fit {
                disagreements.push(format!("{what}: the host says {:?}, the CRD {:?}", loads.err(), stored.err()));
            }
        }
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
    let limits = std::fs::read_to_string(repository().join("docs/reference/limits.md")).unwrap();
    assert_contains(limits, "| Permissions and connections, also in a Module | 4,096 and 256;");
}

#[tokio::test]
async fn a_guest_that_asks_for_the_most_permissions_and_connections_is_deployed() {
    let rogue = Rogue::new("most-permissions", &[], json!({})).await;
    let mut wanted = with(permissions(4096), &connections(256));
    wanted["permissions"][0] = rogue.own_config_maps();
    let (config, code) = (config(rogue.name, &wanted), guest("rogue"));
    let deploy = ["deploy", &code, "--name=most-permissions-2", "--label=test=most-permissions", "--config", &config];
    rogue.kube.wasmfleet(&[&deploy[..], &["--yes"]].concat()).await.unwrap();
    let module = rogue.kube.until_condition(MODULE, "most-permissions-2", "Ready=True").await;
    let active = &module["status"]["active"]["revision"];
    assert_eq!((items(&active["permissions"]).len(), items(&active["connections"]).len()), (4096, 256));
}
