//! In KubeFleet's own CRDs `v1` lacks some fields, and any write through it drops them. kubectl prefers `v1`, so even
//! `kubectl delete` would turn an `Abandon` into a deletion. An annotation survives such a write.

use fleet_rules::Kind;
use fleet_v1beta1::keys;
use fleet_v1beta1::placement::{Intent, Placement};
use fleet_v1beta1::strategy::{DeleteStrategy, Strategy};
use serde_json::{Value, json};
use wasmfleet_sdk::{MetaExt, Result};

const V1: &str = "placement.kubernetes-fleet.io/v1";
const DELETE_STRATEGY: &str = "strategy.deleteStrategy";

/// Marks a placement that could lose its `Abandon`. Returns a warning if it can lose a field, or has lost that one.
pub fn guard(placement: &mut Placement) -> Result<Option<String>> {
    let (at_risk, given) = (fields_at_risk(placement)?, placement.spec.strategy.delete_strategy);
    let is_marked = placement.is_marked_abandon();
    let wants_mark = given.is_none_or(DeleteStrategy::abandons) && (is_marked || at_risk.contains(&DELETE_STRATEGY));
    if wants_mark != is_marked {
        let annotations = json!({keys::ABANDON: wants_mark.then_some("true")});
        let metadata = json!({"resourceVersion": placement.metadata.resource_version, "annotations": annotations});
        *placement = placement.api().merge_patch(placement.metadata.name(), &json!({"metadata": metadata})).stored()?;
    }
    Ok(if given.is_none() && is_marked {
        Some(format!(
            "it has no {DELETE_STRATEGY} any more, but it still abandons its objects until you remove the annotation {}",
            keys::ABANDON
        ))
    } else if at_risk.is_empty() {
        None
    } else {
        let fields = at_risk.join(" and ");
        Some(format!("with this hub's CRD, a write through v1 drops {fields}, so address the placement as v1beta1"))
    })
}

/// The fields that the placement sets and that do not show through `v1`.
fn fields_at_risk(placement: &Placement) -> Result<Vec<&'static str>> {
    let mut fields = beta_fields(&placement.spec.strategy);
    if fields.is_empty() {
        return Ok(fields);
    }
    let api = Kind { api_version: V1, ..placement.kind() }.api::<Value>(placement.metadata.namespace.as_deref());
    let shown = match api.live().get_view(placement.metadata.name()) {
        Ok(Some(Intent(shown))) if shown.metadata.generation == placement.metadata.generation => shown,
        Err(error) if !error.is_unknown_kind() => return Err(error),
        // There is no v1, or an edit will trigger another reconcile.
        _ => return Ok(Vec::new()),
    };
    let kept = beta_fields(&shown.spec.strategy);
    fields.retain(|field| !kept.contains(field));
    Ok(fields)
}

fn beta_fields(strategy: &Strategy) -> Vec<&'static str> {
    let abandons = strategy.delete_strategy.is_some_and(DeleteStrategy::abandons);
    let mirrors = strategy.report_back_strategy.as_ref().is_some_and(|strategy| strategy.mirrors());
    [abandons.then_some(DELETE_STRATEGY), mirrors.then_some("strategy.reportBackStrategy")]
        .into_iter()
        .flatten()
        .collect()
}
