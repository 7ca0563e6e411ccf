//! Applying a Work's manifests: first all are read and planned, then they are written in order.

use std::collections::{BTreeMap, BTreeSet};

use fleet_api::{MANIFEST_HASH_ANNOTATION, ResourceId, WorkId, hash, split_api_version};
use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, HorizontalPodAutoscaler};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Cluster, Error, HostError, OwnerReference, Result, View};

use crate::inventory::Inventory;
use crate::plan::{self, Patch, Plan};
use crate::{FIELD_MANAGER, containment, hub_fields};

/// As the API server does, the prefix is cut so that the name stays a valid label value.
const LONGEST_GENERATED_PREFIX: usize = 58;
const GENERATED_SUFFIX: usize = 5;

pub struct Step {
    pub id: WorkId,
    plan: Result<(Api<Value>, Plan)>,
}

pub struct Outcome {
    pub id: WorkId,
    pub result: Result<Applied>,
}

pub struct Applied {
    pub reason: &'static str,
    pub uid: String,
    pub generation: Option<i64>,
    /// The manifest hash, if this is a Job that the member removes when it has finished.
    pub expiring: Option<String>,
}

pub const NO_CHANGE: &str = "ManifestNoChange";

pub fn prepare(manifests: &[Value], inventory: &Inventory) -> Vec<Step> {
    let (mut seen, mut generated) = (BTreeSet::new(), BTreeMap::new());
    let step = |(ordinal, manifest): (usize, &Value)| {
        let mut id = WorkId { ordinal, ..Default::default() };
        let plan = plan_one(with_name(manifest, &inventory.owner(), &mut generated), inventory, &mut id, &mut seen);
        Step { id, plan }
    };
    manifests.iter().enumerate().map(step).collect()
}

/// Fills in `id` as far as it gets.
fn plan_one(
    manifest: Value,
    inventory: &Inventory,
    id: &mut WorkId,
    seen: &mut BTreeSet<[String; 4]>,
) -> Result<(Api<Value>, Plan)> {
    let object = ResourceId::of(&manifest);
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
    let api =
        Api::untyped(&object.api_version(), &object.kind).within(object.namespace()).live().managed_by(FIELD_MANAGER);
    let plan = match plan::plan(manifest, &inventory.owner(), api.get(&object.name)?, || is_autoscaled(&object))? {
        // Making it again would run it again.
        Plan::Create(mut job) if let Some(uid) = expiring(&job).and_then(|hash| inventory.has_run(id, &hash)) => {
            job["metadata"]["uid"] = json!(uid);
            Plan::Keep(job)
        }
        plan => plan,
    };
    Ok((api, plan))
}

fn expiring(object: &Value) -> Option<String> {
    let expires = object["apiVersion"] == "batch/v1"
        && object["kind"] == "Job"
        && object["spec"]["ttlSecondsAfterFinished"].is_number();
    object["metadata"]["annotations"][MANIFEST_HASH_ANNOTATION].as_str().filter(|_| expires).map(Into::into)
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

/// A manifest with `generateName` gets a name from its content, so that it is made once however a pass ends.
/// `generated` counts the equal manifests so far, since each is an object of its own.
fn with_name(manifest: &Value, owner: &OwnerReference, generated: &mut BTreeMap<String, u32>) -> Value {
    let mut named = manifest.clone();
    if let (true, Some(prefix)) =
        (ResourceId::of(manifest).name.is_empty(), manifest["metadata"]["generateName"].as_str())
    {
        let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_GENERATED_PREFIX)];
        let content = hash::of_manifest(manifest);
        let count = generated.entry(content.clone()).and_modify(|count| *count += 1).or_default();
        let suffix = hash::of_workload(&[json!([owner.name, content, count])]);
        named["metadata"]["name"] = json!(format!("{prefix}{}", &suffix[..GENERATED_SUFFIX]));
    }
    named
}

/// In order. Nothing is created in a namespace or of a CRD that this Work has yet to become an owner of, since another
/// Work that drops that would take it along.
pub fn run(steps: Vec<Step>) -> Vec<Outcome> {
    let mut unclaimed = Vec::<WorkId>::new();
    let run_one = |mut step: Step| {
        if matches!(step.plan, Ok((_, Plan::Create(_))))
            && let Some(container) = unclaimed.iter().find(|container| containment::contains(container, &step.id))
        {
            step.plan = Err(Error::new(format!("it waits for its {} to be applied", container.kind)));
        }
        let Outcome { id, result } = step.run();
        // One that is the member's own, or that the grant or a policy withholds, never will be.
        let may_pass = |error: &Error| {
            !matches!(
                error.from_host(),
                None | Some(HostError::Denied(_) | HostError::Refused(_) | HostError::Invalid(_))
            )
        };
        if containment::is_container(&id) && result.as_ref().is_err_and(may_pass) {
            unclaimed.push(id.clone());
        }
        Outcome { id, result }
    };
    steps.into_iter().map(run_one).collect()
}

impl Step {
    pub fn writes(&self) -> bool {
        matches!(&self.plan, Ok((_, plan)) if !matches!(plan, Plan::Keep(_)))
    }

    fn run(self) -> Outcome {
        let result = self.plan.and_then(|(api, plan)| {
            let send = |patch| match patch {
                Patch::Strategic(body) => api.strategic_patch(&self.id.name, &body).stored(),
                Patch::Merge(body) => api.merge_patch(&self.id.name, &body).stored(),
            };
            let (reason, object) = match plan {
                Plan::Keep(live) => (NO_CHANGE, live),
                Plan::Create(object) => ("ManifestCreated", create(&api, object)?),
                Plan::Patch(patch) => ("ManifestThreeWayMergePatched", send(patch)?),
                Plan::ServerSide(removals, mut object) => {
                    if let Some(patch) = removals {
                        object["metadata"]["resourceVersion"] = send(patch)?["metadata"]["resourceVersion"].take();
                    }
                    ("ManifestServerSideApplied", api.apply(&object).stored()?)
                }
            };
            let metadata = &object["metadata"];
            Ok(Applied {
                reason,
                uid: metadata["uid"].as_str().unwrap_or_default().into(),
                generation: metadata["generation"].as_i64(),
                expiring: expiring(&object),
            })
        });
        Outcome { id: self.id, result }
    }
}

fn create(api: &Api<Value>, mut object: Value) -> Result<Value> {
    let id = ResourceId::of(&object);
    api.create(&object).stored().or_else(|error| {
        let is_about_families = error.code() == Some(422) && error.to_string().contains("spec.ipFamilies");
        if is_about_families && hub_fields::strip_ip_families(&mut object, &id.api_version(), &id.kind) {
            api.create(&object).stored()
        } else {
            Err(error)
        }
    })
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
