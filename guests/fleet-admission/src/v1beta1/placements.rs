//! The faults in a ClusterResourcePlacement that its schema cannot catch.

use fleet_rules::hub::selector::{ResourceSelector, SelectionScope};
use fleet_rules::json::text;
use fleet_v1beta1::labels;
use fleet_v1beta1::placement::{MAX_NAME_LEN, PlacementSpec};
use fleet_v1beta1::policy::{Policy, Toleration};
use fleet_v1beta1::strategy::ApplyType;
use fleet_v1beta1::validation::{Fault, Place};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{Cluster, HostError, Result};

use super::{Faults, as_go_prints, defaults};

pub fn faults(object: &Value, request: &Admission) -> Faults {
    let is_update = request.operation == "UPDATE";
    let [new, old] = [object, &request.old_object].map(|placement| {
        let mut spec = placement["spec"].clone();
        defaults::fill_in(&mut spec);
        spec
    });
    // A placement that is older than the webhook gets its defaults with whichever write comes first.
    if is_update && new == old {
        return Ok(Vec::new());
    }
    let (spec, mut faults) = (PlacementSpec::deserialize(&new)?, Vec::new());
    if text(&object["metadata"]["name"]).len() > MAX_NAME_LEN {
        faults.push(format!("its name has more than {MAX_NAME_LEN} characters"));
    }
    let has_home = |it: &ResourceSelector| it.namespace_scope() == Some(SelectionScope::NamespaceWithResourceSelectors);
    let has_home = spec.resource_selectors.iter().any(has_home);
    for (index, selector) in spec.resource_selectors.iter().enumerate() {
        faults.extend(
            selector_faults(selector, has_home)?.iter().map(|fault| format!("resourceSelectors[{index}]: {fault}")),
        );
    }

    let policy = spec.policy.unwrap_or_default();
    faults.extend(policy.faults().iter().map(in_kubefleets_words));
    faults.extend(harmless_faults(&policy));
    if is_update && !Policy::deserialize(&old["policy"])?.tolerations.iter().all(|it| policy.tolerations.contains(it)) {
        faults.push("tolerations have been updated/deleted, only additions to tolerations are allowed".into());
    }

    let strategy = &spec.strategy;
    if strategy.is_external() && new["strategy"]["rollingUpdate"].is_object() {
        faults.push("the strategy External takes no rollingUpdate. Set that to null".into());
    }
    faults.extend(strategy.rolling_update.bounds(0).err().map(|error| error.to_string()));
    if strategy.apply_strategy.r#type != ApplyType::ServerSideApply
        && strategy.apply_strategy.server_side_apply_config.is_some()
    {
        faults.push("serverSideApplyConfig is for the type ServerSideApply only".into());
    }
    Ok(faults)
}

fn selector_faults(selector: &ResourceSelector, has_home: bool) -> Result<Vec<String>> {
    let mut faults = Vec::from_iter(selector.labels().err().map(|error| error.to_string()));
    if !selector.name.is_empty() && selector.label_selector.is_some() {
        faults.push(format!(
            "the labelSelector and name fields are mutually exclusive in selector {}",
            selector.describe()
        ));
    }
    let (api_version, kind) = (selector.api_version(), &selector.kind);
    match Cluster::Local.resolve(&api_version, kind) {
        Ok(served) if served.namespaced && !has_home => faults.push(format!(
            "the resource is not found in schema (please retry) or it is not a cluster scoped resource: {kind} is namespaced. Select its Namespace, or use a ResourcePlacement"
        )),
        Ok(_) => {}
        Err(error) if error.is_unknown_kind() || matches!(error.from_host(), Some(HostError::Invalid(_))) => {
            faults.push(format!("failed to get GVR of the selector: the hub does not serve {kind} ({api_version})"));
        }
        Err(error) => return Err(error),
    }
    Ok(faults)
}

fn in_kubefleets_words(fault: &Fault) -> String {
    match fault {
        Fault::Misplaced(own, "numberOfClusters") => format!("number of clusters must be nil for policy type {own:?}"),
        Fault::Misplaced(own, "topologySpreadConstraints") => {
            format!("topology spread constraints needs to be empty for policy type {own:?}")
        }
        Fault::NoCount => "number of cluster cannot be nil for policy type PickN".into(),
        Fault::NoNames => "cluster names cannot be empty for policy type PickFixed".into(),
        Fault::Labels(place, selector, cause) => {
            let preferred = if matches!(place, Place::Preferred(_)) { "preferred " } else { "" };
            format!("the labelSelector in {preferred}cluster selector {} is invalid: {cause}", as_go_prints(selector))
        }
        Fault::WhenUnsatisfiable(when) => format!("unknown unsatisfiable type {when}"),
        Fault::TolerationKey(_, Toleration { key, operator, value, effect }) => format!(
            "invalid toleration {{Key:{key} Operator:{operator} Value:{value} Effect:{effect}}}: toleration key cannot be empty, when operator is Equal"
        ),
        other => other.to_string(),
    }
}

/// The scheduler can work with these: a repeat counts once, and a malformed name matches nothing.
fn harmless_faults(policy: &Policy) -> Vec<String> {
    let mut faults = Vec::new();
    for (index, name) in policy.cluster_names.iter().enumerate() {
        if policy.cluster_names[..index].contains(name) {
            faults.push(format!("clusterNames has {name} twice"));
        } else if name.len() > MAX_NAME_LEN || !labels::is_valid(&format!("{name}/name"), "") {
            faults.push(format!("{name:?} in clusterNames cannot be a member's name"));
        }
    }
    for (index, toleration) in policy.tolerations.iter().enumerate() {
        let Toleration { key, value, .. } = toleration;
        if policy.tolerations[..index].contains(toleration) {
            faults.push(format!("tolerations[{index}] repeats an earlier one"));
        } else if !key.is_empty() && !labels::is_valid(key, value) {
            faults.push(format!("tolerations[{index}]: its key and its value must be as a label's"));
        }
    }
    faults
}
