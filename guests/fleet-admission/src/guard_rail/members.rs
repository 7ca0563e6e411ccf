//! Who may change a MemberCluster, and who is its member.

use std::collections::BTreeMap;

use fleet_rules::json::members;
use fleet_rules::{V1ALPHA1, V1BETA1};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::View;
use wasmfleet_sdk::points::Admission;

/// An annotation that starts so marks a MemberCluster that a managed service has made.
const MANAGED: &str = "fleet.azure.com";
const OWN_LABELS: &str = "kubernetes-fleet.io/";

pub enum Needs {
    Nothing,
    Trust,
    /// KubeFleet's tests compare the words of those about annotations.
    Denial(&'static str),
}

fn entries<'a>(member: &'a Value, field: &str, counts: impl Fn(&str) -> bool) -> BTreeMap<&'a String, &'a Value> {
    members(&member["metadata"][field]).filter(|(key, _)| counts(key)).collect()
}

/// All but labels, annotations and what the server sets.
fn substance(member: &Value) -> Value {
    let metadata = &member["metadata"];
    json!({"spec": member["spec"], "status": member["status"], "finalizers": metadata["finalizers"], "owners": metadata["ownerReferences"]})
}

pub fn is_open_in_v1alpha1(member: &Value, request: &Admission) -> bool {
    request.operation == "UPDATE" && substance(member) == substance(&request.old_object)
}

pub fn v1beta1(new: &Value, request: &Admission, are_labels_fixed: bool) -> Needs {
    let old = &request.old_object;
    let marks = |member| entries(member, "annotations", |key| key.starts_with(MANAGED));
    let trust_if = |is_needed| if is_needed { Needs::Trust } else { Needs::Nothing };
    if request.operation != "UPDATE" {
        return trust_if(!marks(new).is_empty());
    }
    let labels = |member| entries(member, "labels", |key| !key.starts_with(OWN_LABELS));
    let without_taints = |member| {
        let mut substance = substance(member);
        substance["spec"]["taints"].take();
        substance
    };
    match (marks(old).is_empty(), marks(new).is_empty()) {
        (true, true) => trust_if(new["status"] != old["status"]),
        (true, false) => {
            Needs::Denial("no user is allowed to add a fleet pre-fixed annotation to an upstream member cluster")
        }
        (false, true) => {
            Needs::Denial("no user is allowed to remove all fleet pre-fixed annotations from a fleet member cluster")
        }
        _ if are_labels_fixed && labels(new) != labels(old) => {
            Needs::Denial("only system:masters may change this member's labels")
        }
        _ => trust_if(marks(new) != marks(old) || without_taints(new) != without_taints(old)),
    }
}

#[derive(Deserialize)]
struct Identity {
    spec: Value,
}

impl View for Identity {
    const FIELDS: &[&str] = &["/spec/identity/name"];
}

/// Whether the user is the member's identity, in the API that this group belongs to. If that is unknown the answer is
/// yes, because a member that is locked out of its own namespace stops working.
pub fn may_be_identity(user: &str, member: &str, group: &str) -> bool {
    let name = user.strip_prefix("system:serviceaccount:fleet-system:").unwrap_or(user);
    let mut apis = [V1BETA1, V1ALPHA1].into_iter().filter(|api| api.member_role.contains(&group));
    let identity = apis.find_map(|api| api.member_clusters.api::<Value>(None).live().get_view(member).ok().flatten());
    identity.is_none_or(|Identity { spec }| spec["identity"]["name"] == name)
}
