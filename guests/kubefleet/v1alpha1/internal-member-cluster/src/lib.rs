//! The member's side of membership: heartbeat, health and resources while it is joined, and the word that it has left.

use fleet_rules::V1ALPHA1;
use fleet_rules::membership::agent::{self, Faults};
use fleet_rules::membership::{Membership, usage};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasmfleet_sdk::{Module, ObjectMeta, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    member_name: Membership,
}

wasmfleet_sdk::export!(module);

fn module(Config { member_name: member }: &Config) -> Result<Module<'_>> {
    let controller = V1ALPHA1
        .internal_member_clusters
        .controller("internalmemberclusterv1alpha1-controller", |request| {
            agent::reconcile(&V1ALPHA1, member, request, observe)
        })
        .wake_on(&["/metadata/generation"])
        .event_source("v1alpha1InternalMemberClusterController");
    Ok(agent::module(&V1ALPHA1, member).controller(member.watching_hub(controller)))
}

/// The member is healthy if its Nodes can be summed. Otherwise the last sums stay.
fn observe(_: &ObjectMeta, findings: &mut Map<String, Value>) -> Faults {
    match usage::nodes().and_then(|nodes| usage::sum(&nodes)) {
        Ok(sums) => {
            let usage = json!({"capacity": sums.capacity, "allocatable": sums.allocatable, "observationTime": wasmfleet_sdk::now()});
            findings.insert("resourceUsage".into(), usage);
            Faults::default()
        }
        Err(error) => Faults { health: Some(error.clone()), collection: Some(error) },
    }
}
