//! The faults in an override that its schema cannot catch.

use fleet_v1beta1::kinds::OVERRIDES;
use fleet_v1beta1::overrides::{ObjectSelector, Override, OverrideType, Patch, Rule};
use fleet_v1beta1::placement::MAX_NAME_LEN;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::MetaExt;
use wasmfleet_sdk::points::Admission;

use super::{Faults, as_go_prints};

const MAX_OVERRIDES: usize = 100;

pub fn faults(object: &Value, request: &Admission) -> Faults {
    let Override { metadata, spec } = Override::deserialize(object)?;
    let (name, is_namespaced, mut faults) = (metadata.name(), metadata.namespace.is_some(), Vec::new());
    if name.len() > MAX_NAME_LEN {
        faults.push(format!("its name has more than {MAX_NAME_LEN} characters"));
    }
    let mut others: Vec<Override> = OVERRIDES.api(&metadata).live().list("")?;
    others.retain(|other| other.metadata.name() != name && !other.metadata.is_deleting());
    if request.operation == "CREATE" && others.len() >= MAX_OVERRIDES {
        let (kind, what) = if is_namespaced {
            ("resourceOverride", "resources")
        } else {
            ("clusterResourceOverride", "cluster resources")
        };
        faults.push(format!("{kind} limit has been reached: at most {MAX_OVERRIDES} {what} can be created"));
    }
    for (index, selector) in spec.selectors().iter().enumerate() {
        let shown = show(selector, is_namespaced);
        let selects_the_same = |other: &ObjectSelector| {
            [&other.group, &other.version, &other.kind, &other.name]
                == [&selector.group, &selector.version, &selector.kind, &selector.name]
        };
        if selector.label_selector.is_some() {
            faults.push(format!("label selector is not supported for resource selection {shown}"));
        } else if selector.name.is_empty() {
            faults.push(format!("resource name is required for resource selection {shown}"));
        } else if spec.selectors()[..index].iter().any(selects_the_same) {
            faults.push(format!("resource selector {shown} already exists, and must be unique"));
        } else if let Some(other) = others.iter().find(|other| other.spec.selectors().iter().any(selects_the_same)) {
            let other = other.metadata.name();
            faults.push(format!("invalid resource selector {shown}: the resource has been selected by both {name} and {other}, which is not supported"));
        }
    }
    for (index, rule) in spec.rules().iter().enumerate() {
        faults.extend(rule_faults(rule).iter().map(|fault| format!("overrideRules[{index}]: {fault}")));
    }
    Ok(faults)
}

fn show(selector: &ObjectSelector, is_namespaced: bool) -> String {
    let ObjectSelector { group, version, kind, name, label_selector, selection_scope } = selector;
    let common = format!("Group:{group} Version:{version} Kind:{kind} Name:{name}");
    if is_namespaced {
        return format!("{{{common}}}");
    }
    let labels = label_selector.as_ref().map_or("nil".into(), as_go_prints);
    format!("{{{common} LabelSelector:{labels} SelectionScope:{:?}}}", selection_scope.unwrap_or_default())
}

fn rule_faults(rule: &Rule) -> Vec<String> {
    let mut faults = Vec::new();
    for term in rule.terms() {
        if term.label_selector.is_none() || term.property_selector.is_some() || term.property_sorter.is_some() {
            faults.push("only labelSelector is supported in a term, and each term needs one".into());
        }
        faults.extend(term.labels().err().map(|error| error.to_string()));
    }
    match (rule.override_type, rule.json_patch_overrides.is_empty()) {
        (OverrideType::Delete, false) => faults.push("Delete takes no jsonPatchOverrides".into()),
        (OverrideType::JsonPatch, true) => faults.push("JSONPatch needs jsonPatchOverrides".into()),
        _ => {}
    }
    for Patch { op, path, value } in &rule.json_patch_overrides {
        let value_fault = (op == "remove" && !value.is_null()).then_some("remove operation cannot have value");
        faults.extend(
            value_fault.into_iter().chain(path_fault(path)).map(|fault| format!("the patch of {path:?}: {fault}")),
        );
    }
    faults
}

fn path_fault(path: &str) -> Option<&'static str> {
    let segments: Vec<_> = path.split('/').collect();
    Some(match segments[..] {
        [""] => "path cannot be empty",
        [first, ..] if !first.is_empty() => "path must start with /",
        _ if segments[1..].iter().any(|segment| segment.trim().is_empty()) => "path cannot contain empty string",
        [_, "kind" | "apiVersion", ..] => "cannot override typeMeta fields",
        [_, "status", ..] => "cannot override status fields",
        [_, "metadata", "labels" | "annotations", ..] => return None,
        [_, "metadata", ..] => "cannot override metadata fields except annotations and labels",
        _ => return None,
    })
}
