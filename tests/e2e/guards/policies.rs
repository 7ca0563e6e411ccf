//! A question carries no grant, in either direction.

use serde_json::{Value, json};

use super::rogue::{Rogue, WRITES, every_list, every_verb, repeat, rule, write};
use crate::support::assert_has;

/// What the rogue's policy told in its denial.
fn told(answer: &Value) -> Value {
    serde_json::from_str(answer["text"].as_str().unwrap().split_once("denies this: ").unwrap().1).unwrap()
}

#[tokio::test]
async fn a_policy_reads_within_its_own_grant_and_never_writes_whatever_the_context_says() {
    let rogue = Rogue::new("guard-asker", &[], json!({"permissions": [{"points": ["rogue/any"]}]})).await;
    let spec = json!({"permissions": [{"points": ["rogue/any"]}]});
    rogue.add_reviewer("guard-asked", json!({"point": "rogue/any", "match": {"modules": ["guard-asker"]}}), spec).await;
    let ask = async |steps: Vec<Value>| {
        // Were the context believed, the policy would not match, or would have the asker's grant.
        let context =
            json!({"module": "another", "namespace": "guard-asker", "permissions": [rogue.own_config_maps()]});
        let step = json!({"do": "consult", "body": json!({"review": {"tell": true, "steps": steps}}).to_string(), "context": context});
        told(&rogue.expect(&[(step, "refused", "")]).await[0])["cases"].take()
    };
    let (askers, own) = (json!({"namespace": "guard-asker", "name": "steps"}), json!({"name": "x"}));
    assert_eq!(ask([every_verb(&askers), every_list(&askers).into()].concat()).await, json!(vec!["denied"; 13]));
    assert_eq!(ask(every_verb(&own)).await, json!([vec!["ok"; 3], vec!["denied"; 7]].concat()));
    assert_eq!(ask(vec![json!({"do": "consult", "body": "0"})]).await, json!(["denied"]));
    assert_eq!(rogue.proxy.count(|seen| seen.method != "GET" && seen.resource() == "configmaps"), 0);

    // Nor has the asker gained the policy's grant, or any point but its own.
    let steps = every_verb(&json!({"namespace": "guard-asked", "name": "x"}));
    let points =
        ["write", "admission", "fleet/clusters"].map(|point| json!({"do": "consult", "name": point, "body": "0"}));
    rogue.refuses("denied", steps.into_iter().chain(points)).await;
}

#[tokio::test]
async fn the_context_of_a_write_is_the_hosts_own_and_a_policy_cannot_allow_or_redirect_one() {
    let rogue =
        Rogue::new("guard-writer", &[], json!({"permissions": [rule("secrets", "guard-writer", &["*"])]})).await;
    for (name, resource, review) in [
        ("guard-tells", "configmaps", json!({"tell": true})),
        ("guard-allows", "services", json!({})),
        ("guard-changes", "secrets", json!({"change": {"namespace": "guard-changes"}})),
    ] {
        let rules = json!([{"apiGroups": [""], "resources": [resource], "verbs": ["*"]}]);
        let spec = json!({"config": {"review": review}, "permissions": [rule(resource, rogue.name, &["*"])]});
        rogue.add_reviewer(name, json!({"point": "write", "match": {"rules": rules}}), spec).await;
    }
    let writes = |kind: &str| WRITES.map(|verb| write(verb, &json!({"kind": kind, "name": "x"})));
    for answer in rogue.refuses("refused", writes("ConfigMap")).await {
        let asker = json!({"module": "guard-writer", "namespace": "guard-writer", "name": "steps"});
        assert_has(&told(&answer)["context"], asker);
    }
    rogue.refuses("denied", writes("Service")).await;
    rogue.refuses("policy-failed", writes("Secret")).await;
}

#[tokio::test]
async fn a_points_schema_cannot_make_the_host_check_without_bound() {
    let points =
        |schema: Value| json!({"describe": {"points": json!([{"name": "rogue/any", "schema": schema}]).to_string()}});
    let wide = json!({"items": {"allOf": vec![json!({"minimum": 0}); 2000]}});
    let spec = json!({"config": points(wide), "permissions": [{"points": ["rogue/any"]}]});
    let rogue = Rogue::new("guard-schema", &[], spec).await;
    rogue.add_reviewer("guard-schema-policy", json!({"point": "rogue/any"}), json!({})).await;
    let change = |values| {
        let list = json!({"join": ["[", repeat("0,", values), "0]"]});
        json!({"do": "consult", "body": json!({"review": {"change": list}}).to_string()})
    };
    rogue.expect(&[(change(10), "ok", "[0,0"), (change(100_000), "policy-failed", "4000000 checks")]).await;

    let doubling = (0..20).map(|level| {
        (format!("d{level}"), json!({"allOf": vec![json!({"$ref": format!("#/$defs/d{}", level + 1)}); 3]}))
    });
    let doubling: serde_json::Map<_, _> = doubling.chain([("d20".into(), json!({}))]).collect();
    for (schema, cause) in [
        (json!({"items": {"$ref": "#"}}), "refers to itself"),
        (json!({"$ref": "#/$defs/d0", "$defs": doubling}), "50000 parts"),
        (json!({"allOf": vec![json!({"pattern": r"\w{99}"}); 65]}), "64 patterns"),
    ] {
        rogue.edit(json!({"config": points(schema)})).await;
        rogue.until_module("Ready=False/DescribeFailed", cause).await;
    }
}
