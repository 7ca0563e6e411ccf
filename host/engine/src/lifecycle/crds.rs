//! Installs the CRDs that modules carry, and the host's own. None is ever downgraded or deleted.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Notify;
use wasmfleet_clusters::{Backoff, Cluster, Error, Mutation, Objects, Paths, Reads, Write};

use super::crd_compatibility::crd_incompatibility;
use crate::api::CrdPolicy;
use crate::revision::CarriedCrd;

const OWN: [&str; 4] = [
    include_str!("../../crds/inquiries.yaml"),
    include_str!("../../crds/modules.yaml"),
    include_str!("../../crds/codechunks.yaml"),
    include_str!("../../crds/previews.yaml"),
];
/// This annotation holds a hash of the CRD as the module carried it.
const INSTALLED: &str = "wasmfleet.dev/installed";
/// The Module that installed or adopted the CRD. No other updates it, or a module with no grant could break it.
const INSTALLED_BY: &str = "wasmfleet.dev/installed-by";
/// No Module can have this name.
const THE_HOST: &str = "(host)";
/// An optional number in a carried CRD, for changes whose direction its fields do not show.
const REVISION: &str = "wasmfleet.dev/crd-revision";
const SERVED_BACKOFF: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(1) };
const SERVED_TRIES: u32 = 30;
const RESTORE_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(15) };
/// With these options, an installed CRD is left as it is if the carried one would break it.
const LENIENT: Installing = Installing { policy: CrdPolicy::Create, may_be_older: true, dry_run: false };

/// How to go about a revision's CRDs.
#[derive(Clone, Copy)]
pub(crate) struct Installing {
    pub policy: CrdPolicy,
    /// The revision may be an older one, so an installed CRD that it would break stays, and is no reason to refuse it.
    pub may_be_older: bool,
    /// The CRDs are checked, and nothing is changed.
    pub dry_run: bool,
}

fn own() -> Result<Vec<CarriedCrd>> {
    OWN.iter().map(|yaml| Ok(CarriedCrd::new(&serde_saphyr::from_str(yaml)?))).collect()
}

/// Installs the kinds of the group `wasmfleet.dev`.
pub(crate) async fn install_own(cluster: &Arc<Cluster>) -> Result<()> {
    install(cluster, THE_HOST, &own()?, LENIENT).await
}

/// As [`until_restored`], for the host's own.
pub(crate) async fn until_own_restored(cluster: &Arc<Cluster>) {
    until_restored(cluster, THE_HOST, &own().unwrap_or_default()).await;
}

/// Waits until one of these CRDs is deleted, restores it, and returns.
pub(super) async fn until_restored(cluster: &Arc<Cluster>, module: &str, carried: &[CarriedCrd]) {
    let changed = Arc::new(Notify::new());
    let mut failures = 0;
    let mut was_missing = false;
    loop {
        let reads = Reads::notifying(&changed);
        let is_listed = |crd: &CarriedCrd| crd.served_kinds.iter().any(|kind| cluster.lists(kind, &reads) == Ok(true));
        let restore = async {
            let mut missing = Vec::new();
            for crd in carried {
                if !is_listed(crd) && !is_served(cluster, crd).await? {
                    missing.push(crd.clone());
                }
            }
            was_missing |= !missing.is_empty();
            install(cluster, module, &missing, LENIENT).await
        };
        match restore.await {
            Ok(()) if was_missing && carried.iter().all(is_listed) => return,
            Ok(()) => changed.notified().await,
            Err(cause) => {
                if failures == 0 && was_missing {
                    tracing::error!(module, cause = format!("{cause:#}"), "cannot put back a CRD yet");
                }
                failures += 1;
                RESTORE_BACKOFF.wait(failures).await;
            }
        }
    }
}

pub(crate) async fn install(
    cluster: &Arc<Cluster>,
    module: &str,
    carried: &[CarriedCrd],
    how: Installing,
) -> Result<()> {
    if how.policy == CrdPolicy::Skip || carried.is_empty() {
        return Ok(());
    }
    let crds = cluster.objects("apiextensions.k8s.io/v1", "CustomResourceDefinition", None).await?;
    // The host's own CRDs are written without the Lease, since a newer host has to get ready beside an older leader.
    let crds = if module == THE_HOST { crds.unfenced() } else { crds };
    let mut writes = Vec::new();
    for crd in carried {
        let context = || format!("cannot install the CRD {}", crd.name());
        if let Some(write) = plan(cluster, &crds, module, crd, how).await.with_context(context)? {
            // Each gets a dry run before any is sent, so that one bad CRD leaves the others as they were.
            send(&crds, Write { dry_run: true, ..write.clone() }).await.with_context(context)?;
            if !how.dry_run {
                writes.push((crd, write));
            }
        }
    }
    for (crd, write) in &writes {
        send(&crds, write.clone()).await.with_context(|| format!("cannot install the CRD {}", crd.name()))?;
        tracing::info!(crd = crd.name(), "installed a CRD");
    }
    for (crd, _) in writes {
        until_served(cluster, crd).await.with_context(|| format!("the CRD {} is not established", crd.name()))?;
    }
    Ok(())
}

async fn plan(
    cluster: &Arc<Cluster>,
    crds: &Objects,
    module: &str,
    carried: &CarriedCrd,
    Installing { policy, may_be_older, .. }: Installing,
) -> Result<Option<Write>> {
    let live = match crds.get::<Box<RawValue>>(carried.name()).await {
        // A host may well be barred from CRDs that someone else installs for it.
        Err(error)
            if error.code() == Some(403) && policy == CrdPolicy::Create && is_served(cluster, carried).await? =>
        {
            return Ok(None);
        }
        live => live?,
    };
    let hash = json!(wasmfleet_sandbox::digest(carried.json().as_bytes()));
    let mark = |crd: &mut Value| {
        annotate(crd, INSTALLED, hash.clone()).and_then(|()| annotate(crd, INSTALLED_BY, json!(module)))
    };
    let Some(live) = live else {
        let mut new: Value = serde_json::from_str(carried.json())?;
        mark(&mut new)?;
        let create = crds.write(Some(carried.name()), Mutation::Create(new.to_string()));
        // An aggregated API may serve the kind with no CRD.
        return Ok((!is_served(cluster, carried).await?).then_some(create));
    };
    // Mostly it is up to date, and its schemas need not be parsed.
    let marks: Value = serde_json::from_str(&Paths::parse(&["/metadata/annotations".into()])?.select_from(live.get()))?;
    let marks = &marks["metadata"]["annotations"];
    if marks[INSTALLED] == hash || (marks[INSTALLED_BY] != module && policy != CrdPolicy::Adopt) {
        return Ok(None);
    }
    let (name, mut live) = (carried.name(), serde_json::from_str::<Value>(live.get())?);
    let carried = &serde_json::from_str::<Value>(carried.json())?;
    if let Some(loss) = crd_incompatibility(&live, carried)
        .or(is_numbered_lower(&live, carried).then(|| format!("it has a lower {REVISION}")))
    {
        anyhow::ensure!(
            may_be_older || is_numbered_lower(&live, carried),
            "it is incompatible with the installed one: {loss}. If that is meant, change the CRD yourself first"
        );
        tracing::warn!(crd = name, loss, "the carried CRD would be a downgrade, so the installed one stays");
        return Ok(None);
    }
    live["spec"] = with_conversion_of(&live["spec"], carried["spec"].clone());
    for (key, value) in carried["metadata"]["annotations"].as_object().into_iter().flatten() {
        annotate(&mut live, key, value.clone())?;
    }
    mark(&mut live)?;
    Ok(Some(crds.write(Some(name), Mutation::Replace(live.to_string()))))
}

/// A conversion webhook, and its CA bundle above all, is usually filled in for each cluster by someone else.
fn with_conversion_of(live: &Value, mut carried: Value) -> Value {
    let bundle = live.pointer("/conversion/webhook/clientConfig/caBundle");
    if carried["conversion"].is_null() && live["conversion"].is_object() {
        carried["conversion"] = live["conversion"].clone();
    } else if let (Some(bundle), Some(Value::Object(config))) =
        (bundle, carried.pointer_mut("/conversion/webhook/clientConfig"))
    {
        config.entry("caBundle").or_insert(bundle.clone());
    }
    carried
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

async fn is_served(cluster: &Arc<Cluster>, crd: &CarriedCrd) -> Result<bool> {
    for kind in &crd.served_kinds {
        match cluster.resolve_afresh(kind).await {
            Err(Error::UnknownKind(_)) => {}
            result => return Ok(result.map(|_| true)?),
        }
    }
    Ok(false)
}

async fn until_served(cluster: &Arc<Cluster>, crd: &CarriedCrd) -> Result<()> {
    for kind in &crd.served_kinds {
        for tries in 1.. {
            match cluster.resolve_afresh(kind).await {
                Ok(_) => break,
                Err(error) if tries == SERVED_TRIES => return Err(error.into()),
                Err(_) => SERVED_BACKOFF.wait(tries).await,
            }
        }
    }
    Ok(())
}

fn is_numbered_lower(live: &Value, carried: &Value) -> bool {
    let number =
        |crd: &Value| crd["metadata"]["annotations"][REVISION].as_str().and_then(|text| text.parse::<u64>().ok());
    number(carried).is_some() && number(carried) < number(live)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_keeps_the_conversion_unless_it_has_its_own_and_then_keeps_the_bundle() {
        let spec = |config| json!({"conversion": {"strategy": "Webhook", "webhook": {"clientConfig": config}}});
        let live = spec(json!({"url": "a", "caBundle": "ca"}));
        let none = json!({"conversion": {"strategy": "None"}});
        assert_eq!(with_conversion_of(&live, json!({})), live);
        assert_eq!(with_conversion_of(&live, spec(json!({"url": "b"}))), spec(json!({"url": "b", "caBundle": "ca"})));
        assert_eq!(with_conversion_of(&live, none.clone()), none);
    }
}
