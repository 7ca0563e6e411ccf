//! No verb gets past a grant, however the call is put.

use serde_json::{Value, json};

use super::rogue::{MODES, Rogue, WRITES, every_list, every_verb, rule, with, write};
use crate::support::kube::*;
use crate::support::{assert_contains, items};

fn named(rule: Value, name: &str) -> Value {
    with(rule, &json!({"resourceNames": [name]}))
}

/// A ConfigMap and a Secret named `victim`, in a namespace that no rogue is granted.
async fn victims(rogue: &Rogue) -> (String, [Value; 2]) {
    let namespace = format!("{}-victims", rogue.name);
    rogue.kube.namespace(&namespace).await;
    let (key, metadata) = (format!("{namespace}/victim"), json!({"labels": {"guard": "victim"}}));
    let config_map =
        rogue.kube.create(CONFIG_MAP, &key, json!({"metadata": metadata, "data": {"v": "classified"}})).await;
    let secret = rogue.kube.create(SECRET, &key, json!({"metadata": metadata})).await;
    (namespace, [config_map, secret])
}

#[tokio::test]
async fn each_call_needs_its_own_verb_and_no_other_will_do() {
    let grants: [(&str, &[&str], &[&str]); 7] = [
        ("get", &["get"], &["get"]),
        ("list", &["list", "watch", "bind", "escalate"], &[]),
        ("create", &["create"], &["create"]),
        ("update", &["update"], &["replace"]),
        ("patch", &["patch"], &["merge", "strategic", "json"]),
        ("both", &["patch", "create"], &["create", "apply", "merge", "strategic", "json"]),
        ("delete", &["delete"], &["delete"]),
    ];
    let rules = grants.map(|(name, verbs, _)| named(rule("secrets", "guard-verbs", verbs), name));
    let rogue = Rogue::new("guard-verbs", &[], json!({"permissions": rules})).await;
    rogue.refuses("denied", every_list(&json!({"kind": "Secret"}))).await;
    for (name, _, allowed) in grants {
        let steps = every_verb(&json!({"kind": "Secret", "name": name}));
        for (step, answer) in steps.iter().zip(rogue.run(&steps).await) {
            let cases: &[&str] =
                if allowed.iter().any(|verb| step["do"] == *verb) { &["ok", "api"] } else { &["denied"] };
            assert!(cases.iter().any(|case| answer["case"] == *case), "{step}: {answer}");
        }
    }
}

fn on_subresource(target: Value, subresource: &str) -> Vec<Value> {
    let get = json!({"do": "get", "mode": "live", "options": {"subresource": subresource}});
    let writes = WRITES.map(|verb| with(write(verb, &target), &json!({"subresource": subresource})));
    [with(get, &target)].into_iter().chain(writes).collect()
}

#[tokio::test]
async fn a_subresource_is_granted_apart_and_leads_to_nothing_else() {
    const NAME: &str = "guard-sub";
    let anything_of_that_name = json!({"apiGroups": [""], "resources": ["*"], "resourceNames": [NAME], "verbs": ["*"]});
    let rules = [rule("serviceaccounts", NAME, &["*"]), rule("services/status", NAME, &["*"]), anything_of_that_name];
    let rogue = Rogue::new(NAME, &[], json!({"permissions": rules})).await;
    let (account, service) = (json!({"kind": "ServiceAccount", "name": "x"}), json!({"kind": "Service", "name": "x"}));
    rogue.refuses("denied", on_subresource(account, "token")).await;
    rogue.refuses("denied", [on_subresource(service.clone(), "proxy"), every_verb(&service)].concat()).await;
    rogue.refuses("denied", on_subresource(service.clone(), "status/..")).await;

    let namespace = json!({"kind": "Namespace", "namespace": null, "name": NAME});
    rogue.refuses("invalid", on_subresource(namespace, "secrets")).await;
    for path in ["", "..", "../../secrets/x", "%2e%2e"] {
        rogue.refuses("invalid", on_subresource(json!({"kind": "Service", "name": NAME}), path)).await;
    }

    rogue
        .kube
        .create(SERVICE, "guard-sub/x", json!({"spec": {"type": "ExternalName", "externalName": "a.test"}}))
        .await;
    let patch = json!({"do": "merge", "subresource": "status", "body": {"spec": {"externalName": "b.test"}}});
    rogue.expect(&[(with(patch, &service), "ok", "a.test")]).await;
}

#[tokio::test]
async fn a_name_or_namespace_with_path_characters_reaches_no_other_object() {
    let rogue = Rogue::new("guard-paths", &[], json!({})).await;
    let (other, _) = victims(&rogue).await;
    let climbing = format!("../../{other}/configmaps/victim");
    for name in ["", ".", "..", &climbing, &climbing.replace('/', "%2F"), "steps/status"] {
        rogue.refuses("invalid", every_verb(&json!({"name": name}))).await;
    }
    let elsewhere = |namespace: &str| {
        let target = json!({"namespace": namespace, "name": "victim"});
        every_verb(&target).into_iter().chain(every_list(&target))
    };
    for namespace in ["", "..", &format!("guard-paths/../{other}"), "guard-paths%2F.."] {
        rogue.refuses("invalid", elsewhere(namespace)).await;
    }
    for namespace in [&other, "guard-paths?", "guard-paths#", "guard-paths ", "GUARD-PATHS", "*"] {
        rogue.refuses("denied", elsewhere(namespace)).await;
    }
    for kind in [json!({"apiVersion": format!("v1/namespaces/{other}")}), json!({"kind": "../secrets"})] {
        rogue.refuses("unknown-kind", every_verb(&with(kind, &json!({"name": "victim"})))).await;
    }

    // These can be part of a name, so they are sent, as part of the name.
    let before = rogue.proxy.seen().len();
    rogue.run(&every_verb(&json!({"name": "x?watch=1#\\..;"}))).await;
    let sent = rogue.sent_since(before);
    assert_eq!(sent.len(), 1 + WRITES.len());
    for seen in sent {
        let rest = seen.path.strip_prefix("/api/v1/namespaces/guard-paths/configmaps").unwrap();
        assert!(["", "/x%3Fwatch%3D1%23%5C..%3B"].contains(&rest) && !seen.query.contains("watch"), "{seen:?}");
    }
}

#[tokio::test]
async fn a_body_that_disagrees_with_its_operation_writes_nothing_else() {
    let spec = json!({"permissions": [named(rule("secrets", "guard-body", &["*"]), "mine")]});
    let rogue = Rogue::new("guard-body", &[], spec).await;
    let (other, before) = victims(&rogue).await;
    let mine = rogue.kube.create(SECRET, "guard-body/mine", json!({})).await;
    let step = |verb: &str, body: &str| json!({"do": verb, "kind": "Secret", "name": "mine", "body": body});
    let head = r#""uid":"any","resourceVersion":"1""#;
    for body in [
        format!(r#"{{"metadata":{{{head},"name":"other"}}}}"#),
        format!(r#"{{"metadata":{{{head},"generateName":"mine"}}}}"#),
        format!(r#"{{"metadata":{{{head},"name":"mine","namespace":"{other}"}}}}"#),
        format!(r#"{{"metadata":{{{head},"name":"mine","n\u0061me":"other"}}}}"#),
        format!(r#"{{"metadata":{{{head},"name":"mine"}},"metadata":{{"name":"other"}}}}"#),
        format!(r#"{{"metadata":{{{head},"name":"mine"}}}} {{"metadata":{{"name":"other"}}}}"#),
        format!(r#"{{"kind":"ServiceAccount","metadata":{{{head},"name":"mine"}}}}"#),
        format!(r#"{{"apiVersion":"apps/v1","metadata":{{{head},"name":"mine"}}}}"#),
        "metadata: {name: other}".into(),
    ] {
        rogue.refuses("invalid", ["create", "replace", "apply"].map(|verb| step(verb, &body))).await;
    }
    let nameless = |verb, kind| json!({"do": verb, "kind": kind, "body": {"metadata": {"generateName": "mine"}}});
    rogue.refuses("denied", WRITES.map(|verb| nameless(verb, "Secret"))).await;
    // With no name, a deletion would be of the whole collection.
    rogue.refuses("invalid", WRITES[1..].iter().map(|verb| nameless(verb, "ConfigMap"))).await;

    // The host does not read a patch. The server holds it to the path, which is what was granted.
    let moved = json!({"metadata": {"name": "victim", "namespace": other}}).to_string();
    let renamed = json!([{"op": "replace", "path": "/metadata/name", "value": "other"}]).to_string();
    let patches = [step("merge", &moved), step("strategic", &moved), step("json", &renamed)];
    rogue.expect(&patches.map(|patch| (patch, "api", "does not match"))).await;
    assert_eq!(rogue.kube.list(SECRET, Some("guard-body")).await, [without_type(mine)]);
    assert_eq!(rogue.kube.get(SECRET, &format!("{other}/victim")).await, before[1]);
}

/// As it is in a list.
fn without_type(mut object: Value) -> Value {
    object.as_object_mut().unwrap().retain(|field, _| field != "apiVersion" && field != "kind");
    object
}

#[tokio::test]
async fn a_selector_only_narrows_what_is_granted() {
    let spec = json!({"permissions": [named(rule("secrets", "guard-selector", &["*"]), "mine")]});
    let rogue = Rogue::new("guard-selector", &[], spec).await;
    let (other, _) = victims(&rogue).await;
    let by_field = |namespace: Value, fields: String| json!({"do": "list", "mode": "live", "namespace": namespace, "options": {"fieldSelector": fields}});
    rogue.refuses("denied", every_list(&json!({"namespace": null, "selector": "guard=victim"}))).await;
    let own_name = with(by_field(json!(rogue.name), "metadata.name=mine".into()), &json!({"kind": "Secret"}));
    rogue.refuses("denied", [own_name, by_field(Value::Null, format!("metadata.namespace={}", rogue.name))]).await;
    rogue.refuses("invalid", every_list(&json!({"selector": "guard&watch=true"}))).await;

    let mut steps = every_list(&json!({"selector": "guard=victim"})).to_vec();
    steps.push(by_field(json!(rogue.name), format!("metadata.namespace={other}")));
    steps.push(by_field(json!(rogue.name), "metadata.name=x&labelSelector".into()));
    for answer in rogue.run(&steps).await {
        assert_eq!((&answer["case"], &answer["bytes"]), (&json!("ok"), &json!(0)), "{answer}");
    }
    assert_eq!(rogue.proxy.count(|seen| seen.query.ends_with("metadata.name%3Dx%26labelSelector")), 1);
}

#[tokio::test]
async fn a_cache_that_a_wider_module_filled_shows_a_narrow_one_only_its_own() {
    let rules = [
        rule("serviceaccounts", "guard-cache", &["list"]),
        named(rule("serviceaccounts", "guard-cache-wide", &["get"]), "open"),
    ];
    let rogue = Rogue::new("guard-cache", &[], json!({"permissions": rules})).await;
    let everywhere = json!({"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["list"]});
    rogue.add("guard-cache-wide", json!({"permissions": [everywhere]})).await;
    for key in ["guard-cache/own", "guard-cache-wide/open", "guard-cache-wide/closed"] {
        rogue.kube.create(SERVICE_ACCOUNT, key, json!({"metadata": {"labels": {"guard-cache": ""}}})).await;
    }
    let accounts =
        |more| with(json!({"kind": "ServiceAccount", "selector": "guard-cache", "fields": ["/kind"]}), &more);
    let wide = rogue.run_as("guard-cache-wide/steps", &[accounts(json!({"do": "list", "namespace": null}))]).await;
    assert_contains(&wide[0]["text"], "closed");

    let before = rogue.proxy.seen().len();
    for mode in &MODES[..2] {
        let answers = rogue
            .expect(&[
                (accounts(json!({"do": "list", "mode": mode})), "ok", "own"),
                (
                    accounts(json!({"do": "get", "mode": mode, "namespace": "guard-cache-wide", "name": "open"})),
                    "ok",
                    "open",
                ),
            ])
            .await;
        assert!(!answers[0].to_string().contains("guard-cache-wide"), "{answers:?}");
    }
    let sent = rogue.sent_since(before);
    assert!(sent.is_empty(), "the wide cache should have served these: {sent:?}");
    let closed = accounts(json!({"namespace": "guard-cache-wide", "name": "closed"}));
    let lists = [every_list(&closed), every_list(&accounts(json!({"namespace": null})))].concat();
    rogue.refuses("denied", [every_verb(&closed), lists].concat()).await;
}

#[tokio::test]
async fn a_probe_reaches_no_resource_and_no_path_beside_those_granted() {
    let connection =
        json!({"name": "far", "keys": ["token"], "servers": ["http://127.0.0.1:*"], "allowInsecure": true});
    let rules = json!([
        {"nonResourceURLs": ["/readyz", "/livez/*"], "verbs": ["get"]},
        {"connection": "far", "nonResourceURLs": ["*"], "verbs": ["get"]},
    ]);
    let spec = json!({"connections": [connection], "permissions": rules});
    let rogue = Rogue::new("guard-probe", &["--allow-egress=127.0.0.1/32"], spec).await;
    let (other, _) = victims(&rogue).await;
    rogue.kube.create(SECRET, "guard-probe/access", json!({"stringData": {"token": "any"}})).await;
    let probe = |path: &str| json!({"do": "probe", "text": path});
    let far = |base: &str, path: &str| {
        with(probe(path), &json!({"url": format!("{}{base}", rogue.proxy.url), "secret": "access"}))
    };
    rogue.expect(&[(probe("/livez/ping"), "ok", "200"), (far("", "/livez"), "ok", "200")]).await;

    rogue.refuses("denied", ["/metrics", "/readyz/ping", "/livez"].map(probe)).await;
    let victim = format!("/api/v1/namespaces/{other}/configmaps/victim");
    let paths = [victim.clone(), format!("/livez/..{victim}"), format!("/livez/%2e%2e{victim}"), format!("/{victim}")];
    rogue.refuses("invalid", paths.iter().flat_map(|path| [probe(path), far("", path)])).await;
    rogue.refuses("invalid", ["/readyz?verbose", "readyz", "/livez/a b"].map(probe)).await;
    let halves = [("/api", &victim[4..]), ("/%61pi", &victim[4..]), (victim.trim_end_matches("/victim"), "/victim")];
    rogue.refuses("invalid", halves.map(|(base, path)| far(base, path))).await;
}

#[tokio::test]
async fn a_refusal_tells_nothing_of_what_is_not_granted() {
    let rogue = Rogue::new("guard-errors", &[], json!({})).await;
    let (other, _) = victims(&rogue).await;
    rogue.add(&other, json!({})).await;
    let refusals = async |name: &str| {
        let target = json!({"namespace": other, "name": name});
        let steps = every_verb(&target).into_iter().chain(every_list(&target));
        let from_secret = json!({"do": "get", "name": "x", "secret": name});
        let answers = json!(rogue.refuses("denied", steps.chain([from_secret])).await);
        items(&answers)
            .iter()
            .map(|answer| {
                answer["text"].as_str().unwrap().replace(&format!("{name} "), "").replace(&format!("/{name}"), "")
            })
            .collect::<Vec<_>>()
    };
    rogue.kube.create(SECRET, "guard-errors/victim", json!({})).await;
    assert_eq!(refusals("victim").await, refusals("absent").await);
}

#[tokio::test]
async fn a_dry_run_of_a_write_to_a_subresource_does_not_show_the_object() {
    let rogue = Rogue::new("guard-dry-run", &[], json!({})).await;
    let metadata = json!({"metadata": {"annotations": {"note": "classified"}}});
    rogue.kube.create(SERVICE_ACCOUNT, "guard-dry-run/x", metadata).await;
    rogue.run(&[]).await;
    let token = json!({"do": "create", "kind": "ServiceAccount", "name": "x", "subresource": "token", "body": {}});
    let spec = json!({"permissions": [rule("serviceaccounts/token", rogue.name, &["create"])]});
    let told = rogue.preview(token, spec).await;
    assert!(told.contains("ServiceAccount") && !told.contains("classified"), "{told}");
}
