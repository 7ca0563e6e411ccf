//! Each size is taken at its limit, and refused by name just past it.

use serde_json::{Value, json};

use super::rogue::{Rogue, config_map, nested, repeat, rule, with};
use crate::support::host::{file, wasmfleet};
use crate::support::{assert_contains, guest};

/// For a size.
type Step<'a> = &'a dyn Fn(usize) -> Value;

#[tokio::test]
async fn a_call_is_taken_at_each_limit_and_refused_just_past_it() {
    let rogue = Rogue::new("guard-sizes", &[], json!({"permissions": [{"points": ["rogue/any"]}]})).await;
    let get = |more| with(json!({"do": "get", "name": "x"}), &more);
    let list = |selector| json!({"do": "list", "selector": selector});
    let consult = |body| json!({"do": "consult", "body": body});
    let padded = |text: &str, bytes: usize| json!({"join": [text, repeat(" ", bytes - text.len())]});
    let limits: [(usize, Step, &str); 11] = [
        (1024, &|bytes| get(json!({"name": repeat("x", bytes)})), "a name has 1025 bytes, and may have 1024"),
        (64 << 10, &|bytes| list(padded("a", bytes)), "a selector has 65537 bytes"),
        (64, &|terms| list(json!(vec!["a in (b,c)"; terms].join(","))), "64 terms"),
        (64, &|paths| get(json!({"fields": vec!["/a"; paths]})), "64 field paths"),
        (512, &|bytes| get(json!({"fields": [padded("/a", bytes)]})), "512 bytes"),
        (32, &|parts| get(json!({"fields": ["/a".repeat(parts)]})), "32 parts"),
        (64 << 10, &|bytes| get(json!({"options": padded("{}", bytes)})), "options has 65537 bytes"),
        (3 << 20, &|bytes| json!({"do": "merge", "name": "steps", "body": padded("{}", bytes)}), "takes 3145728"),
        (8 << 20, &|bytes| consult(padded("0", bytes)), "may have 8388608"),
        (120, &|depth| consult(nested(depth)), "deeper than 120"),
        (500_000, &|values| consult(json!({"join": ["[", repeat("0,", values - 2), "0]"]})), "500000 values"),
    ];
    rogue.refuses("invalid", limits.map(|(most, step, _)| step(most + 1))).await;
    for (most, step, cause) in limits {
        rogue.expect(&[(step(most), "ok", ""), (step(most + 1), "invalid", cause)]).await;
    }

    rogue.start("steps", json!([{"do": "memo", "text": padded("0", (64 << 10) + 1)}])).await;
    rogue.until_module("Passing=False/Failed", "memo is larger than 65536").await;
    rogue.start("steps", json!([{"do": "memo", "text": padded("0", 64 << 10)}])).await;
    rogue.until_module("Passing=True", "").await;
}

#[tokio::test]
async fn a_description_or_a_component_past_a_limit_is_refused_by_name() {
    let rogue = guest("rogue");
    let controller = |more| json!([with(json!({"name": "c", "primary": {"apiVersion": "v1", "kind": "Pod"}}), &more)]);
    let thousand: Vec<_> = (0..1000).map(|index| format!("n{index}")).collect();
    let cube = with(
        rule("pods", "any", &["get"]),
        &json!({"namespaces": thousand, "resourceNames": thousand, "resources": thousand}),
    );
    let swelling = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(50));
    for (describe, cause) in [
        (json!({"policies": vec!["p"; 65]}), "64 controllers, policies"),
        (json!({"controllers": controller(json!({"namespaces": vec!["n"; 4097]}))}), "4096 namespaces"),
        (json!({"controllers": controller(json!({"selector": vec!["a"; 65].join(",")}))}), "64 terms"),
        (json!({"controllers": controller(json!({"finalizers": vec!["f"; 65]}))}), "64 finalizers"),
        (json!({"permissions": vec![json!({"points": ["p"]}); 4097]}), "4096 permissions"),
        (json!({"permissions": [cube]}), "1000000 single actions"),
        (json!({"metrics": [{"name": "m".repeat(257), "type": "gauge", "help": "h"}]}), "256 bytes"),
        (json!({"crds": [swelling, swelling]}), "more than 8388608 bytes"),
    ] {
        let describe: serde_json::Map<_, _> = describe
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.clone(), json!(value.to_string())))
            .collect();
        let config = file("guard-limits.json", json!({"namespace": "any", "describe": describe}).to_string());
        assert_contains(wasmfleet(&["inspect", &rogue, "--config", &config]).await.unwrap_err(), cause);
    }

    let huge = file("guard-huge.wasm", b"\0asm\x0d\0\x01\0");
    std::fs::File::options().write(true).open(&huge).unwrap().set_len((128 << 20) + 1).unwrap();
    assert_contains(wasmfleet(&["inspect", &huge]).await.unwrap_err(), "a component may have 134217728");
}

#[tokio::test]
async fn a_reconcile_that_is_too_large_to_record_or_to_preview_says_so() {
    let rogue = Rogue::new("guard-recording", &[], json!({"recording": {"passes": "All"}})).await;
    rogue.run(&[json!({"do": "create", "name": "large", "body": config_map("large", 1_000_000)})]).await;
    rogue.expect(&[(json!({"do": "get", "name": "large", "times": 70}), "ok", "")]).await;
    rogue.host.until_logged("the reconcile is too large to be recorded").await;

    rogue.run(&[]).await;
    let copies = json!({"do": "create", "name": "copy-{i}", "body": config_map("copy-{i}", 1_000_000), "times": 20});
    assert_contains(rogue.preview(copies, json!({"limits": {"memory": "16Mi"}})).await, "memory limit of 16 MiB");
}
