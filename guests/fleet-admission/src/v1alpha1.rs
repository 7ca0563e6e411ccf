//! The faults in a v1alpha1 ClusterResourcePlacement that its schema cannot catch.

use fleet_api::{PlacementSpec, ResourceSelector};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{Cluster, Result, Review, Selector, Verdict};

pub fn review(Review { object, context, .. }: Review<Value, Admission>) -> Result<Verdict> {
    // An unchanged spec is allowed, or the finalizer could not be removed from a placement whose kind has gone.
    if object["spec"] == context.old_object["spec"] {
        return Ok(Verdict::Allow);
    }
    let (spec, mut faults) = (PlacementSpec::deserialize(&object["spec"])?, Vec::new());
    for (index, selector) in spec.resource_selectors.iter().enumerate() {
        let both = (!selector.name.is_empty() && selector.label_selector.is_some())
            .then(|| "it has both a name and a labelSelector".into());
        let invalid = selector
            .label_selector
            .as_ref()
            .and_then(|labels| Selector::new(labels).err())
            .map(|error| error.to_string());
        faults.extend(
            [both, invalid, unselectable(selector)?]
                .into_iter()
                .flatten()
                .map(|fault| format!("resourceSelectors[{index}]: {fault}")),
        );
    }
    for (index, term) in
        spec.policy.affinity.cluster_affinity.iter().flat_map(|affinity| &affinity.cluster_selector_terms).enumerate()
    {
        faults.extend(
            Selector::new(&term.label_selector).err().map(|fault| format!("clusterSelectorTerms[{index}]: {fault}")),
        );
    }
    Ok(crate::verdict(faults))
}

fn unselectable(ResourceSelector { group, version, kind, .. }: &ResourceSelector) -> Result<Option<String>> {
    let api_version = fleet_api::api_version(group, version);
    match Cluster::Local.resolve(&api_version, kind) {
        Ok(served) => Ok(served.namespaced.then(|| format!("{kind} is not cluster-scoped; select its Namespace"))),
        Err(error) if error.is_unknown_kind() => Ok(Some(format!("the hub does not serve {kind} ({api_version})"))),
        Err(error) => Err(error),
    }
}
