//! Planning a Work's manifests: each is identified, and compared with the member's object.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fleet_api::{MANIFEST_HASH_ANNOTATION, MARKS, ResourceId, WorkId, hash, split_api_version};
use fleet_rules::member::budget::SlowRequestBudget;
use fleet_rules::member::plan::{self, Plan};
use fleet_rules::member::{last_applied, secrets};
use fleet_rules::{jobs, json};
use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, HorizontalPodAutoscaler};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Cluster, Error, OwnerReference, Result, View};

use crate::inventory::Inventory;

/// As the API server does, the prefix is cut so that the name stays a valid label value.
const MAX_GENERATED_PREFIX_LEN: usize = 58;
const GENERATED_SUFFIX: usize = 5;

pub struct Step {
    pub id: WorkId,
    pub plan: Result<(Api<Value>, Plan)>,
    /// What no message about it may show.
    pub secret_values: Vec<String>,
}

impl Step {
    pub fn writes(&self) -> bool {
        matches!(&self.plan, Ok((_, plan)) if !matches!(plan, Plan::Keep(_)))
    }
}

pub fn prepare(manifests: &[Value], inventory: &Inventory) -> Vec<Step> {
    let (mut seen, mut generated) = (BTreeSet::new(), BTreeMap::new());
    let mut budget = SlowRequestBudget::new(Duration::MAX);
    let mut slow_failures = BTreeMap::<String, Error>::new();
    let step = |(ordinal, manifest): (usize, &Value)| {
        let mut id = WorkId { ordinal, ..Default::default() };
        let manifest = with_name(manifest, &inventory.owner(), &mut generated);
        let plan = identify(&manifest, &mut id, &mut seen).and_then(|()| {
            // A kind that takes long to fail, as when its conversion webhook is down, is tried once.
            let (object, kind) = (id.object(), format!("{}.{}", id.resource, id.group));
            if let Some(failure) = slow_failures.get(&kind) {
                return Err(failure.clone());
            }
            let plan = budget.time([&object], || plan_one(&manifest, &id, inventory));
            if let Err(failure) = &plan
                && budget.is_slow(&object)
                && failure.from_host().is_some()
            {
                slow_failures.insert(kind, failure.clone());
            }
            plan
        });
        Step { id, plan, secret_values: secrets::values(&manifest) }
    };
    manifests.iter().enumerate().map(step).collect()
}

/// Fills in `id` as far as it gets.
fn identify(manifest: &Value, id: &mut WorkId, seen: &mut BTreeSet<[String; 4]>) -> Result<()> {
    let object = ResourceId::of(manifest);
    if [&object.version, &object.kind, &object.name].iter().any(|part| part.is_empty()) {
        return Err(Error::new(format!("manifest {} lacks its apiVersion, kind or name", id.ordinal)));
    }
    let ResourceId { group, version, kind, name, namespace } = object.clone();
    *id = WorkId { group, version, kind, name, namespace, ..id.clone() };

    let served = Cluster::Local.resolve(&object.api_version(), &object.kind)?;
    if served.namespaced == object.namespace.is_empty() {
        // It names no object as it stands, and might mean any that is on record.
        *id = WorkId { ordinal: id.ordinal, ..Default::default() };
        let fault = if served.namespaced { "needs a namespace" } else { "is cluster-scoped and takes no namespace" };
        return Err(Error::new(format!("manifest {}: {object} {fault}", id.ordinal)));
    }
    id.resource = served.plural;
    if !seen.insert(id.identity().map(Into::into)) {
        return Err(Error::new("an earlier manifest of this Work is the same object"));
    }
    Ok(())
}

fn plan_one(manifest: &Value, id: &WorkId, inventory: &Inventory) -> Result<(Api<Value>, Plan)> {
    let object = id.object();
    let api = Api::untyped(&object.api_version(), &object.kind).within(object.namespace());
    let api = api.live().managed_by(MARKS.field_manager);
    let mut live = api.get(&object.name)?;
    if let Some(redaction) = live.as_ref().and_then(|live| last_applied::redaction(live, &MARKS)) {
        live = Some(api.merge_patch(&object.name, &redaction).stored()?);
    }
    let plan = match plan::plan(manifest, &inventory.owner(), live, &MARKS, || is_autoscaled(&object))? {
        // Making it again would run it again.
        Plan::Create(mut job) if let Some(uid) = expiring(&job).and_then(|hash| inventory.has_run(id, &hash)) => {
            job["metadata"]["uid"] = json!(uid);
            Plan::Keep(job)
        }
        plan => plan,
    };
    Ok((api, plan))
}

/// The manifest hash, if this is a Job that the member removes when it has finished.
pub fn expiring(object: &Value) -> Option<String> {
    if jobs::expires(object) { json::annotation(object, MANIFEST_HASH_ANNOTATION).map(Into::into) } else { None }
}

#[derive(Deserialize)]
struct Autoscaler {
    spec: Scaled,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scaled {
    scale_target_ref: CrossVersionObjectReference,
}

impl View for Autoscaler {
    const FIELDS: &[&str] = &["/spec/scaleTargetRef"];
}

fn is_autoscaled(object: &ResourceId) -> Result<bool> {
    let Some(namespace) = object.namespace() else { return Ok(false) };
    let autoscalers = Api::<HorizontalPodAutoscaler>::namespaced(namespace).live().list_view::<Autoscaler>("")?;
    Ok(autoscalers.iter().map(|autoscaler| &autoscaler.spec.scale_target_ref).any(|target| {
        let (group, _) = split_api_version(target.api_version.as_deref().unwrap_or_default());
        [group, &target.kind, &target.name] == [&object.group, &object.kind, &object.name]
    }))
}

/// A manifest with `generateName` gets a name from its content, so that it is made once however a reconcile ends.
/// `generated` counts the equal manifests so far, since each is an object of its own.
fn with_name(manifest: &Value, owner: &OwnerReference, generated: &mut BTreeMap<String, u32>) -> Value {
    let mut named = manifest.clone();
    if ResourceId::of(manifest).name.is_empty()
        && let Some(prefix) = manifest["metadata"]["generateName"].as_str()
    {
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_GENERATED_PREFIX_LEN)];
        let content = MARKS.hash(manifest);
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
