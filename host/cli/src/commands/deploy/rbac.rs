//! Gives the host what a module is granted and the host's own RBAC lacks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Mutation};
use wasmfleet_engine::api::{self, ATTACHED, AUTHORIZED, Identity, Module, RevisionSpec, SYNCED, Truth};
use wasmfleet_engine::{Rule, host_rules};
use wasmfleet_fleet::modules;

use crate::editing::Editing;
use crate::output::printable;

const RBAC: &str = "rbac.authorization.k8s.io";
/// A running host reports at once. If none does, the later wait for the verdict says so.
const FIRST_REPORT: Duration = Duration::from_secs(10);
/// A watch that was refused tries again within this.
const RECOVERY: Duration = Duration::from_secs(20);

/// For a new Module, whose status has yet to say who its host is.
pub async fn offer_once_seen(
    cluster: &Arc<Cluster>,
    written: &Module,
    revision: &RevisionSpec,
    editing: &Editing,
) -> Result<()> {
    let modules = modules::api(cluster).await?;
    let wait = async |longest: Duration, is_done: &dyn Fn(&Module) -> bool| {
        let began = Instant::now();
        loop {
            let module = modules::existing(&modules, written.name()).await?;
            if is_done(&module) || began.elapsed() > longest.min(editing.timeout) {
                return anyhow::Ok(module);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    if offer(cluster, &wait(FIRST_REPORT, &Module::is_observed).await?, revision, editing).await? {
        let is_false = |module: &Module, name| {
            module.status.condition(name).is_some_and(|condition| condition.status == Truth::False)
        };
        wait(RECOVERY, &|module| ![AUTHORIZED, SYNCED, ATTACHED].into_iter().any(|name| is_false(module, name)))
            .await?;
    }
    Ok(())
}

/// Returns whether it granted anything.
pub async fn offer(
    cluster: &Arc<Cluster>,
    module: &Module,
    revision: &RevisionSpec,
    editing: &Editing,
) -> Result<bool> {
    let Some(host) = &module.status.host else { return Ok(false) };
    // If the user may not create access reviews, the Module's condition Authorized reports the same.
    let missing = lacking(cluster, host, host_rules(revision)).await.unwrap_or_default();
    if missing.is_empty() {
        return Ok(false);
    }
    let rules = merged(&missing);
    eprintln!("The host, {}, lacks permissions that {} needs:", printable(&host.username), module.name());
    for rule in &rules {
        eprintln!("  {}", printable(&rule.to_string()));
    }
    if !editing.confirm("Create the RBAC for them?")? {
        eprintln!("warning: the module is refused those until the host has them; --yes creates the RBAC");
        return Ok(false);
    }
    for rule in &rules {
        if let Err(cause) = grant(cluster, module, host, rule).await {
            eprintln!("warning: an administrator has to create the RBAC: {}", printable(&format!("{cause:#}")));
            return Ok(false);
        }
    }
    // The API server's own cache of RBAC lags too.
    let began = Instant::now();
    while began.elapsed() < RECOVERY && !lacking(cluster, host, missing.clone()).await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    eprintln!("Created the RBAC {}, which is deleted along with the Module.", role_name(module));
    Ok(true)
}

async fn lacking(cluster: &Arc<Cluster>, host: &Identity, rules: Vec<Rule>) -> Result<Vec<Rule>> {
    let reviews = cluster.objects("authorization.k8s.io/v1", "SubjectAccessReview", None).await?;
    let mut missing = Vec::new();
    for rule in rules {
        let (resource, subresource) = rule.resources[0].split_once('/').unwrap_or((&rule.resources[0], ""));
        let attributes = json!({
            "verb": rule.verbs[0], "group": rule.api_groups[0], "resource": resource, "subresource": subresource,
            "namespace": rule.namespaces.first(), "name": rule.resource_names.first(),
        });
        let spec = json!({"user": host.username, "groups": host.groups, "resourceAttributes": attributes});
        if reviews.create(&json!({"spec": spec})).await?["status"]["allowed"] != true {
            missing.push(rule);
        }
    }
    Ok(missing)
}

/// Joins the rules that differ only in their verbs.
fn merged(rules: &[Rule]) -> Vec<Rule> {
    let mut verbs = BTreeMap::<Rule, Vec<String>>::new();
    for rule in rules {
        verbs.entry(Rule { verbs: Vec::new(), ..rule.clone() }).or_default().extend(rule.verbs.clone());
    }
    verbs.into_iter().map(|(rule, verbs)| Rule { verbs, ..rule }).collect()
}

fn role_name(module: &Module) -> String {
    format!("wasmfleet:module:{}", module.name())
}

async fn grant(cluster: &Arc<Cluster>, module: &Module, host: &Identity, rule: &Rule) -> Result<()> {
    let name = role_name(module);
    let namespace = rule.namespaces.first().map(String::as_str);
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let owner =
        json!({"apiVersion": api::API_VERSION, "kind": api::KIND, "name": module.name(), "uid": module.metadata.uid});
    let metadata = json!({"name": name, "ownerReferences": [owner]});
    let subject = match host.username.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':')) {
        Some((namespace, name)) => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
        None => json!({"apiGroup": RBAC, "kind": "User", "name": host.username}),
    };

    let roles = cluster.objects(&format!("{RBAC}/v1"), kind, namespace).await?;
    let is_ours = |role: &Value| role["metadata"]["ownerReferences"][0]["uid"] == owner["uid"];
    // The rules of a role that an earlier Module of this name left behind are not kept.
    let held = roles.get::<Value>(&name).await?.filter(is_ours).and_then(|role| role["rules"].as_array().cloned());
    let rules: Vec<_> =
        held.into_iter().flatten().chain([json!(Rule { namespaces: Vec::new(), ..rule.clone() })]).collect();
    let apply = |object: Value| Mutation::Apply { object: object.to_string(), force: true };
    roles.send(roles.write(Some(&name), apply(json!({"metadata": metadata, "rules": rules})))).await?;
    let bindings = cluster.objects(&format!("{RBAC}/v1"), &format!("{kind}Binding"), namespace).await?;
    let binding =
        json!({"metadata": metadata, "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name}, "subjects": [subject]});
    bindings.send(bindings.write(Some(&name), apply(binding))).await?;
    Ok(())
}
