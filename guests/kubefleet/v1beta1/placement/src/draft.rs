//! What the next resource snapshot should hold, given the last. Whatever leaves it is deleted on the members.

use std::collections::{BTreeMap, BTreeSet};

use fleet_rules::annotations::{self, EARLIER_RULES, ORIGINS, Origins};
use fleet_rules::hub::departures::{Departure, Departures, JOB_RETRY_SECONDS};
use fleet_rules::hub::manifest;
use fleet_rules::hub::selection::Selection;
use fleet_rules::{ResourceId, messages};
use fleet_v1beta1::keys;
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::snapshot::ResourceSnapshot;
use fleet_v1beta1::stage::{self, APPLIED, DIFF_REPORTED};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use wasmfleet_sdk::{Api, Error, MetaExt, Metadata, Result, log};

/// The newest resource snapshot that is whole, or what is left of one.
#[derive(Default)]
pub struct Placed {
    pub parts: Vec<ResourceSnapshot>,
    pub ids: Vec<ResourceId>,
}

impl Placed {
    pub fn new(parts: Vec<ResourceSnapshot>) -> Self {
        let ids = parts.iter().flat_map(|part| &part.spec.selected_resources).map(ResourceId::of).collect();
        Self { parts, ids }
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Value> {
        self.parts.iter().flat_map(|part| &part.spec.selected_resources)
    }
}

#[derive(Default)]
pub struct Draft {
    pub manifests: Vec<Value>,
    pub origins: Origins,
    /// The objects to which KubeFleet's rules still apply, by their fingerprints.
    pub under_earlier_rules: BTreeMap<String, ResourceId>,
    pub removed: Vec<ResourceId>,
    /// The objects that stay only because of a mistake.
    pub held: Vec<ResourceId>,
    /// The children of placed owners that were placed before.
    pub frozen: Vec<ResourceId>,
    /// Why the leaving of some objects could not be confirmed.
    pub unconfirmed: Vec<Error>,
    /// Some Jobs stay until every member has started them.
    pub awaits_jobs: bool,
}

impl Draft {
    pub fn new(
        placement: &Placement,
        selection: &Selection,
        before: &Placed,
        departures: &Departures,
        has_mistakes: bool,
    ) -> Result<Self> {
        let had: BTreeMap<_, _> = before.ids.iter().map(ResourceId::identity).zip(before.manifests()).collect();
        let held = |id: &ResourceId| had.get(&id.identity()).copied();
        let unchanged = match before.parts.first().map(|master| master.metadata.annotation(EARLIER_RULES)) {
            Some(None) => selection.unchanged_since(held),
            recorded => annotations::split(recorded.flatten()),
        };
        let contents = selection.contents(Some(&unchanged), held);
        let ids: Vec<_> = contents.manifests.iter().map(ResourceId::of).collect();
        let origin = |id: &ResourceId| Some((id.fingerprint(), selection.evaluation(id)?.origin.clone()));
        let mut draft = Self {
            manifests: contents.manifests,
            origins: ids.iter().filter_map(origin).collect(),
            under_earlier_rules: contents.earlier,
            ..Self::default()
        };

        let selected: BTreeSet<_> = ids.iter().map(ResourceId::identity).collect();
        let origins_before: Origins =
            before.parts.iter().flat_map(|part| annotations::read_origins(part.metadata.annotation(ORIGINS))).collect();
        for (id, manifest) in
            before.ids.iter().zip(before.manifests()).filter(|(id, _)| !selected.contains(&id.identity()))
        {
            match departures.of(id, manifest, has_mistakes) {
                Departure::Frozen => draft.frozen.push(id.clone()),
                Departure::Held => draft.held.push(id.clone()),
                Departure::Unconfirmed(cause) => draft.unconfirmed.push(cause),
                Departure::LeavesOnceStarted if !has_reached_all(placement, &before.parts[0])? => {
                    draft.awaits_jobs = true
                }
                Departure::LeavesOnceStarted | Departure::Leaves => {
                    draft.removed.push(id.clone());
                    continue;
                }
            }
            draft.manifests.push(manifest.clone());
            draft
                .origins
                .extend(origins_before.get(&id.fingerprint()).map(|origin| (id.fingerprint(), origin.clone())));
        }
        draft.manifests.sort_by_cached_key(|manifest| manifest::order(&ResourceId::of(manifest)));
        Ok(draft)
    }

    /// Fails if a namespace that loses objects is in fact being deleted. Its contents go one by one, and the snapshots
    /// must not follow that.
    pub fn confirm_namespaces(&self, placement: &Placement) -> Result<()> {
        let losing: BTreeSet<_> = self.removed.iter().filter_map(ResourceId::namespace).collect();
        let leaves_whole = |name: &str| self.removed.iter().any(|id| id.kind == "Namespace" && id.name == name);
        for name in losing.into_iter().filter(|name| placement.metadata.namespace.is_some() || !leaves_whole(name)) {
            if Api::<Namespace>::all().live().get_view::<Metadata>(name)?.is_none_or(|live| live.metadata.is_deleting())
            {
                return Err(Error::new(format!(
                    "the namespace {name} is being deleted, though the cache does not show it"
                )));
            }
        }
        Ok(())
    }

    pub fn announce_removals(&self, placement: &Placement, index: &str) {
        if !self.removed.is_empty() {
            let message = format!("Snapshot {index} drops {}", messages::some(&self.removed));
            log::info(&message);
            placement.api().normal(&placement.metadata, "Removed", &message);
        }
    }

    /// Each has the reason of its Event.
    pub fn notices(&self) -> Vec<(&'static str, String)> {
        let mut notices = Vec::new();
        if !self.under_earlier_rules.is_empty() {
            let objects = messages::some(self.under_earlier_rules.values());
            notices.push(("EarlierRules", format!("KubeFleet's rules apply to these until they change: {objects}")));
        }
        if !self.frozen.is_empty() {
            let objects = messages::some(&self.frozen);
            notices.push(("ChildFrozen", format!("these are no longer updated, as their owner is placed: {objects}")));
        }
        notices.extend(self.unconfirmed.first().map(|cause| ("NotConfirmed", cause.to_string())));
        notices
    }
}

/// Whether every picked member has applied the snapshot, or has had long enough.
fn has_reached_all(placement: &Placement, master: &ResourceSnapshot) -> Result<bool> {
    let cut = master.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
    let latest = placement.api().wake_on(&["/status/conditions"]).get(placement.metadata.name())?;
    let has_passed = |latest: Placement| {
        let holds = |name| latest.current(name).is_some_and(stage::is_true);
        latest.status.observed_resource_index.as_deref() == master.metadata.label(keys::RESOURCE_INDEX)
            && (holds(APPLIED) || holds(DIFF_REPORTED))
    };
    Ok(latest.is_some_and(has_passed) || wasmfleet_sdk::now().0.as_second() - cut >= JOB_RETRY_SECONDS)
}
