//! A guest's words stay words, wherever they are shown.

use serde_json::{Value, json};

use super::rogue::{Rogue, rule, with};
use crate::support::host::{file, http_get, wasmfleet};
use crate::support::kube::*;
use crate::support::{assert_contains, guest};

/// It clears the screen in two ways, rings, goes back over the line, reverses the text, and starts a line of its own.
const TRICK: &str = "before\x1b[2J\u{9b}2J\x07\r\u{202e}\nforged";
const SHOWN: &str = r"before\u{1b}[2J\u{9b}2J\u{7}\r\u{202e}";

#[track_caller]
fn assert_harmless(text: &str) {
    assert_contains(text, SHOWN);
    assert!(!text.contains(['\x1b', '\u{9b}', '\x07', '\r', '\u{202e}']), "{text:?}");
}

#[tokio::test]
async fn a_guest_cannot_steer_a_terminal_or_forge_a_line_through_the_log_a_status_or_a_command() {
    let primary = json!({"apiVersion": ROLE.0, "kind": ROLE.1});
    let roles = json!([{"name": "roles", "primary": primary, "namespaces": ["guard-text-roles"]}]);
    let rogue = Rogue::new("guard-text", &[], json!({})).await;
    // The name of an RBAC object may hold anything, and is in each line about its key.
    let rules = json!([{"apiGroups": ["*"], "resources": ["roles"], "verbs": ["list"]}]);
    let config = json!({"describe": {"controllers": roles}, "steps": [{"do": "log", "text": "a role"}]});
    rogue.add("guard-text-roles", json!({"config": config, "permissions": rules})).await;
    rogue.kube.create(ROLE, &format!("guard-text-roles/{TRICK}"), json!({})).await;
    rogue.host.until_logged("a role").await;

    for (last, condition) in [("fail", "Passing=False/Failed"), ("trap", "Passing=False/Trapped")] {
        rogue
            .start(
                "steps",
                json!([{"do": "log", "text": TRICK}, {"do": "print", "text": TRICK}, {"do": last, "text": TRICK}]),
            )
            .await;
        rogue.until_module(condition, SHOWN).await;
        assert_harmless(&rogue.kube.wasmfleet(&["status", "guard-text"]).await.unwrap());
        assert_harmless(&rogue.kube.wasmfleet(&["explain", "guard-text", "guard-text/steps"]).await.unwrap());
    }
    let fields = "-o=jsonpath={.status.conditions[*].message}{.status.lastTrap.message}";
    assert_harmless(&rogue.kube.kubectl(&["get", "module", "guard-text", fields]).await);
    let log = rogue.host.log();
    assert_harmless(&log);
    assert!(!log.lines().any(|line| line.starts_with("forged")));
    rogue.kube.delete(NAMESPACE, "guard-text-roles").await;
}

#[tokio::test]
async fn a_guest_cannot_forge_a_series_or_put_control_characters_in_a_scrape_or_an_event() {
    let metrics = json!([{"name": "rogue_words", "type": "gauge", "help": "a\nforged 1", "labels": ["word"]}]);
    let spec = json!({"config": {"describe": {"metrics": metrics}}, "permissions": [rule("events", "guard-words", &["create"])]});
    let rogue = Rogue::new("guard-words", &[], spec).await;
    let measure = |word: &str| json!({"do": "measure", "name": "rogue_words", "labels": [word]});
    let event = |namespace: &str, name: &str| json!({"do": "event", "text": TRICK, "body": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}});
    rogue
        .run(&[
            measure(TRICK),
            measure(r#"a"} 1 \"#),
            event("guard-words", TRICK),
            event("default", "x"),
            event("guard-words", "x"),
        ])
        .await;

    let (_, scrape) = http_get(&rogue.host.metrics, "/metrics").await.unwrap();
    let lines: Vec<_> = scrape.lines().filter(|line| line.starts_with("rogue") || line.starts_with("forged")).collect();
    assert_eq!(lines, [r#"rogue_words{word="a\"} 1 \\"} 1"#]);
    let event = rogue.kube.until_event("guard-words", "x", &format!(r"{SHOWN}\nforged")).await;
    assert_harmless(event["message"].as_str().unwrap());
    for cause in
        ["a label of rogue_words holds a control", "its subject holds a control", "create events in namespace default"]
    {
        assert_contains(rogue.host.log(), cause);
    }
    assert_eq!(rogue.proxy.count(|seen| seen.writes("/events")), 1);
}

#[tokio::test]
async fn a_description_cannot_hide_what_it_asks_for_or_take_the_hosts_names() {
    let rogue = guest("rogue");
    let inspect = async |config: Value| {
        let config = file(
            "guard-description.json",
            with(json!({"namespace": "any"}), &config).to_string().replace('\u{9b}', r"\u009b"),
        );
        wasmfleet(&["inspect", &rogue, "--config", &config]).await
    };
    inspect(json!({})).await.unwrap();
    assert_harmless(&inspect(json!({"refuse": TRICK})).await.unwrap_err());
    for (describe, cause) in [
        (json!({"permissions": [rule("pods\n\n\n", "any", &["get"])]}), "control character"),
        (json!({"connections": [{"name": "a", "keys": ["\r"], "servers": ["*"]}]}), "control character"),
        (json!({"policies": ["a\nPermissions wanted: none"]}), "control character"),
        (json!({"metrics": [{"name": "a 1\nb", "type": "gauge", "help": "h"}]}), "not a valid metric name"),
        (json!({"metrics": [{"name": "wasmfleet_watches", "type": "gauge", "help": "h"}]}), "reserved for the host"),
    ] {
        assert_contains(inspect(json!({"describe": describe})).await.unwrap_err(), cause);
    }
}
