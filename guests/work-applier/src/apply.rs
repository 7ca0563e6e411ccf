//! Applying a Work's manifests: first all are read and planned, then they are written in order.

use std::collections::BTreeSet;

use fleet_api::{ResourceId, WorkId, hash};
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Cluster, Error, OwnerReference, Result};

use crate::FIELD_MANAGER;
use crate::plan::{self, Plan};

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
}

pub const NO_CHANGE: &str = "ManifestNoChange";

pub fn prepare(manifests: &[Value], owner: &OwnerReference) -> Vec<Step> {
    let mut seen = BTreeSet::new();
    let step = |(ordinal, manifest): (usize, &Value)| {
        let mut id = WorkId { ordinal, ..Default::default() };
        let plan = plan_one(with_name(manifest), owner, &mut id, &mut seen);
        Step { id, plan }
    };
    manifests.iter().enumerate().map(step).collect()
}

/// Fills in `id` as far as it gets.
fn plan_one(
    manifest: Value,
    owner: &OwnerReference,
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
    let plan = plan::plan(manifest, owner, api.get(&object.name)?)?;
    Ok((api, plan))
}

/// A manifest with `generateName` gets a name from its content, so that it is made once however a pass ends.
fn with_name(manifest: &Value) -> Value {
    let mut named = manifest.clone();
    if let (true, Some(prefix)) =
        (ResourceId::of(manifest).name.is_empty(), manifest["metadata"]["generateName"].as_str())
    {
        let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_GENERATED_PREFIX)];
        named["metadata"]["name"] = json!(format!("{prefix}{}", &hash::of_manifest(manifest)[..GENERATED_SUFFIX]));
    }
    named
}

impl Step {
    pub fn writes(&self) -> bool {
        matches!(&self.plan, Ok((_, plan)) if !matches!(plan, Plan::Keep(_)))
    }

    pub fn run(self) -> Outcome {
        let result = self.plan.and_then(|(api, plan)| {
            let (reason, object) = match plan {
                Plan::Keep(live) => (NO_CHANGE, live),
                Plan::Create(object) => ("ManifestCreated", api.create(&object).stored()?),
                Plan::Patch(patch) => {
                    ("ManifestThreeWayMergePatched", api.merge_patch(&self.id.name, &patch).stored()?)
                }
                Plan::ServerSide(object) => ("ManifestServerSideApplied", api.apply(&object).stored()?),
            };
            let metadata = &object["metadata"];
            Ok(Applied {
                reason,
                uid: metadata["uid"].as_str().unwrap_or_default().into(),
                generation: metadata["generation"].as_i64(),
            })
        });
        Outcome { id: self.id, result }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_name_lasts_as_long_as_its_manifest_is_unchanged() {
        let name =
            |data: &str| ResourceId::of(&with_name(&json!({"metadata": {"generateName": "job-"}, "data": data}))).name;
        assert!(name("a").starts_with("job-") && name("a").len() == 9);
        assert_eq!(name("a"), name("a"));
        assert_ne!(name("a"), name("b"));
    }
}
