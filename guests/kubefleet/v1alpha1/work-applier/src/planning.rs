//! Planning a Work's manifests: each is identified, and compared with the member's object.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_api::{ResourceId, V1ALPHA1, WorkId, hash};
use fleet_rules::applier::inventory::Inventory;
use fleet_rules::applier::step::{Identifier, Plan, Step};
use fleet_rules::member::budget::SlowRequestBudget;
use fleet_rules::member::{autoscaling, last_applied, secrets};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, OwnerReference, Result};

use crate::plan;

/// As the API server does, the prefix is cut so that the name stays a valid label value.
const MAX_GENERATED_PREFIX_LEN: usize = 58;
const GENERATED_SUFFIX: usize = 5;

pub fn prepare(manifests: &[Value], inventory: &Inventory) -> Vec<Step> {
    let (mut identifier, mut generated) = (Identifier::default(), BTreeMap::new());
    let [mut budget, mut cache_budget] = [Duration::MAX; 2].map(SlowRequestBudget::new);
    let step = |(ordinal, manifest): (usize, &Value)| {
        let mut id = WorkId { ordinal, ..Default::default() };
        let manifest = with_name(manifest, &inventory.owner(), &mut generated);
        let plan = match identifier.identify(&manifest, &mut id) {
            Ok(()) => {
                let object = id.object();
                let cached = cache_budget.fail_once_per_kind(&object, || object.api().cached().get(&id.name));
                budget.fail_once_per_kind(&object, || plan_one(&manifest, &id, cached.ok().flatten(), inventory))
            }
            Err(unusable) => Err(unusable.into()),
        };
        Step { id, plan, secret_values: secrets::values(&manifest) }
    };
    manifests.iter().enumerate().map(step).collect()
}

fn plan_one(manifest: &Value, id: &WorkId, cached: Option<Value>, inventory: &Inventory) -> Result<(Api<Value>, Plan)> {
    let api = id.object().api().live().managed_by(V1ALPHA1.field_manager);
    // An object that the cache shows as settled needs no request. Any write rests on the live one.
    if let Some(cached) = cached.filter(|cached| last_applied::redaction(cached, &V1ALPHA1).is_none())
        && let Ok(keep @ Plan::Keep(_)) = plan::plan(manifest, &inventory.owner(), Some(cached), |_, _| Ok(()))
    {
        return Ok((api, keep));
    }
    let mut live = api.get(&id.name)?;
    if let Some(redaction) = live.as_ref().and_then(|live| last_applied::redaction(live, &V1ALPHA1)) {
        live = Some(api.merge_patch(&id.name, &redaction).stored()?);
    }
    let keep_replicas =
        |desired: &mut Value, live: &Value| autoscaling::keep_replicas(desired, live, Api::all().live());
    let plan = match plan::plan(manifest, &inventory.owner(), live, keep_replicas)? {
        Plan::Create(object) => inventory.plan_creation(id, object),
        plan => plan,
    };
    Ok((api, plan))
}

/// A manifest with `generateName` gets a name from its content, so that it is made once however a reconcile ends.
/// `generated` counts the equal manifests so far, since each is an object of its own.
fn with_name(manifest: &Value, owner: &OwnerReference, generated: &mut BTreeMap<String, u32>) -> Value {
    let mut named = manifest.clone();
    if ResourceId::of(manifest).name.is_empty()
        && let Some(prefix) = manifest["metadata"]["generateName"].as_str()
    {
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_GENERATED_PREFIX_LEN)];
        let content = hash::of_manifest(manifest);
        let count = generated.entry(content.clone()).and_modify(|count| *count += 1).or_default();
        let suffix = hash::of_workload(&[json!([owner.name, content, count])]);
        named["metadata"]["name"] = json!(format!("{prefix}{}", &suffix[..GENERATED_SUFFIX]));
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_name_lasts_as_long_as_its_manifest_is_unchanged() {
        let name = |data: &str| {
            ResourceId::of(&with_name(
                &json!({"metadata": {"generateName": "job-"}, "data": data}),
                &Default::default(),
                &mut BTreeMap::new(),
            ))
            .name
        };
        assert!(name("a").starts_with("job-") && name("a").len() == 9);
        assert_eq!(name("a"), name("a"));
        assert_ne!(name("a"), name("b"));
    }
}
