//! Evictions and disruption budgets that do not suit their placement. Either may be created before the placement.

use fleet_v1beta1::eviction::{Budget, Eviction};
use fleet_v1beta1::kinds::PLACEMENTS;
use fleet_v1beta1::labels;
use fleet_v1beta1::placement::{Placement, Spec};
use fleet_v1beta1::policy::PlacementType;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::points::Admission;
use wasmfleet_sdk::{MetaExt, ObjectMeta, Result};

use super::Faults;

fn placement(named: &ObjectMeta) -> Result<Option<(Placement, PlacementType)>> {
    if !named.name.iter().chain(&named.namespace).all(|name| !name.is_empty() && labels::is_value(name)) {
        return Ok(None);
    }
    let found = PLACEMENTS.api::<Value>(named).live().get_view(named.name())?;
    Ok(found.map(|Spec(placement)| {
        let own_type = placement.spec.policy.as_ref().map(|policy| policy.placement_type).unwrap_or_default();
        (placement, own_type)
    }))
}

pub fn faults(object: &Value, _: &Admission) -> Faults {
    let eviction = Eviction::deserialize(object)?;
    let (name, member) = (&eviction.spec.placement_name, &eviction.spec.cluster_name);
    Ok(match placement(&eviction.placement())? {
        Some((placement, _)) if placement.metadata.is_deleting() => {
            vec![format!("the placement {name} is being deleted")]
        }
        Some((_, PlacementType::PickFixed)) => {
            vec![format!("the placement {name} is PickFixed. Take {member} out of its clusterNames")]
        }
        _ => Vec::new(),
    })
}

pub fn budget_faults(object: &Value, _: &Admission) -> Faults {
    let budget = Budget::deserialize(object)?;
    Ok(match placement(&budget.metadata)? {
        Some((_, PlacementType::PickAll)) if budget.spec.needs_a_count() => {
            vec!["the placement is PickAll, so its budget must give minAvailable as a number".into()]
        }
        _ => Vec::new(),
    })
}
