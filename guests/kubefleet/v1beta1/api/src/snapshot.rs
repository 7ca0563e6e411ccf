//! Snapshots of a placement's policy, and of its objects.

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Api, Condition, MetaExt, ObjectMeta, Result, View};

use crate::binding::Decision;
use crate::keys;
use crate::kinds::{self, POLICY_SNAPSHOTS, RESOURCE_SNAPSHOTS};
use crate::policy::Policy;
use crate::stage::{self, SCHEDULED};

/// The scheduler's message has these words while it keeps a member only because of a mistake.
pub const HELD_WORDS: &str = "so nothing is removed from";
/// The modules hold a whole selection in memory, several times over.
pub const MAX_SELECTION_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicySnapshot {
    pub metadata: ObjectMeta,
    pub spec: PolicySnapshotSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<PolicySnapshotStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicySnapshotSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    pub policy_hash: ByteString,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicySnapshotStatus {
    #[serde(rename = "observedCRPGeneration")]
    pub observed_placement_generation: i64,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub target_clusters: Vec<Decision>,
}

impl PolicySnapshot {
    /// None unless exactly one is labelled as the latest.
    pub fn latest(api: &Api<Self>, placement: &ObjectMeta) -> Result<Option<Self>> {
        let mut found = api.list(&latest_of(placement))?;
        Ok(found.pop().filter(|_| found.is_empty()))
    }

    pub fn api(placement: &ObjectMeta) -> Api<Self> {
        POLICY_SNAPSHOTS.api(placement)
    }

    pub fn placement_generation(&self) -> i64 {
        number(&self.metadata, keys::PLACEMENT_GENERATION).unwrap_or_default()
    }

    /// The policy with its present count, which can change without a new snapshot.
    pub fn policy(&self) -> Policy {
        let policy = self.spec.policy.clone().unwrap_or_default();
        Policy { number_of_clusters: number(&self.metadata, keys::NUMBER_OF_CLUSTERS), ..policy }
    }

    /// The scheduler's condition, if it is about this generation of the placement.
    pub fn verdict(&self, placement: &ObjectMeta) -> Option<&Condition> {
        let status = self.status.as_ref()?;
        let is_current = Some(status.observed_placement_generation) == placement.generation
            && Some(self.placement_generation()) == placement.generation;
        stage::current(&status.conditions, SCHEDULED, &self.metadata).filter(|_| is_current)
    }

    pub fn decisions(&self) -> &[Decision] {
        self.status.as_ref().map_or(&[], |status| &status.target_clusters)
    }
}

/// One part of a resource snapshot. The first is called the master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceSnapshot {
    pub metadata: ObjectMeta,
    pub spec: ResourceSnapshotSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceSnapshotSpec {
    pub selected_resources: Vec<Value>,
}

/// An object without its contents.
#[derive(Clone, Deserialize)]
pub struct Head {
    pub metadata: ObjectMeta,
}

impl View for Head {
    const FIELDS: &[&str] = &["/metadata/labels", "/metadata/annotations", "/metadata/creationTimestamp"];
}

fn number<T: std::str::FromStr>(object: &ObjectMeta, annotation: &str) -> Option<T> {
    object.annotation(annotation)?.parse().ok()
}

pub fn latest_of(placement: &ObjectMeta) -> String {
    format!("{},{}=true", kinds::children_of(placement), keys::IS_LATEST)
}

/// Part 0 is the master.
pub fn part_name(placement: &str, index: &str, part: usize) -> String {
    match part {
        0 => format!("{placement}-{index}-snapshot"),
        _ => format!("{placement}-{index}-{}", part - 1),
    }
}

/// The names of all the parts of a master's snapshot, starting with its own.
pub fn part_names(master: &ObjectMeta) -> Vec<String> {
    let [placement, index] = [keys::PLACEMENT, keys::RESOURCE_INDEX].map(|key| master.label(key).unwrap_or_default());
    let count: u16 = number(master, keys::NUMBER_OF_PARTS).unwrap_or(1);
    let others = (1..count.into()).map(|part| part_name(placement, index, part));
    std::iter::once(master.name().into()).chain(others).collect()
}

/// All the parts, or None if one is missing. Snapshots are never edited, so only their coming and going is tracked.
pub fn read_parts(relative: &ObjectMeta, master_name: &str) -> Result<Option<Vec<ResourceSnapshot>>> {
    let api = RESOURCE_SNAPSHOTS.api::<ResourceSnapshot>(relative).wake_on(&[]);
    let Some(master) = api.get(master_name)? else { return Ok(None) };
    let names = part_names(&master.metadata);
    let mut parts = vec![master];
    for name in &names[1..] {
        let Some(part) = api.get(name)? else { return Ok(None) };
        parts.push(part);
    }
    Ok(Some(parts))
}
