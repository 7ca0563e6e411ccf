//! The faults in a MemberCluster's taints, and in its leaving.

use fleet_rules::membership::member_namespace;
use fleet_rules::{Kind, messages};
use fleet_v1beta1::labels;
use fleet_v1beta1::member::{MemberCluster, Taint};
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{MetaExt, Metadata};

use super::Faults;

pub const EXPORTS: Kind =
    Kind::new("networking.fleet.azure.com/v1alpha1", "InternalServiceExport", "internalserviceexports");
const SYNTAX: &str = "name part must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric character";

pub fn faults(object: &Value, request: &Admission) -> Faults {
    let member = MemberCluster::deserialize(object)?;
    if request.operation == "DELETE" {
        let is_forced = object["spec"]["deleteOptions"]["validationMode"] == "Skip";
        return if is_forced { Ok(Vec::new()) } else { exports(member.metadata.name()) };
    }
    let taints = &member.spec.taints;
    let fault = |(index, taint): (usize, &Taint)| match taint {
        Taint { key, .. } if !labels::is_valid(key, "") => {
            Some(format!("taints[{index}]: {key:?} is not a key: its {SYNTAX}"))
        }
        Taint { value, .. } if !labels::is_value(value) => {
            Some(format!("taints[{index}]: {value:?} is not a label's value"))
        }
        _ => taints[..index].contains(taint).then(|| format!("taints[{index}] repeats an earlier one")),
    };
    Ok(taints.iter().enumerate().filter_map(fault).collect())
}

fn exports(member: &str) -> Faults {
    let exports = match EXPORTS.api::<Value>(Some(&member_namespace(member))).live().list_view::<Metadata>("") {
        Err(error) if error.is_unknown_kind() => Vec::new(),
        listed => listed?,
    };
    let names = messages::some(exports.iter().filter(|it| !it.metadata.is_deleting()).map(|it| it.metadata.name()));
    let fault = format!(
        "{member} still exports {names}. Delete its ServiceExports, or set spec.deleteOptions.validationMode to Skip"
    );
    Ok(if names.is_empty() { Vec::new() } else { vec![fault] })
}
