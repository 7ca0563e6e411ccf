//! Events for an override that does less than its author will expect. It has no status in which to say so.

use fleet_rules::json::members;
use fleet_rules::{ResourceId, api_version, messages};
use fleet_v1beta1::kinds::{ENVELOPES, OVERRIDES, PLACEMENTS};
use fleet_v1beta1::overrides::{ObjectSelector, Override};
use serde_json::Value;
use wasmfleet_sdk::{Api, Cluster, MetaExt, Metadata, ObjectMeta, Result};

pub fn post(source: &Override) -> Result<()> {
    let own = &source.metadata;
    let unmatched = source.spec.selectors().iter().filter_map(|selector| why_unmatched(selector, own));
    for message in unmatched.chain(missing_placement(source)) {
        OVERRIDES.api::<Value>(own).warning(own, "Unmatched", &message);
    }
    warn_of_wrapped_objects(source)
}

/// A failure to read says nothing, here and below.
fn why_unmatched(
    ObjectSelector { group, version, kind, name, .. }: &ObjectSelector,
    own: &ObjectMeta,
) -> Option<String> {
    let api_version = api_version(group, version);
    if Cluster::Local.resolve(&api_version, kind).is_ok_and(|served| served.namespaced != own.namespace.is_some()) {
        let other = if own.namespace.is_some() { OVERRIDES.cluster } else { OVERRIDES.namespaced };
        return Some(format!("A {kind} takes a {}, so that selector does nothing", other.name));
    }
    let found = Api::untyped(&api_version, kind).within(own.namespace.as_deref()).live().get_view::<Metadata>(name);
    let is_missing = found.map_or_else(|error| error.is_unknown_kind(), |found| found.is_none());
    is_missing.then(|| format!("The hub has no {kind} {name} of {api_version}, so that selector does nothing yet"))
}

fn missing_placement(Override { metadata, spec }: &Override) -> Option<String> {
    let named = spec.placement(metadata)?;
    let found = PLACEMENTS.api::<Value>(&named).live().get_view::<Metadata>(named.name()).ok()?;
    let kind = PLACEMENTS.beside(&named).name;
    found.is_none().then(|| format!("The hub has no {kind} {}, so the override does nothing yet", named.name()))
}

/// As in KubeFleet, an override sees an envelope and not what it holds. Anything else would change a takeover's Works.
fn warn_of_wrapped_objects(source: &Override) -> Result<()> {
    let own = &source.metadata;
    for envelope in ENVELOPES.api::<Value>(own).list("")? {
        let id = ResourceId::of(&envelope);
        let wrapped = members(&envelope["data"]).map(|(_, manifest)| ResourceId::of(manifest));
        let missed = messages::some(wrapped.filter(|object| source.spec.hits(own, object)));
        if !missed.is_empty() && !source.spec.hits(own, &id) {
            let message = format!("It does not reach {missed} inside {id}. Select the envelope, and patch under /data");
            OVERRIDES.api::<Value>(own).warning(own, "WrappedObjectSelected", &message);
        }
    }
    Ok(())
}
