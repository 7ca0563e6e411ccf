//! Installs the CRDs that modules carry, and the host's own. None is ever downgraded or deleted.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use wasmfleet_clusters::{Backoff, Cluster, Error, Kind, Mutation, Objects, Write};

use crate::api::CrdPolicy;

const OWN: [&str; 2] = [include_str!("../../crds/modules.yaml"), include_str!("../../crds/codechunks.yaml")];
/// A hash of what was carried.
const INSTALLED: &str = "wasmfleet.dev/installed";
/// The Module that installed or adopted the CRD. No other updates it, or a module with no grant could break it.
const INSTALLED_BY: &str = "wasmfleet.dev/installed-by";
/// No Module can have this name.
const THE_HOST: &str = "(host)";
/// An optional number in a carried CRD, for changes whose direction its fields do not show.
const REVISION: &str = "wasmfleet.dev/crd-revision";
const SERVED_BACKOFF: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(1) };
const SERVED_TRIES: u32 = 30;

/// Installs the kinds of the group `wasmfleet.dev`.
pub(crate) async fn install_own(cluster: &Arc<Cluster>) -> Result<()> {
    let crds = OWN.iter().map(|yaml| serde_saphyr::from_str(yaml)).collect::<Result<Vec<Value>, _>>()?;
    install(cluster, THE_HOST, &crds, CrdPolicy::Create).await
}

pub(crate) async fn install(cluster: &Arc<Cluster>, module: &str, carried: &[Value], policy: CrdPolicy) -> Result<()> {
    if policy == CrdPolicy::Skip || carried.is_empty() {
        return Ok(());
    }
    let crds = cluster.objects("apiextensions.k8s.io/v1", "CustomResourceDefinition", None).await?;
    let mut writes = Vec::new();
    for crd in carried {
        let context = || format!("cannot install the CRD {}", name(crd));
        if let Some(write) = plan(cluster, &crds, module, crd, policy).await.with_context(context)? {
            // All are rehearsed before any is sent, so that one bad CRD leaves the others as they were.
            send(&crds, Write { dry_run: true, ..write.clone() }).await.with_context(context)?;
            writes.push((crd, write));
        }
    }
    for (crd, write) in &writes {
        send(&crds, write.clone()).await.with_context(|| format!("cannot install the CRD {}", name(crd)))?;
        tracing::info!(crd = name(crd), "installed a CRD");
    }
    for (crd, _) in writes {
        until_served(cluster, crd).await.with_context(|| format!("the CRD {} is not established", name(crd)))?;
    }
    Ok(())
}

async fn plan(
    cluster: &Arc<Cluster>,
    crds: &Objects,
    module: &str,
    carried: &Value,
    policy: CrdPolicy,
) -> Result<Option<Write>> {
    let live = match crds.get::<Value>(name(carried)).await {
        // A host may well be barred from CRDs that someone else installs for it.
        Err(error)
            if error.code() == Some(403) && policy == CrdPolicy::Create && is_served(cluster, carried).await? =>
        {
            return Ok(None);
        }
        live => live?,
    };
    let hash = json!(wasmfleet_sandbox::digest(carried.to_string().as_bytes()));
    let mark = |crd: &mut Value| {
        annotate(crd, INSTALLED, hash.clone()).and_then(|()| annotate(crd, INSTALLED_BY, json!(module)))
    };
    let Some(mut live) = live else {
        let mut new = carried.clone();
        mark(&mut new)?;
        let create = crds.write(Some(name(carried)), Mutation::Create(new.to_string()));
        // An aggregated API may serve the kind with no CRD.
        return Ok((!is_served(cluster, carried).await?).then_some(create));
    };
    let marks = &live["metadata"]["annotations"];
    if marks[INSTALLED] == hash || (marks[INSTALLED_BY] != module && policy != CrdPolicy::Adopt) {
        return Ok(None);
    }
    if let Some(loss) = downgrade(&live, carried) {
        tracing::warn!(crd = name(carried), loss, "the carried CRD would be a downgrade, so the installed one stays");
        return Ok(None);
    }
    live["spec"] = carried["spec"].clone();
    for (key, value) in carried["metadata"]["annotations"].as_object().into_iter().flatten() {
        annotate(&mut live, key, value.clone())?;
    }
    mark(&mut live)?;
    Ok(Some(crds.write(Some(name(carried)), Mutation::Replace(live.to_string()))))
}

async fn send(crds: &Objects, write: Write) -> Result<(), Error> {
    match crds.send(write).await {
        // Another module that carries the same CRD was quicker.
        Err(Error::Api(refusal)) if refusal.reason == "AlreadyExists" => Ok(()),
        result => result.map(drop),
    }
}

fn annotate(crd: &mut Value, key: &str, value: Value) -> Result<()> {
    let annotations = &mut crd["metadata"]["annotations"];
    anyhow::ensure!(annotations.is_null() || annotations.is_object(), "its annotations are not a map");
    annotations[key] = value;
    Ok(())
}

fn name(crd: &Value) -> &str {
    crd["metadata"]["name"].as_str().unwrap_or_default()
}

fn versions(crd: &Value) -> impl Iterator<Item = &Value> {
    crd["spec"]["versions"].as_array().into_iter().flatten()
}

fn served_kinds(crd: &Value) -> Vec<Kind> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (group, kind) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
    versions(crd)
        .filter(|version| version["served"] == true)
        .map(|version| Kind::new(format!("{group}/{}", text(&version["name"])), &kind))
        .collect()
}

async fn is_served(cluster: &Arc<Cluster>, crd: &Value) -> Result<bool> {
    for kind in served_kinds(crd) {
        match cluster.resolve_afresh(&kind).await {
            Err(Error::UnknownKind(_)) => {}
            result => return Ok(result.map(|_| true)?),
        }
    }
    Ok(false)
}

async fn until_served(cluster: &Arc<Cluster>, crd: &Value) -> Result<()> {
    for kind in served_kinds(crd) {
        for tries in 1.. {
            match cluster.resolve_afresh(&kind).await {
                Ok(_) => break,
                Err(error) if tries == SERVED_TRIES => return Err(error.into()),
                Err(_) => SERVED_BACKOFF.wait(tries).await,
            }
        }
    }
    Ok(())
}

/// What replacing `live` by `carried` would lose. Stored objects are pruned to the schema, so a lost field is lost data.
fn downgrade(live: &Value, carried: &Value) -> Option<String> {
    let revision =
        |crd: &Value| crd["metadata"]["annotations"][REVISION].as_str().and_then(|text| text.parse::<u64>().ok());
    if revision(carried) < revision(live) {
        return Some(format!("it has a lower {REVISION}"));
    }
    versions(live).filter(|version| version["served"] == true).find_map(|old| {
        let name = old["name"].as_str().unwrap_or_default();
        let Some(new) = versions(carried).find(|new| new["name"] == old["name"] && new["served"] == true) else {
            return Some(format!("it lacks the version {name}"));
        };
        let field = lost_field(&old["schema"]["openAPIV3Schema"], &new["schema"]["openAPIV3Schema"], true)?;
        Some(format!("it lacks the field {name}{field}"))
    })
}

fn lost_field(old: &Value, new: &Value, is_root: bool) -> Option<String> {
    let keeps_unknown = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    if keeps_unknown(old) && !keeps_unknown(new) {
        return Some(".*".into());
    }
    let implicit = |name: &str| is_root && matches!(name, "apiVersion" | "kind" | "metadata");
    let named = old["properties"].as_object().into_iter().flatten().filter(|(name, _)| !implicit(name));
    let named = named.map(|(name, old)| (format!(".{name}"), old, &new["properties"][name]));
    let unnamed = ["items", "additionalProperties"].map(|part| ("[*]".to_owned(), &old[part], &new[part]));
    named.chain(unnamed).filter(|(_, old, _)| old.is_object()).find_map(|(step, old, kept)| match kept {
        Value::Null => (!keeps_unknown(new)).then_some(step),
        kept => lost_field(old, kept, false).map(|rest| step + &rest),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(version: &str, item_fields: Value) -> Value {
        let schema = json!({"properties": {"list": {"items": {"properties": item_fields}}}});
        json!({"spec": {"versions": [{"name": version, "served": true, "schema": {"openAPIV3Schema": schema}}]}})
    }

    #[test]
    fn losing_a_version_a_field_or_a_revision_is_a_downgrade_and_gaining_is_not() {
        let (small, large) = (crd("v1", json!({"a": {}})), crd("v1", json!({"a": {}, "b": {}})));
        assert_eq!(downgrade(&small, &large), None);
        assert_eq!(downgrade(&large, &small).unwrap(), "it lacks the field v1.list[*].b");
        assert_eq!(downgrade(&small, &crd("v2", json!({"a": {}}))).unwrap(), "it lacks the version v1");
        let mut unserved = small.clone();
        unserved["spec"]["versions"][0]["served"] = json!(false);
        assert!(downgrade(&small, &unserved).is_some());
        let mut numbered = small.clone();
        annotate(&mut numbered, REVISION, json!("2")).unwrap();
        assert_eq!(downgrade(&small, &numbered), None);
        assert!(downgrade(&numbered, &small).is_some());
    }
}
